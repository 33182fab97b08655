"""Each fault at each step, with real llama-server on real Docker. SOAK=1 runs them all; otherwise a seeded sample."""

import os
import pty
import random
import subprocess

import pytest

from club.base.waiting import wait_until

from support import faults
from support.cli import GRAMMAR_GATES
from support.faults import IS_WHOLE, POINTS, STEPS, assert_tidy, expected_end, run_with, served

ONLY_SERVES = {"skip_gates": GRAMMAR_GATES}


def points(seed, count, among=POINTS):
    return pytest.mark.parametrize(
        ("kind", "step", "when"), among if IS_WHOLE else random.Random(f"{faults.SEED} {seed}").sample(among, count)
    )


@pytest.fixture
def strike(rig, proxy, kind, step, when):
    """`old` serves, with `older` behind it. Returns a function that runs the next command with a fault."""
    for name in ("older", "old"):
        rig.switch("demo/mtp", "--no-wait", "--now", served_names=name)
    assert wait_until(lambda: served(rig) == "old", 30)
    broken = {"extra_args": "--reasoning off"} if kind == "failing" else {}
    arguments = ["rollback"] if kind == "rollback" else rig.switch_arguments("demo/mtp", served_names="new", **broken)

    def strike(fault, **options):
        came, ran = run_with(rig, proxy, arguments, fault, STEPS[kind].index(step), when, **options)
        assert came
        return ran

    return strike


@points(1, 2)
def test_after_sigkill_status_is_true_and_the_next_command_ends_it(rig, daemon, strike, kind, step, when):
    assert strike(faults.kill).code == -9
    assert wait_until(lambda: rig.json("status").json["switching"] is None, 30), "Compose finishes its step"

    def is_true():
        status = rig.json("status").json
        up = {stack["container"] for stack in status["stacks"] if stack["state"] in ("serving", "starting")}
        is_serving = any(stack["state"] == "serving" for stack in status["stacks"])
        is_told = is_serving or status["interrupted"] == "demo/mtp"
        return up == {container.name for container in rig.running()} and is_serving == bool(served(rig)) and is_told

    assert wait_until(is_true, 5), "Docker finishes the call that was under way"
    if when == "before":
        rig("rollback")
        assert_tidy(rig, daemon)
        assert kind != "failing" or served(rig) != "new"
    else:
        rig.switch("demo/mtp", served_names="next", **ONLY_SERVES)
        assert_tidy(rig, daemon, "next")


@points(2, 1)
def test_ctrl_c_brings_the_previous_stack_back(rig, daemon, strike, kind, step):
    code, model = (0, "new") if (kind, step) == ("good", "remove") else (130, "old")  # that one is after the commit
    assert strike(faults.interrupt).code == code
    assert_tidy(rig, daemon, model)


@points(3, 1)
def test_a_closed_terminal_changes_nothing(rig, daemon, strike, kind, when):
    ours, theirs = pty.openpty() if when == "before" else os.pipe()

    def close(process, proxy):
        os.close(ours)
        faults.hang_up(process, proxy)

    code, model = expected_end(kind)
    assert strike(close, stdout=theirs, stderr=subprocess.STDOUT).code == code
    os.close(theirs)
    assert_tidy(rig, daemon, model)


@points(4, 1)
@pytest.mark.parametrize("fault", [faults.fill_disk, faults.restart_docker])
def test_a_full_disk_or_a_docker_restart_leaves_the_rig_serving(rig, proxy, daemon, strike, kind, fault):
    ran = strike(fault)
    assert (ran.code, served(rig)) in {expected_end(kind), (3, "old"), (4, "old")}
    assert wait_until(lambda: not proxy.is_down, 5)
    rig.switch("demo/mtp", served_names="next", **ONLY_SERVES)
    assert_tidy(rig, daemon, "next")


@points(6, 1, POINTS[::2])
def test_a_call_that_docker_refuses_leaves_the_rig_serving(rig, daemon, strike, kind, step):
    ran = strike(faults.refuse)
    is_survived = step == "remove" or step.startswith("undo")
    wanted = expected_end(kind) if is_survived else (3 if step in ("create", "no policy") else 4, "old")
    assert (ran.code, served(rig)) == wanted
    assert not (rig.home.state / "journal.jsonl").exists()
    rig.switch("demo/mtp", served_names="next", **ONLY_SERVES)
    assert_tidy(rig, daemon, "next")


@points(5, 1, POINTS[::2])
def test_when_docker_stays_away_the_exit_code_is_true_and_rollback_ends_it(rig, proxy, daemon, strike, step):
    ran = strike(faults.lose_docker)
    assert (ran.code == 5) is (served(rig) is None)
    if step == "undo: remove":  # the old stack is back by then
        assert (ran.code, served(rig)) == (4, "old")
    else:
        assert ran.code in (0, 3) or "Once Docker works again, run `club rollback`" in ran.err
    proxy.is_down = False
    rig("rollback")
    assert_tidy(rig, daemon)
