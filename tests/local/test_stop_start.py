"""`club stop` and `club start`, and what `status` and `history` say about them."""

import errno
import os
import random
import sqlite3
from contextlib import suppress

import pytest

from club.base.waiting import wait_until
from club.errors import Refused
from club.local.stop_start import revive
from club.local.transaction import Transaction
from club.stacks import records
from club.stacks.records import Records, RigEvent, TokenTotals

from support import faults
from support.cli import GRAMMAR_GATES
from support.memory_rig import VARIANT, exit_code
from support.servers import chat


def test_the_same_container_comes_back_with_its_rollback_target(memory):
    memory.switch("older")
    memory.switch("old")
    [before] = memory.club.status().stacks
    assert [stack.variant for stack in memory.club.stop().stacks] == [VARIANT]
    [stopped] = memory.club.status().stacks
    assert (stopped.state, stopped.stopped_by, memory.served()) == ("stopped", "user", None)
    assert memory.club.stop().stacks == []
    assert exit_code(lambda: memory.club.start(idle=True)) == 1
    assert [gate.status for gate in memory.club.start().gates] == ["pass"]
    assert not memory.club.start().changed
    memory.assert_tidy("old")
    [after] = memory.club.status().stacks
    assert (after.container, after.stopped_by, after.overrides) == (before.container, None, {"served_names": "old"})
    memory.club.rollback()
    memory.assert_tidy("older")
    memory.club.down()
    with pytest.raises(Refused):
        memory.club.start()


def test_a_stopped_stack_starts_on_a_full_disk(memory, monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    memory.switch("one")
    memory.club.stop(idle=True)
    monkeypatch.setattr(os, "fsync", fail)
    assert memory.club.start(idle=True).changed
    assert memory.club.status().stacks[0].state == "serving"
    assert exit_code(lambda: memory.switch("two")) == 3
    assert memory.served() == "one"


class Killed(BaseException):
    pass


@pytest.mark.parametrize("effect", [None, "stop", "policy", "start"])
def test_a_restart_of_a_hung_stack_that_is_killed_at_any_step_is_recovered(memory, monkeypatch, effect):
    def kill(done):
        if done == effect:
            raise Killed

    memory.switch("older")
    memory.switch("hung")
    session = memory.club._context.session()
    stack = session.read_stacks().select_one(None)
    with monkeypatch.context() as patch, suppress(Killed):
        patch.setattr(memory.runtime, "after", kill)
        patch.setattr(Transaction, "__exit__", lambda self, *_: self._traffic_pause.close())  # a kill undoes nothing
        revive(session, stack)
    assert (memory.club.status().interrupted is None) == (effect is None)
    memory.club.start()
    memory.assert_tidy("hung")
    assert memory.runtime.serving_on(memory.port).started_at > stack.container.started_at
    memory.club.rollback()
    memory.assert_tidy("older")


STEPS = [("stop", 0), ("start", 0), ("start", 1), ("start", 2)]
POINTS = [(*step, when) for step in STEPS for when in ("before", "after")]


@pytest.mark.parametrize(
    ("command", "step", "when"), POINTS if faults.IS_WHOLE else random.Random(faults.SEED).sample(POINTS, 2)
)
def test_after_a_kill_at_any_step_start_brings_it_back(rig, proxy, daemon, command, step, when):
    rig.switch("demo/mtp", skip_gates=GRAMMAR_GATES)
    if command == "start":
        rig("stop")
    came, ran = faults.run_with(rig, proxy, [command], faults.kill, step, when)
    assert (came, ran.code) == (True, -9)

    def is_true():
        [state] = rig.states().values()
        return state == ("serving" if faults.served(rig) else "stopped")

    assert wait_until(is_true, 15)
    assert wait_until(lambda: rig("start") and faults.served(rig), 15), "Docker finishes the call that was under way"
    faults.assert_tidy(rig, daemon)


def test_the_card_is_confirmed_free_and_whoever_takes_it_is_named(gpu_rig, nvml):
    gpu_rig.switch("vllm/minimal", skip_gates="recall")
    [card] = gpu_rig.json("status").json["cards"]
    assert (card["used_mib"], card["power_w"], card["temperature_c"]) == (22317, 287.5, 64)
    assert gpu_rig.json("stop").json["freed_mib"] == 22000
    nvml.hold(0, os.getpid(), 9000)
    assert f"(pid {os.getpid()}) 9,000 MiB" in gpu_rig.json("start", code=3).said
    assert gpu_rig.states() == {"vllm/minimal": "stopped"}


def test_memory_that_does_not_come_back_is_an_error(gpu_rig, nvml):
    gpu_rig.switch("vllm/minimal", skip_gates="recall", release_timeout=1)
    nvml.shows_amounts = False
    nvml.cards(24259)
    nvml.hold(0, os.getpid(), 22000)
    assert gpu_rig.json("stop", code=1).error["code"] == "vram_not_released"


def test_status_has_live_figures_and_save_keeps_settings(rig):
    rig.switch("demo/mtp", "--save", code=5, extra_args="--nonsense")
    assert not (rig.home.config / "saved.yaml").exists()
    rig.switch("demo/mtp", "--save", context="2k", draft=2, skip_gates=GRAMMAR_GATES)
    timings = [chat(rig.url, "word " * 200, max_tokens=40).json()["timings"] for _ in range(2)]
    [stack] = rig.json("status").json["stacks"]
    assert (stack["model"], stack["context"], stack["requests_running"]) == ("tiny-mtp", 2048, 0)
    assert set(stack["overrides"]) - {"image", "cpu_image"} == {"port", "context", "skip_gates"}  # those are the rig's
    assert stack["generated_tokens"] == 8 + 2 * 40
    assert stack["tokens_per_s"] > 0 < stack["draft_acceptance"] <= 1
    cached, read = (sum(each[key] for each in timings) for key in ("cache_n", "prompt_n"))
    assert stack["cache_share"] == pytest.approx(cached / (cached + read), abs=0.04)
    assert "2,048 tokens of context" in rig("status").out
    assert not rig.json("switch", "demo/mtp").json["changed"]
    assert "CLUB_API_KEY" in rig.switch("demo/mtp", "--save", code=2, api_key="secret").said
    watching = rig.start("status", "--watch")
    assert sum("VARIANT" in watching.stdout.readline() for _ in range(16)) == 2


def test_history_has_every_outcome_with_its_cause(memory):
    memory.switch("one", {"api_key": "secret"})
    assert exit_code(lambda: memory.switch("bad", {"extra_args": "--mute"})) == 4
    assert exit_code(lambda: memory.switch("bad", {"image": "absent"})) == 3
    memory.switch("planned", dry_run=True)
    memory.club.stop()
    memory.club.start()
    start, stop, refused, failed, first = events = memory.club.history().events
    assert [(event["action"], event["outcome"]) for event in reversed(events)] == [
        *(("switch", outcome) for outcome in ("ok", "rolled_back", "refused")),
        ("stop", "ok"),
        ("start", "ok"),
    ]
    assert (
        first["settings"]
        == start["settings"]
        == stop["settings"]
        == {"served_names": "one", "api_key": "(set, hidden)"}
    )
    assert (failed["gates"], failed["downtime_s"] > 0, "absent" in refused["cause"]) == ({"serves": "fail"}, True, True)


@pytest.mark.parametrize("fault", ["locked", "corrupt", "folder", "newer"])
def test_a_broken_database_never_fails_a_switch(memory, fault):
    memory.switch("one")
    path = memory.home.state / "history.sqlite3"
    database = sqlite3.connect(path, isolation_level=None)
    database.execute({"locked": "BEGIN EXCLUSIVE", "newer": "PRAGMA user_version = 2"}.get(fault, "SELECT 1"))
    if fault == "corrupt":
        path.write_bytes(b"not a database" * 100)
    elif fault == "folder":
        path.unlink()
        path.mkdir()
    assert exit_code(memory.club.history) == 1
    assert memory.switch("two").changed
    database.close()
    if fault in ("locked", "corrupt"):
        assert len(memory.club.history().events) == 1
    assert path.with_suffix(".corrupt").exists() == (fault == "corrupt")


def test_the_database_is_bounded_and_its_counts_are_not(memory, monkeypatch):
    monkeypatch.setattr(records, "KEPT_EVENTS", 3)
    monkeypatch.setattr(records, "KEPT_USAGE_ROWS", 2)
    kept = Records(memory.home)
    for number in range(5):
        kept.add_event(RigEvent(number, "stop", "a", "ok"))
        kept.add_usage([TokenTotals(str(number), "a", "b", 1, 10)] * 2)
    assert [event.at for event in kept.events(9)] == [4, 3, 2]
    assert kept.usage("") == [TokenTotals(day, "a", "b", 2, 20) for day in "43"]
    assert kept.counts() == [("action", "stop", "ok", 5)]
