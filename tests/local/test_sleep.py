"""`sleep=on`, on the in-memory runtime."""

from dataclasses import replace

import pytest

from club.engines.client import Client
from club.engines.vllm.sleep_middleware import TOKEN_VARIABLE
from club.errors import BadInput, NothingServes, RolledBack
from club.events import GateFinished, Note, Warned
from club.stacks.last_run import latest_run

from support.memory_gateway import memory_gateway
from support.memory_sleep import add_sleepers, reboot, states
from support.nvml import IDLE_3090_MIB, uuid
from support.ports import reserve_port
from support.servers import chat

GIB = 1 << 30


@pytest.fixture
def rig(memory, monkeypatch):
    add_sleepers(memory, monkeypatch, "a", "b", "c")
    return memory


def switch(rig, *names, **options):
    for name in names:
        rig.events.clear()
        result = rig.club.switch(f"my/{name}", **options)
    return result


def container(rig, name):
    [found] = [each for each in rig.runtime.containers() if each.labels["club.model"] == name]
    return found


def said(rig):
    return " ".join(event.text for event in rig.events if isinstance(event, Note | Warned))


def test_a_switch_back_wakes_the_same_process(rig):
    assert not switch(rig, "a").woke
    first = container(rig, "a")
    assert not switch(rig, "b", "c").woke
    assert states(rig) == {"c": "serving", "a": "sleeping", "b": "sleeping"}
    assert [stack.ram_bytes for stack in rig.club.status().stacks] == [None, 10 * GIB, 10 * GIB]
    assert switch(rig, "a", dry_run=True).woke
    assert rig.served() == "c"

    result = switch(rig, "a")
    assert (result.woke, result.replaced, rig.served()) == (True, ["my/c"], "a")
    assert container(rig, "a") == first
    assert rig.club.status("my/a").stacks[0].previous == ["my/c"]
    assert latest_run(rig.home).variant == "my/a"
    assert not switch(rig, "a").changed


@pytest.mark.parametrize("options", [{"settings": {"context": 2048}}, {"force": True}])
def test_other_settings_and_force_boot_a_new_container(rig, options):
    switch(rig, "a", "b")
    assert not switch(rig, "a", **options).woke
    assert rig.served() == "a"


def test_new_weights_are_not_served_from_a_sleeper(rig):
    switch(rig, "a", "b")
    (rig.weights.with_name("a") / "model.safetensors").touch()
    assert not switch(rig, "a").woke


def test_a_wake_repeats_only_the_quick_gates_and_those_it_never_passed(rig):
    path = rig.home.config / "variants" / "my" / "a.yaml"
    path.write_text(path.read_text().replace('["serves"]', '["serves", "gpu"]'))
    switch(rig, "a", "b", wait=False)
    assert [gate.name for gate in switch(rig, "a").gates] == ["serves", "gpu"]
    assert [gate.name for gate in switch(rig, "b", "a").gates] == ["serves"]
    assert rig.club.status().stacks[0].gates == {"serves": "pass", "gpu": "pass"}


def test_rollback_and_undo_wake_the_sleeper(rig):
    switch(rig, "a")
    first = container(rig, "a")
    switch(rig, "b")
    assert rig.club.rollback().woke
    assert states(rig) == {"a": "serving", "b": "sleeping"}
    with pytest.raises(RolledBack):
        switch(rig, "c", settings={"extra_args": "--nonsense"})
    assert container(rig, "a") == first
    assert GateFinished in map(type, rig.events)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("refuses-wake", "answered 500"), ("slow-wake", "no answer within 1 s"), ("mute-after-wake", 'Gate "serves"')],
)
def test_a_failed_or_slow_wake_becomes_a_cold_boot(rig, fault, cause):
    switch(rig, "a", "b")
    started_at = container(rig, "a").started_at
    rig.runtime.sleep.fault = fault
    result = switch(rig, "a")
    assert (result.woke, rig.served()) == (False, "a")
    assert container(rig, "a").started_at > started_at
    assert cause in said(rig)


def test_if_that_cold_boot_fails_too_the_previous_stack_comes_back(rig):
    switch(rig, "a", "b")
    broken = container(rig, "a")
    rig.runtime.by_id[broken.id] = replace(broken, command=(*broken.command, "--mute"))
    with pytest.raises(RolledBack):
        switch(rig, "a")
    assert states(rig) == {"b": "serving"}


def test_an_engine_that_will_not_sleep_is_stopped(rig):
    rig.runtime.sleep.fault = "refuses-sleep"
    switch(rig, "a", "b")
    assert states(rig) == {"b": "serving"}
    assert "my/a cannot sleep, so it is stopped" in said(rig)


def test_a_container_without_the_token_is_stopped(rig):
    switch(rig, "a")
    by_hand = container(rig, "a")
    rig.runtime.by_id[by_hand.id] = replace(by_hand, variables={**by_hand.variables, TOKEN_VARIABLE: ""})
    switch(rig, "b")
    assert states(rig) == {"b": "serving"}
    assert "no token" in said(rig)


def test_each_container_has_its_own_token_and_no_file_holds_one(rig):
    switch(rig, "a", "b", "a")
    tokens = {container(rig, name).variables[TOKEN_VARIABLE] for name in "ab"}
    stored = b"".join(path.read_bytes() for path in rig.home.state.rglob("*") if path.is_file())
    assert [len(token) for token in tokens if token.encode() not in stored] == [64, 64]


def test_a_sleeper_whose_vram_stays_is_stopped(rig):
    rig.runtime.sleep.left_mib = 9000
    switch(rig, "a", "b")
    assert states(rig) == {"b": "serving"}
    assert "its VRAM did not come back" in said(rig)


@pytest.mark.parametrize(("left_mib", "expected"), [(2600, {"a": "sleeping"}), (20000, {"a": "stopped"})])
def test_under_wsl2_it_goes_by_the_free_memory_alone(rig, monkeypatch, left_mib, expected):
    switch(rig, "a")
    read_cards = rig.host.read_cards

    def without_holders():
        cards = read_cards()
        return replace(cards, working=tuple(replace(card, holders=None) for card in cards.working))

    monkeypatch.setattr(rig.host, "read_cards", without_holders)
    rig.runtime.sleep.left_mib = left_mib
    rig.club.stop(idle=True)
    assert states(rig) == expected


def test_what_a_sleeper_keeps_is_taken_only_when_it_is_needed(rig):
    rig.runtime.sleep.left_mib = 1300
    rig.add_model("large", 19500, engine="vllm", release_timeout=1)
    switch(rig, "a", "b")
    assert states(rig) == {"b": "serving", "a": "sleeping"}
    assert Warned not in map(type, rig.events)
    switch(rig, "large")
    assert states(rig) == {"large": "serving"}
    assert "Stopped the sleeping my/a, because its VRAM is needed" in said(rig)


def test_a_wake_gets_back_all_that_it_gave_up(rig):
    """vLLM fills the card but for 1 GiB, so the other's 1.3 GiB are too much."""
    rig.runtime.sleep.left_mib = 1300
    assert switch(rig, "a", "b", "a").woke
    assert states(rig) == {"a": "serving"}


def test_no_wake_is_tried_where_another_program_has_taken_the_vram(rig, monkeypatch):
    switch(rig, "a", "b")
    free_mib = rig.runtime.vram.free_mib
    monkeypatch.setattr(rig.runtime.vram, "free_mib", lambda card: free_mib(card) - 3000)
    assert not switch(rig, "a").woke
    assert "that it gave up are not free" in said(rig)
    assert states(rig) == {"a": "serving", "b": "sleeping"}


def test_when_ram_is_short_the_oldest_sleeper_is_stopped(rig):
    rig.runtime.sleep.spare_ram_bytes = 26 * GIB
    rig.add_model("d", 1024)
    switch(rig, "a", "b", "c", "d")
    assert states(rig) == {"d": "serving", "b": "sleeping", "c": "sleeping"}
    assert "Stopped the sleeping my/a, because its RAM is needed" in said(rig)
    assert switch(rig, "b", "c", "b").woke, "a second sleep takes no more RAM"
    assert states(rig) == {"b": "serving", "c": "sleeping"}


def test_no_sleeper_is_stopped_in_vain_nor_one_that_is_about_to_wake(rig):
    rig.runtime.sleep.spare_ram_bytes = 16 * GIB
    assert switch(rig, "a", "b", "a").woke
    assert "my/b cannot sleep, so it is stopped. That takes 15.0 GB of RAM, and 6.4 GB are available." in said(rig)
    rig.add_model("large", 15000, engine="vllm", sleep=True)
    switch(rig, "large", "b")
    assert states(rig) == {"b": "serving", "a": "sleeping"}


def test_an_idle_stack_sleeps_until_it_is_started_or_switched_to(rig):
    switch(rig, "b", "a")
    for wake in (lambda: rig.club.start(idle=True), lambda: switch(rig, "a"), rig.club.rollback):
        stopped = rig.club.stop(idle=True)
        assert (stopped.asleep, stopped.freed_mib) == (True, IDLE_3090_MIB - 1024)
        assert [(each.state, each.stopped_by) for each in rig.club.status().stacks] == [
            ("sleeping", "idle"),
            ("sleeping", None),
        ]
        assert wake().woke
        assert (rig.served(), rig.club.status().stacks[0].previous) == ("a", ["my/b"])


def test_a_request_wakes_an_idle_sleeper_and_on_demand_a_replaced_one(rig):
    for name in "ab":  # too large to run side by side
        rig.add_model(name, 15000, engine="vllm", sleep=True)
    switch(rig, "a", "b")
    started = [container(rig, name).started_at for name in "ab"]
    rig.club.stop(idle=True)
    with memory_gateway(rig, on_demand=True, min_stay_s=0) as gateway:
        assert [chat(gateway.url, model=name).json()["model"] for name in ("b", "my/a")] == ["b", "a"]
    assert [container(rig, name).started_at for name in "ab"] == started


def test_a_failed_or_busy_stack_is_stopped(rig, monkeypatch):
    with pytest.raises(NothingServes):
        switch(rig, "a", settings={"extra_args": "--mute"}, rollback=False)
    switch(rig, "b")
    monkeypatch.setattr(Client, "in_flight", lambda _: 1)
    switch(rig, "c", now=True)
    assert states(rig) == {"c": "serving"}


@pytest.mark.parametrize("name", [None, "my/c"])
@pytest.mark.parametrize("command", ["stop", "down"])
def test_stop_and_down_free_everything(rig, command, name):
    rig.runtime.sleep.left_mib = 300
    switch(rig, "a", "b", "c")
    rig.club.stop(idle=True)
    getattr(rig.club, command)(name)
    assert rig.running() == {}
    assert rig.runtime.vram.free_mib(uuid(0)) == IDLE_3090_MIB
    if command == "down":
        assert rig.runtime.containers() == []
    else:
        assert rig.club.status().stacks[0].stopped_by == "user"
        assert (rig.club.start().woke, rig.served()) == (False, "c")


def test_one_sleeper_can_be_stopped_by_name(rig):
    switch(rig, "a", "b", "c")
    with pytest.raises(BadInput, match="my/a was replaced, and is asleep"):
        rig.club.start("my/a")
    assert not rig.club.stop("my/a").can_start
    assert states(rig) == {"c": "serving", "b": "sleeping"}
    assert rig.club.down("my/b").removed == ["my/b"]
    assert states(rig) == {"c": "serving"}


def test_a_sleeper_holds_no_port(rig):
    switch(rig, "a")
    switch(rig, "b", settings={"port": reserve_port()})
    switch(rig, "c")
    assert rig.served() == "c"


def test_after_a_reboot_only_the_current_stack_runs(rig):
    switch(rig, "a", "b", "c", "a")
    reboot(rig.runtime)
    assert list(rig.running()) == ["a"]
    assert (rig.club.rollback().woke, rig.served()) == (False, "c")


@pytest.mark.parametrize("lost", ["state.json", "stacks/*/sleep.json"])
def test_it_wakes_without_its_files(rig, lost):
    switch(rig, "a", "b")
    [path] = rig.home.state.glob(lost)
    path.write_text("{")
    assert states(rig) == {"b": "serving", "a": "sleeping"}
    assert rig.club.rollback().woke
