"""Several stacks on one simulated card."""

import re
from itertools import permutations

import pytest

from club.backend.options import GatewayTerms
from club.cli.commands.status import _print as print_status
from club.errors import Refused, RolledBack
from club.local.trials import trials
from club.stacks.traffic import TrafficLock

from support.architectures import write_model
from support.memory_gateway import change_container
from support.nvml import IDLE_3090_MIB
from support.servers import chat


@pytest.mark.parametrize(("engine", "used_mib"), [("llamacpp", 4736), ("vllm", IDLE_3090_MIB - 1024)])
def test_the_simulated_card_runs_out_of_memory(memory, engine, used_mib):
    memory.club.switch(memory.add_model("small", 4000, engine))
    assert IDLE_3090_MIB - memory.host.read_cards().working[0].free_mib == used_mib
    with pytest.raises(RolledBack, match="VRAM"):
        memory.club.switch(memory.add_model("large", 24000, engine), force=True)
    assert memory.running() == {"small": memory.port}


@pytest.fixture
def shared(memory):
    """A pinned embedder beside a chat model of 12 GB."""
    memory.club.switch(memory.add_model("chat", 12000))
    memory.club.switch(memory.add_model("side", 1000, pin=True), keep=True)
    return memory


def refusal(memory, *arguments, **options):
    before = dict(memory.runtime.by_id)
    with pytest.raises(Refused) as raised:
        memory.club.switch(*arguments, **options)
    assert memory.runtime.by_id == before
    return raised.value.problem


def test_keep_shares_a_card_on_a_free_port_and_status_shows_the_tenants(shared, capsys):
    assert shared.running()["chat"] == shared.port
    assert 8200 <= shared.running()["side"] < 8400
    status = shared.club.status()
    assert [(stack.task, stack.pinned) for stack in status.stacks] == [("chat", False), ("chat", True)]
    assert [(each.variant, each.used_mib) for each in status.cards[0].tenants] == [
        ("my/chat", 12736),
        ("my/side", 1736),
    ]
    print_status(status, shows_all=True, kube=None)
    assert re.search(r"my/side \(chat, pinned\) +1,736 MiB", capsys.readouterr().out)
    assert not shared.club.switch("my/side", keep=True).changed


def test_a_pinned_stack_outlives_switches_and_rollbacks_until_one_names_its_port(shared):
    port = shared.running()["side"]
    pinned = shared.runtime.serving_on(port)
    assert shared.club.switch(shared.add_model("next", 15000)).replaced == ["my/chat"]
    assert shared.running() == {"side": port, "next": shared.port}
    shared.club.rollback()
    shared.club.down("my/chat")
    assert shared.runtime.containers() == [pinned]
    assert shared.club.switch("my/chat", settings={"port": port}).replaced == ["my/side"]


def test_a_rollback_is_for_a_pinned_stack_only_if_the_latest_switch_was(shared):
    shared.club.switch("my/side", keep=True, settings={"context": 2048})
    assert shared.club.rollback().variant == "my/side"
    shared.club.switch(shared.add_model("next", 1000))
    shared.club.stop("my/side", idle=True)
    shared.club.start("my/side", idle=True)
    assert shared.club.rollback().variant == "my/chat"
    shared.club.down("my/chat")
    shared.club.switch("my/next")
    with pytest.raises(Refused, match="no previous stack"):
        shared.club.rollback()


def test_a_switch_that_names_no_port_avoids_a_pinned_stack_on_the_usual_one(memory):
    memory.club.switch(memory.add_model("first", 1000, pin=True))
    assert memory.club.switch(memory.add_model("chat", 1000)).replaced == []
    port = memory.running()["chat"]
    memory.club.switch(memory.add_model("next", 1000))
    assert memory.running() == {"first": memory.port, "next": port}


def test_a_pinned_stack_takes_no_port_that_a_rollback_needs(memory):
    for name, keep in (("chat", False), ("small", True), ("next", False)):
        memory.club.switch(memory.add_model(name, 1000), keep=keep)
    memory.club.switch(memory.add_model("side", 1000, pin=True), keep=True)
    memory.club.rollback()
    assert set(memory.running()) == {"chat", "small", "side"}


def test_a_port_from_the_shell_is_named(shared, monkeypatch):
    monkeypatch.setenv("CLUB_PORT", str(shared.port))
    assert shared.club.switch(shared.add_model("next", 1000), keep=True).replaced == ["my/chat"]


@pytest.mark.parametrize("engine", ["llamacpp", "vllm"])
@pytest.mark.parametrize("way", range(3))
def test_without_room_nothing_is_touched_and_each_way_out_works(memory, engine, way):
    memory.club.switch(memory.add_model("chat", 6000, engine, context=131072), keep=True)
    large = memory.add_model("large", 2000, context=131072)
    problem = refusal(memory, large, keep=True)
    assert problem.code == "no_room"
    assert re.match(r"my/large needs about 10,793 MiB, .* left beside my/chat \(1\d,\d+ MiB\)", problem.message)
    command = re.findall("`(.*?)`", problem.hint)[way]
    assert ("my/large" in command, "my/chat" in command, "down" in command).index(True) == way
    memory.follow(command)
    if way:
        memory.club.switch(large, keep=True)
    assert set(memory.running()) == ({"large"} if way == 2 else {"chat", "large"})


def test_a_model_too_large_for_the_empty_card_does_not_blame_the_neighbours(shared):
    assert refusal(shared, shared.add_model("huge", 30000), keep=True).code == "not_enough_vram"


def test_a_vllm_that_took_the_whole_card_is_told_how_to_leave_room(memory):
    memory.club.switch(memory.add_model("chat", 12000, "vllm"))
    small = memory.add_model("small", 100)
    problem = refusal(memory, small, keep=True)
    assert "my/chat (takes all free memory)" in problem.message
    memory.follow(re.findall("`(.*?)`", problem.hint)[0])
    memory.club.switch(small, keep=True)
    assert set(memory.running()) == {"chat", "small"}


def test_the_way_to_shrink_a_stack_that_was_never_added_names_its_file(memory, tmp_path, monkeypatch):
    weights = write_model(tmp_path / "models" / "chat.gguf")
    monkeypatch.chdir(weights.parent)
    settings = {"port": memory.port, "skip_gates": "gpu,parse,fire,mtp,tools,cache,budget", "context": 32768}
    memory.runtime.vram.takes_mib = 0
    memory.club.switch("./chat.gguf", settings=settings)
    monkeypatch.chdir(tmp_path)
    labels = memory.runtime.serving_on(memory.port).labels
    change_container(memory, labels=labels | {"club.need_mib": "20000", "club.cache_mib": "16000"})
    hint = refusal(memory, memory.add_model("side", 6000), keep=True).hint
    command = re.findall("`(.*?)`", hint)[0]
    assert command.startswith(f"club switch {weights} --keep")
    assert memory.follow(command).replaced == ["local/chat"]


def test_beside_a_stack_of_the_last_release_the_way_out_is_a_plan_for_both(memory):
    memory.club.switch(memory.add_model("chat", 12000, "vllm"))
    labels = memory.runtime.serving_on(memory.port).labels
    change_container(memory, labels={key: labels[key] for key in labels.keys() - {"club.need_mib", "club.cache_mib"}})
    assert "`club fit my/chat my/small`" in refusal(memory, memory.add_model("small", 100), keep=True).hint
    for command in memory.club.fit("my/chat", "my/small").commands:
        memory.follow(command)
    assert set(memory.running()) == {"chat", "small"}


@pytest.mark.parametrize("engine", ["llamacpp", "vllm"])
@pytest.mark.parametrize("first", ["chat", "side"])
def test_auto_gets_what_a_pinned_variant_leaves_whatever_the_order_of_boots(memory, engine, first):
    memory.add_model("chat", 12000, engine, context="auto")
    memory.add_model("side", 3000, pin=True)
    memory.club.switch(f"my/{first}")
    memory.club.switch("my/side" if first == "chat" else "my/chat", keep=first == "chat")
    context = memory.club.status("my/chat").stacks[0].context
    assert context == {"llamacpp": 118784, "vllm": 73728}[engine]
    for order in permutations(memory.runtime.containers()):
        memory.runtime.reboot(order)
        assert set(memory.running()) == {"chat", "side"}


def test_a_repeated_switch_keeps_vllms_share_when_the_free_memory_has_moved(shared, monkeypatch):
    variant = shared.add_model("next", 12000, "vllm", slots=64)
    shared.club.switch(variant)
    monkeypatch.setattr("support.memory_runtime.IDLE_3090_MIB", IDLE_3090_MIB + 200)
    assert not shared.club.switch(variant).changed


def test_a_stopped_stack_keeps_its_room_if_it_is_pinned_and_otherwise_makes_way(shared):
    shared.club.stop()
    assert "my/side (pinned, not running" in refusal(shared, shared.add_model("all", 22500), keep=True).message
    shared.club.switch(shared.add_model("small", 1000), keep=True)
    assert len(shared.club.status().stacks) == 3
    shared.club.switch(shared.add_model("large", 15000), keep=True)
    shared.club.start()
    assert set(shared.running()) == {"side", "small", "large"}


def test_a_rollback_evicts_only_what_it_must_and_never_a_pinned_stack(memory):
    memory.club.switch(memory.add_model("large", 18000))
    memory.club.switch(memory.add_model("chat", 4000))
    for name, mib in (("small", 1000), ("medium", 8000)):
        memory.club.switch(memory.add_model(name, mib), keep=True)
    assert memory.club.rollback("my/chat").replaced == ["my/chat", "my/medium"]
    memory.club.rollback("my/large")
    assert set(memory.running()) == {"small", "chat", "medium"}
    memory.club.switch("my/medium", keep=True, settings={"pin": True})
    with pytest.raises(Refused, match=r"beside my/medium \(pinned"):
        memory.club.rollback("my/chat")


@pytest.mark.parametrize(
    ("mib", "evictable", "busy", "evicted"),
    [
        (1000, "abc", "", ""),
        (5000, "abc", "", "a"),
        (5000, "bac", "", "b"),
        (10000, "abc", "", "c"),
        (10000, "ab", "c", "ab"),
        (15000, "ab", "c", "ac"),
    ],
)
def test_on_demand_evicts_as_few_as_will_do_the_least_recently_used_first(memory, mib, evictable, busy, evicted):
    for name, size in (("a", 4000), ("b", 4000), ("c", 10000)):
        memory.club.switch(memory.add_model(name, size), keep=True)
    result = memory.on_demand(memory.add_model("new", mib), evictable, busy)
    assert result.replaced == [f"my/{name}" for name in evicted]


def test_on_demand_takes_neither_room_nor_port_from_a_stack_that_is_pinned_or_not_offered(shared):
    before = shared.running()
    wishes = [(15000, {}, []), (22500, {}, ["chat", "side"])]
    wishes += [(100, {"port": before["chat"]}, []), (100, {"port": before["side"]}, ["side"])]
    for mib, settings, evictable in wishes:
        with pytest.raises(Refused) as raised:
            shared.on_demand(shared.add_model("new", mib, **settings), evictable)
        assert (raised.value.problem.code, shared.running()) == ("no_room", before)


@pytest.mark.parametrize("wants", ["memory", "port"])
def test_on_demand_only_a_chat_model_evicts_a_container_of_club_3090(memory, wants):
    memory.club.switch(memory.add_model("theirs", 20000))
    change_container(memory, name="llama-cpp-qwen36-27b", labels={"club.model": "theirs"})
    (memory.home.state / "state.json").unlink()
    wanted = {"weights_mib": 5000} if wants == "memory" else {"weights_mib": 100, "port": memory.port}
    options = {"keep": True, "gateway_terms": GatewayTerms((), is_on_demand=True)}
    assert refusal(memory, memory.add_model("vectors", task="embed", **wanted), **options).code == "no_room"
    result = memory.club.switch(memory.add_model("chat", **wanted), **options)
    assert result.replaced == ["club-3090's llama-cpp-qwen36-27b"]


def test_on_demand_does_not_take_the_room_of_a_stack_that_was_stopped_by_hand(shared):
    shared.club.stop("my/chat")
    with pytest.raises(Refused, match="my/chat was stopped by hand"):
        shared.on_demand(shared.add_model("new", 15000), ["chat"])


def test_on_demand_chat_models_on_the_cpu_take_turns(memory):
    memory.club.switch(memory.add_model("one", 1, gpu="none"))
    assert memory.on_demand(memory.add_model("two", 1, gpu="none"), ["one"]).replaced == ["my/one"]


def test_trials_neither_stop_a_pinned_stack_nor_hold_up_its_requests(shared):
    before = shared.running()
    context = shared.club._context
    with trials(context.session(), "tune", queue=False) as run, run.booted(context.resolver().resolve("my/chat")):
        assert shared.running() == before
        [spared] = TrafficLock(shared.home).scope.spared_stacks
        assert spared.startswith("club-my-side")
    assert shared.running() == before


def test_two_real_engines_share_a_card_and_the_pinned_one_outlives_a_switch(gpu_rig):
    gpu_rig.takes_mib = 600
    gpu_rig.write("variants/side.yaml", "{extends: demo/mtp, settings: {gpu: auto, pin: on}}")
    gpu_rig.switch("demo/mtp", gpu="auto")
    gpu_rig.write("config.yaml", f"settings: {{port: {gpu_rig.port}}}")
    url = gpu_rig.json("switch", "side", "--keep").json["url"]
    assert url != gpu_rig.url
    assert gpu_rig.switch("demo/mtp", gpu="auto", served_names="next").json["replaced"] == ["demo/mtp"]
    [card] = gpu_rig.json("status").json["cards"]
    assert [(each["variant"], each["pinned"], each["used_mib"]) for each in card["tenants"]] == [
        ("side", True, 600),
        ("demo/mtp", False, 600),
    ]
    assert chat(url).ok


def test_a_vllm_whose_need_is_unknown_gets_all_that_is_left(shared):
    variant = shared.add_model("next", 3000, "vllm", task="complete", skip_gates="infills", extra_args="-q awq")
    shared.club.switch(variant, keep=True)
    assert set(shared.running()) == {"chat", "side", "next"}
