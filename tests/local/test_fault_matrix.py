"""Each fault, before and after each call that changes a container, on the in-memory runtime."""

import shutil
import signal

import pytest

from club.errors import NothingServes
from club.local import failure

from support.faults import POINTS, STEPS, expected_end
from support.memory_rig import disk_that_fills, exit_code

at_every_point = pytest.mark.parametrize(("kind", "step", "when"), POINTS)
before_every_call = pytest.mark.parametrize(("kind", "step", "when"), POINTS[::2])


@pytest.fixture
def strike(memory, kind, step, when):
    """`old` serves, with `older` behind it. Returns a function that runs the next command with a fault."""
    memory.switch("older")
    memory.switch("old")
    commands = {
        "good": lambda: memory.switch("new"),
        "failing": lambda: memory.switch("new", {"extra_args": "--mute"}),
        "rollback": memory.club.rollback,
    }

    def run(fault):
        seen = []

        def watch(effect):
            seen.append(effect)
            if len(seen) == STEPS[kind].index(step) + 1:
                fault()

        setattr(memory.runtime, when, watch)
        code = exit_code(commands[kind])
        setattr(memory.runtime, when, lambda effect: None)
        assert step.endswith(seen[STEPS[kind].index(step)])
        return code

    return run


def kill(memory, strike, tmp_path):
    """A killed process leaves the files and containers of that moment, so they are put back after the run."""
    containers = {}

    def freeze():
        shutil.copytree(memory.home.state, tmp_path / "frozen")
        containers.update(memory.runtime.by_id)

    strike(freeze)
    shutil.rmtree(memory.home.state)
    (tmp_path / "frozen").rename(memory.home.state)
    memory.runtime.by_id = containers


@at_every_point
@pytest.mark.parametrize("next_command", ["rollback", "switch"])
def test_after_sigkill_the_next_command_ends_the_switch(memory, strike, kind, next_command, tmp_path):
    kill(memory, strike, tmp_path)
    status = memory.club.status()
    is_serving = any(stack.state == "serving" for stack in status.stacks)
    assert is_serving == bool(memory.served())
    assert is_serving or status.interrupted
    if next_command == "switch":
        memory.switch("next")
        memory.assert_tidy("next")
    else:
        memory.club.rollback()
        memory.assert_tidy()
        assert kind != "failing" or memory.served() != "new"


@pytest.mark.parametrize(("kind", "step", "when"), [("good", "start", "after")])
def test_a_rollback_that_has_undone_a_killed_switch_needs_docker_no_more(memory, strike, tmp_path):
    kill(memory, strike, tmp_path)

    def lose_docker(effect):
        if effect == "remove":  # the last call of the undoing
            memory.runtime.failing_calls = 1000

    memory.runtime.after = lose_docker
    assert (exit_code(memory.club.rollback), memory.served()) == (0, "old")


@pytest.mark.parametrize(("kind", "step", "when"), [("good", "start", "after")])
def test_a_killed_switch_whose_previous_container_was_removed_leaves_no_untested_stack(memory, strike, tmp_path):
    [old] = [container.id for container in memory.runtime.by_id.values() if container.is_up]
    kill(memory, strike, tmp_path)
    del memory.runtime.by_id[old]
    assert memory.served() == "new"
    with pytest.raises(NothingServes, match="previous container was removed"):
        memory.club.rollback()
    assert memory.served() is None
    memory.switch("next")
    memory.assert_tidy("next")


@at_every_point
def test_ctrl_c_brings_the_previous_stack_back(memory, strike, kind, step):
    code, model = (0, "new") if (kind, step) == ("good", "remove") else (130, "old")  # that one is after the commit
    assert strike(lambda: [signal.raise_signal(signal.SIGINT) for _ in range(3)]) == code
    memory.assert_tidy(model)


@at_every_point
def test_a_closed_terminal_changes_nothing(memory, strike, kind):
    code, model = expected_end(kind)
    assert strike(lambda: signal.raise_signal(signal.SIGHUP)) == code
    memory.assert_tidy(model)


@at_every_point
def test_a_full_disk_leaves_the_rig_serving(memory, strike, kind):
    with disk_that_fills() as fill:
        code = strike(fill)
    assert (code, memory.served()) in {expected_end(kind), (3, "old"), (4, "old")}
    memory.switch("next")
    memory.assert_tidy("next")


@at_every_point
def test_a_docker_restart_leaves_the_rig_serving(memory, strike, kind):
    code = strike(lambda: setattr(memory.runtime, "failing_calls", 3))
    memory.runtime.failing_calls = 0
    assert (code, memory.served()) in {expected_end(kind), (3, "old"), (4, "old")}
    memory.switch("next")
    memory.assert_tidy("next")


@before_every_call
def test_a_call_that_docker_refuses_leaves_the_rig_serving(memory, strike, kind, step):
    code = strike(lambda: setattr(memory.runtime, "refuses_next", True))
    is_survived = step == "remove" or step.startswith("undo")
    wanted = expected_end(kind) if is_survived else (3 if step in ("create", "no policy") else 4, "old")
    assert (code, memory.served()) == wanted
    memory.switch("next")
    memory.assert_tidy("next")


@at_every_point
def test_when_docker_stays_away_the_exit_code_is_true_and_rollback_ends_it(memory, strike, monkeypatch):
    monkeypatch.setattr(failure, "DOCKER_RETURN_S", 0.01)
    code = strike(lambda: setattr(memory.runtime, "failing_calls", 10**6))
    assert (code == 5) is (memory.served() is None)
    memory.runtime.failing_calls = 0
    memory.club.rollback()
    memory.assert_tidy()
