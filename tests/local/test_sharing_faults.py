"""Each fault, before and after each step of a switch on a shared card. SOAK=1 runs them all; otherwise a sample."""

import random
import shutil
import signal

import pytest

from club.local import failure

from support.faults import IS_WHOLE, SEED
from support.memory_rig import disk_that_fills, exit_code

BEFORE = {"pinned", "spared", "a", "b"}
EVICTED = {"pinned", "spared", "large"}
# The effects of each command, and what runs before it and, if nothing disturbs it, after it.
KINDS = {
    "beside": (("create", "policy", "start", "policy"), BEFORE, BEFORE | {"small"}),
    "evicts": (("create", "policy", "stop", "stop", "start", "policy"), BEFORE, EVICTED),
    "fails": (
        ("create", "policy", "stop", "stop", "start", "stop", *("policy", "start") * 2, "remove"),
        BEFORE,
        BEFORE,
    ),
    "rollback": (("policy", "policy", "stop", "start", "start", "policy", "policy"), EVICTED, BEFORE),
}
POINTS = [
    (kind, index, when)
    for kind, (effects, _, _) in KINDS.items()
    for index in range(len(effects))
    for when in ("before", "after")
]


def points(seed):
    chosen = POINTS if IS_WHOLE else random.Random(f"{SEED} {seed}").sample(POINTS, 2)
    return pytest.mark.parametrize(("kind", "index", "when"), chosen)


class Scene:
    """Four stacks on one card. `large` needs the room of both `a` and `b`."""

    def __init__(self, memory, kind, index, when):
        self._memory = memory
        self._effects, self.before, self.after = KINDS[kind]
        self._index = index
        self._when = when
        memory.club.switch(memory.add_model("pinned", 1000, pin=True))
        for name, mib, engine in (("spared", 1000, "llamacpp"), ("a", 5000, "vllm"), ("b", 7000, "llamacpp")):
            memory.club.switch(memory.add_model(name, mib, engine), keep=True)
        memory.add_model("large", 15000, extra_args="--mute" if kind == "fails" else "")
        memory.add_model("small", 100)
        self._untouched = memory.runtime.containers()[:2]
        self._ports = memory.running()
        self._command = lambda: memory.on_demand("my/small" if kind == "beside" else "my/large", ["a", "b", "spared"])
        if kind == "rollback":
            self._command()
            self._command = memory.club.rollback

    def strike(self, fault):
        seen = []

        def watch(effect):
            seen.append(effect)
            if len(seen) == self._index + 1:
                fault()

        setattr(self._memory.runtime, self._when, watch)
        code = exit_code(self._command)
        setattr(self._memory.runtime, self._when, lambda effect: None)
        assert tuple(seen[: self._index + 1]) == self._effects[: self._index + 1]
        return code

    def assert_runs(self, *allowed):
        memory = self._memory
        running = memory.running()
        assert set(running) in allowed
        assert all(running[name] == self._ports[name] for name in running.keys() & self._ports)
        assert [memory.runtime.by_id[each.id] for each in self._untouched] == self._untouched
        assert {stack.model: stack.state for stack in memory.club.status().stacks} == dict.fromkeys(running, "serving")
        assert {each.restart_policy for each in memory.runtime.containers(stopped_too=False)} == {"unless-stopped"}

    def assert_ended(self, code):
        """The command has done all of its work, or none. The next one ends whatever it left open."""
        assert not self._memory.club.switch("my/spared", keep=True).changed
        self.assert_runs(*([self.before, self.after] if code is None else [self.before if code else self.after]))


@pytest.fixture
def scene(memory, kind, index, when, monkeypatch):
    monkeypatch.setattr(failure, "DOCKER_RETURN_S", 0.3)
    return Scene(memory, kind, index, when)


@points(1)
def test_after_sigkill_the_next_command_ends_the_switch(memory, scene, tmp_path):
    containers = {}

    def freeze():
        shutil.copytree(memory.home.state, tmp_path / "frozen")
        containers.update(memory.runtime.by_id)

    scene.strike(freeze)
    shutil.rmtree(memory.home.state)
    (tmp_path / "frozen").rename(memory.home.state)
    memory.runtime.by_id = containers
    scene.assert_ended(None)


@points(2)
def test_ctrl_c_brings_back_all_that_were_evicted(scene):
    assert scene.strike(lambda: signal.raise_signal(signal.SIGINT)) == 130
    scene.assert_runs(scene.before)


@points(3)
def test_a_closed_terminal_changes_nothing(scene):
    scene.strike(lambda: signal.raise_signal(signal.SIGHUP))
    scene.assert_runs(scene.after)


@points(4)
def test_a_full_disk(scene):
    with disk_that_fills() as fill:
        code = scene.strike(fill)
    scene.assert_ended(code)


@points(5)
def test_a_call_that_docker_refuses(memory, scene):
    code = scene.strike(lambda: setattr(memory.runtime, "refuses_next", True))
    memory.runtime.refuses_next = False
    scene.assert_runs(scene.before if code else scene.after)


@points(6)
def test_a_docker_restart(memory, scene):
    code = scene.strike(lambda: setattr(memory.runtime, "failing_calls", 3))
    memory.runtime.failing_calls = 0
    scene.assert_ended(code)


@points(7)
def test_docker_stays_away(memory, scene, monkeypatch):
    monkeypatch.setattr(failure, "DOCKER_RETURN_S", 0.01)
    scene.strike(lambda: setattr(memory.runtime, "failing_calls", 10**6))
    memory.runtime.failing_calls = 0
    scene.assert_ended(None)
