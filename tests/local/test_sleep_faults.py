"""Each fault, before and after each step of a sleep and of a wake, on the in-memory runtime.

SOAK=1 runs them all; otherwise a seeded sample.
"""

import random
import shutil
import signal

import pytest

from club.local import failure

from support.faults import IS_WHOLE, SEED
from support.memory_rig import disk_that_fills, exit_code
from support.memory_sleep import add_sleepers, reboot, states

SLEEP = ("policy", "sleep", "disconnect", "pause")
WAKE = ("unpause", "connect", "wake")
# With `old` serving and `older` asleep: the effects of each command, its exit code, and what serves after it.
KINDS = {
    "boot": (("create", "policy", *SLEEP, "start", "policy"), 0, "new"),
    "wake": (("policy", *SLEEP, *WAKE, "policy"), 0, "older"),
    "failed wake": (("policy", *SLEEP, *WAKE, "stop", "start", "policy"), 0, "older"),
    "failed boot": (("create", "policy", *SLEEP, "start", "stop", *WAKE, "policy", "start", "remove"), 4, "old"),
    "eviction": (("create", "policy", "stop", *SLEEP, "start", "policy", "remove"), 0, "new"),
    "idle": (SLEEP, 0, None),
}
POINTS = [
    (kind, index, when)
    for kind, (effects, _, _) in KINDS.items()
    for index in range(len(effects))
    for when in ("before", "after")
]


def points(seed, among=POINTS[::2]):
    return pytest.mark.parametrize(
        ("kind", "index", "when"), among if IS_WHOLE else random.Random(f"{SEED} {seed}").sample(among, 2)
    )


@pytest.fixture
def strike(memory, kind, index, when, monkeypatch):
    """Returns a function that runs the command with a fault. At every step, no two engines may want the card."""
    monkeypatch.setattr(failure, "DOCKER_RETURN_S", 0.1)
    runtime = memory.runtime
    add_sleepers(memory, monkeypatch, "older", "old", "new", "next")
    memory.club.switch("my/older")
    memory.club.switch("my/old")
    runtime.sleep.fault = "refuses-wake" if kind == "failed wake" else None
    if kind == "eviction":
        runtime.sleep.spare_ram_bytes = 16 << 30
    commands = {
        "wake": lambda: memory.club.switch("my/older"),
        "failed wake": memory.club.rollback,
        "failed boot": lambda: memory.club.switch("my/new", settings={"extra_args": "--mute"}),
        "idle": lambda: memory.club.stop(idle=True),
    }
    fights = []

    def run(fault):
        seen = []

        def watch(effect):
            fights.extend(_fighting(runtime))
            seen.append(effect)
            if len(seen) == index + 1:
                fault()

        setattr(runtime, when, watch)
        code = exit_code(commands.get(kind, lambda: memory.club.switch("my/new")))
        setattr(runtime, when, lambda effect: fights.extend(_fighting(runtime)))
        assert tuple(seen[: index + 1]) == KINDS[kind][0][: index + 1]
        return code

    yield run
    assert fights == []


def _fighting(runtime):
    """Those that hold the card together, or would after a reboot."""
    up = [each for each in list(runtime.by_id.values()) if each.is_up]
    wanting = [each.name for each in up if each.restart_policy != "no" or runtime.sleep.held_mib(each, 1)]
    return wanting if len(wanting) > 1 else []


def assert_tidy(memory, model=None):
    """One stack serves and restarts. Any other container is asleep, or is the one to roll back to."""
    serving, *others = memory.club.status().stacks
    assert (serving.state, serving.model) == ("serving", model or memory.served())
    assert {other.state for other in others} <= {"sleeping"}
    containers = memory.runtime.containers()
    assert [each.name for each in containers if each.is_up and each.restart_policy != "no"] == [serving.container]
    stopped = [each.labels["club.variant"] for each in containers if not each.is_up]
    assert stopped in ([], serving.previous)
    projects = {container.labels["com.docker.compose.project"] for container in containers}
    assert {path.name for path in (memory.home.state / "stacks").iterdir()} == projects
    assert not (memory.home.state / "journal.jsonl").exists()


def assert_can_go_on(memory):
    memory.club.switch("my/next")
    assert_tidy(memory, "next")
    memory.club.switch("my/old")
    assert_tidy(memory, "old")


@points(1, POINTS)
@pytest.mark.parametrize("next_command", ["rollback", "switch", "down", "reboot"])
def test_after_sigkill_or_a_power_cut_the_next_command_ends_it(memory, strike, kind, next_command, tmp_path):
    """A killed process leaves the files, containers and engines of that moment, so they are put back after the run."""
    runtime = memory.runtime
    frozen = []

    def freeze():
        shutil.copytree(memory.home.state, tmp_path / "frozen")
        frozen.extend((dict(runtime.by_id), dict(runtime.sleep.is_asleep), dict(runtime.vram.taken_mib)))

    strike(freeze)
    shutil.rmtree(memory.home.state)
    (tmp_path / "frozen").rename(memory.home.state)
    runtime.by_id, runtime.sleep.is_asleep, runtime.vram.taken_mib = frozen
    if next_command == "reboot":
        reboot(runtime)
        assert len(memory.running()) <= 1

    status = memory.club.status()
    assert status.interrupted or "serving" in states(memory).values()
    if next_command == "down":
        memory.club.down()
        assert runtime.containers() == []
    elif next_command == "switch":
        assert_can_go_on(memory)
    else:
        memory.club.rollback()
        assert_tidy(memory)
        assert kind != "failed boot" or memory.served() != "new"


@points(2, POINTS)
def test_ctrl_c_brings_the_previous_stack_back(memory, strike, kind, index):
    code = strike(lambda: [signal.raise_signal(signal.SIGINT) for _ in range(3)])
    if kind == "idle":  # like a stop, it is finished
        assert (code, states(memory)["old"]) == (0, "sleeping")
    elif (kind, KINDS[kind][0][index]) == ("eviction", "remove"):  # that one is after the commit
        assert_tidy(memory, "new")
    else:
        assert code == 130
        assert_tidy(memory, "old")


@points(3)
def test_a_closed_terminal_changes_nothing(memory, strike, kind):
    assert (strike(lambda: signal.raise_signal(signal.SIGHUP)), memory.served()) == KINDS[kind][1:]


@points(4)
def test_a_full_disk_leaves_the_rig_serving(memory, strike, kind):
    with disk_that_fills() as fill:
        code = strike(fill)
    assert (code, memory.served()) in {KINDS[kind][1:], (3, "old"), (4, "old")}
    assert_can_go_on(memory)


@points(5)
@pytest.mark.parametrize("fault", [("failing_calls", 3), ("refuses_next", True)], ids=["restart", "refusal"])
def test_when_docker_restarts_or_refuses_a_call_the_rig_serves(memory, strike, kind, fault):
    code = strike(lambda: setattr(memory.runtime, *fault))
    memory.runtime.failing_calls = 0
    memory.runtime.refuses_next = False
    undone = {(1, "old")} if kind == "idle" else {(3, "old"), (4, "old")}
    assert (code, memory.served()) in {KINDS[kind][1:], *undone}
    assert_can_go_on(memory)


@points(6)
def test_when_docker_stays_away_rollback_ends_it(memory, strike):
    strike(lambda: setattr(memory.runtime, "failing_calls", 10**6))
    memory.runtime.failing_calls = 0
    memory.club.rollback()
    assert_tidy(memory)


@points(7)
def test_when_every_engine_is_killed_the_rig_can_go_on(memory, strike):
    """As by the kernel, when RAM runs out. Docker starts the one again that has a restart policy."""
    code = strike(lambda: reboot(memory.runtime))
    assert code in (0, 4)
    assert_can_go_on(memory)
