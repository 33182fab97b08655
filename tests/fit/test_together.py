"""`club fit A B C`."""

import pytest

from club.errors import BadInput, ClubError

from support.cli import Cli
from support.nvml import IDLE_3090_MIB


@pytest.mark.parametrize("engine", ["llamacpp", "vllm"])
@pytest.mark.parametrize("cards", [1, 2])
def test_the_chat_models_divide_what_is_left_and_the_commands_start_them_all(memory, engine, cards):
    memory.host.cards = cards
    names = [memory.add_model("coder", 1000, task="complete", skip_gates="infills", served_names="coder")]
    names += [memory.add_model("large", 6000, engine), memory.add_model("small", 3000, engine)]
    joint = memory.club.fit(*names, settings={"context": "auto"})
    coder, large, small = (report.context for report in joint.variants)
    assert (joint.verdict, coder) == ("fits", 4096)
    assert min(large, small) > 32768
    assert cards == 2 or abs(large - small) <= 8192
    assert all(card.left_mib >= 0 for card in joint.cards)
    assert cards == 2 or joint.cards[0].left_mib < 1024
    for command in joint.commands:
        memory.follow(command)
    started = {stack.model: stack.context for stack in memory.club.status().stacks}
    assert started == {"coder": coder, "large": large, "small": small}
    assert memory.running()["large"] == memory.port


def test_a_plan_counts_the_pinned_stacks_that_run_and_no_others(memory):
    memory.club.switch(memory.add_model("old", 15000))
    memory.club.switch(memory.add_model("side", 1000, pin=True), keep=True)
    [card] = memory.club.fit(memory.add_model("a", 9000), memory.add_model("b", 2000)).cards
    assert [(tenant.variant, tenant.pinned) for tenant in card.tenants] == [
        ("my/a", False),
        ("my/b", False),
        ("my/side", True),
    ]
    assert (card.free_mib, card.left_mib) == (IDLE_3090_MIB, IDLE_3090_MIB - 9733 - 2733 - 1736)
    assert memory.club.fit("my/a").free_mib == IDLE_3090_MIB - 1736
    assert len(memory.club.fit("my/a", "my/side").cards[0].tenants) == 2


def test_no_command_of_a_plan_replaces_a_stack_of_that_plan(memory):
    memory.club.switch(memory.add_model("side", 100, task="embed", pin=True))
    names = [
        memory.add_model("a", 100),
        memory.add_model("b", 100, port=memory.port),
        memory.add_model("c", 100, port=memory.running()["side"]),
    ]
    assert memory.club.fit(*names).commands == [
        "club switch my/a",
        "club switch my/b --keep --set port=8400",
        "club switch my/c --keep --set port=8401",
    ]


def test_a_plan_that_does_not_fit_says_what_would_have_to_shrink_or_go(memory):
    names = [memory.add_model("chat", 14000, context=131072), memory.add_model("side", 3000)]
    joint = memory.club.fit(*names)
    assert (joint.verdict, joint.commands) == ("no", [])
    with pytest.raises(ClubError) as raised:
        joint.raise_if_failed()
    assert raised.value.problem.hint == "To shrink my/chat, give it --set context=90112. There is room without my/side."
    memory.add_model("chat", 14000, context=90112)
    assert memory.club.fit(*names).verdict == "fits"


def test_a_setting_of_one_engine_goes_to_its_variants_and_is_refused_if_there_are_none(memory):
    names = [memory.add_model("a", 100), memory.add_model("b", 100), memory.add_model("c", 100, "vllm")]
    [card] = memory.club.fit(*names, settings={"gpu_memory_utilization": 0.5}).cards
    assert card.tenants[0].mib > 12000
    with pytest.raises(BadInput, match=r"does not apply to llama\.cpp"):
        memory.club.fit(*names[:2], settings={"gpu_memory_utilization": 0.5})
    embedder = memory.add_model("e", 100, task="embed")
    assert memory.club.fit("my/a", embedder, settings={"temperature": 1}).verdict == "fits"
    with pytest.raises(BadInput, match="my/a is named twice"):
        memory.club.fit("my/a", "MY/A")


def test_the_command_line_plans_for_named_cards(tmp_path):
    club = Cli(tmp_path, in_process=True)
    variants = ("llamacpp/mtp", "vllm/minimal", "demo/mtp")
    planned = club.json("fit", *variants, "--card", "2x RTX 3090").json
    assert [len(card["tenants"]) for card in planned["cards"]] == [1, 1]
    assert [report["variant"] for report in planned["variants"]] == list(variants)
    refused = club("fit", *variants, "--card", "RTX 3090", code=1)
    assert "Does not fit. Card 0 is about" in refused.out
    assert "demo/mtp runs on the CPU." in refused.out
