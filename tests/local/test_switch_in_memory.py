"""What a switch and a rollback decide and say, where nothing depends on Docker or on the engine."""

import os
import re
import shutil

import pytest

from club.base.waiting import wait_until
from club.engines.client import Client
from club.stacks.diagnosis import KEPT_LOGS

from support.faults import assert_tidy, served
from support.ports import reserve_port


@pytest.fixture
def rig(memory_cli):
    return memory_cli


@pytest.fixture
def daemon(memory_cli):
    return memory_cli.runtime


def test_with_nothing_to_go_back_to_the_exit_is_5(rig):
    ran = rig(*rig.switch_arguments("demo/mtp", extra_args="--nonsense"), code=5)
    assert "does not accept the argument --nonsense" in ran.err
    assert rig.containers() == []


def test_no_rollback_leaves_the_failure_to_look_at(rig):
    rig.switch("demo/mtp")
    rig.write("variants/broken.yaml", "extends: demo/mtp\nsettings: {extra_args: --nonsense}")
    rig.switch("broken", "--no-rollback", code=5)
    assert rig.states() == {"broken": "failed"}
    assert "--nonsense" in rig("logs").out
    rig("rollback")
    assert rig.states() == {"demo/mtp": "serving"}
    assert len(rig.containers()) == 1


def test_no_wait_keeps_the_restart_policy_and_closes_the_journal(rig):
    ran = rig.switch("demo/mtp", "--no-wait")
    assert (ran.json["gates"], ran.json["downtime_s"]) == ([], None)
    assert rig.running()[0].restart_policy == "unless-stopped"
    assert not (rig.home.state / "journal.jsonl").exists()
    assert wait_until(Client(rig.url).is_healthy, 30)


def test_corrupt_state_files_lose_nothing_and_a_newer_one_is_left_alone(rig, daemon):
    for name in ("first", "second"):
        rig.switch("demo/mtp", served_names=name)
    state = rig.home.state / "state.json"
    for corrupt, model in (
        (state.read_bytes()[:40], "first"),
        (b"\0\xff" * 9, "second"),
        (b'{"format": 1, "current": 5}', "first"),
    ):
        for name in ("state.json", "journal.jsonl", "history.json"):
            (rig.home.state / name).write_bytes(corrupt)
        assert rig.states() == {"demo/mtp": "serving"}
        rig("rollback")
        assert_tidy(rig, daemon, model)
    state.write_text('{"format": 2}')
    assert (rig.switch("demo/mtp", code=3).error["code"], state.read_text()) == ("newer_state", '{"format": 2}')


def test_containers_stopped_or_removed_by_hand(rig, daemon):
    for name in ("first", "second"):
        rig.switch("demo/mtp", served_names=name)
    daemon.stop(rig.running()[0], 0)
    assert rig.states() == {"demo/mtp": "stopped"}
    rig("rollback")
    assert_tidy(rig, daemon, "second")
    daemon.remove(rig.running()[0].id)
    assert rig.states() == {"demo/mtp": "missing"}
    rig("rollback")
    assert_tidy(rig, daemon, "first")


def test_kept_logs_are_bounded(rig):
    (rig.home.state / "logs").mkdir(parents=True)
    for number in range(KEPT_LOGS + 3):
        (rig.home.state / "logs" / f"2020{number:02d}.log").touch()
    log = rig.switch("demo/mtp", extra_args="--nonsense", code=5).json["log"]
    kept = sorted(map(str, (rig.home.state / "logs").iterdir()))
    assert (len(kept), kept[-1]) == (KEPT_LOGS, log)


def test_two_stacks_that_come_back_are_each_named_with_their_address(rig):
    other = reserve_port()
    rig.switch("demo/mtp")
    rig.switch("demo/mtp", "--keep", port=other)
    outcome = rig.switch("demo/mtp", extra_args="--nonsense", code=4).json["outcome"]
    assert re.findall(r"serves again at \S+:(\d+)\.", outcome) == [str(rig.port), str(other)]
    rig.switch("demo/mtp", served_names="both")
    assert re.findall(r"serves at \S+:(\d+)/v1", rig("rollback").out) == [str(rig.port), str(other)]


def test_the_weights_are_read_ahead_while_the_old_stack_serves(rig, tiny_model, tmp_path):
    weights = shutil.copy(tiny_model, tmp_path / "padded.gguf")
    os.truncate(weights, 300 * 10**6)
    assert "ahead" not in rig.switch("demo/mtp", weights=weights).err, "with nothing serving, it would only be a delay"
    said = rig.switch("demo/mtp", "--force", weights=weights).err
    assert said.index("Read 300 MB of weights ahead") < said.index("Stopped demo/mtp")
    assert "weights ahead" not in rig.switch("demo/mtp", "--force", weights=weights, read_ahead="off").err


def test_replaced_weights_are_a_change(rig, tiny_model, tmp_path):
    weights = shutil.copy(tiny_model, tmp_path / "mine.gguf")
    rig.switch("demo/mtp", weights=weights)
    shutil.copy(tiny_model, tmp_path / "new").replace(weights)
    assert [rig.switch("demo/mtp", weights=weights).json["changed"] for _ in range(2)] == [True, False]


def test_a_newer_history_and_an_unreadable_state_stop_nothing(rig):
    for name in ("first", "second"):
        rig.switch("demo/mtp", served_names=name)
    history, state = rig.home.state / "history.json", rig.home.state / "state.json"
    history.write_text('{"format": 2}')
    state.unlink()
    state.mkdir()  # unreadable even for root
    assert rig.states() == {"demo/mtp": "serving"}
    rig("rollback")
    assert (served(rig), history.read_text()) == ("first", '{"format": 2}')
    assert rig.json("down").json["stopped"] == ["demo/mtp"]
