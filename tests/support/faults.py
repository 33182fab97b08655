"""Does something to a running club at a chosen one of its effects on Docker."""

import os
import re
import resource
import signal
import subprocess
import threading
import time

from club.engines.client import Client
from club.rig.docker import DockerRuntime

from support.servers import chat
from support.tools import ROOT


def _commit():
    """Each commit samples other faults, and every pytest worker the same ones."""
    found = subprocess.run(["git", "rev-parse", "--short", "HEAD"], cwd=ROOT, capture_output=True, text=True)
    return found.stdout.strip() or "0"


# The calls that change something, in order, when an older stack is there to be removed.
GOOD = ("create", "no policy", "stop", "start", "policy", "remove")
FAILING = ("create", "no policy", "stop", "start", "undo: stop", "undo: policy", "undo: start", "undo: remove")
ROLLBACK = ("no policy", "stop", "start", "policy")
STEPS = {"good": GOOD, "failing": FAILING, "rollback": ROLLBACK}
POINTS = [(kind, step, when) for kind, steps in STEPS.items() for step in steps for when in ("before", "after")]
IS_WHOLE = bool(os.environ.get("SOAK"))
SEED = os.environ.get("FAULT_SEED") or _commit()
_EFFECT = re.compile(r"POST /containers/(create|\w+/(update|stop|start))|DELETE /containers/\w+")


def expected_end(kind):
    """The exit code and the model of a run that nothing disturbs."""
    return {"good": (0, "new"), "failing": (4, "old"), "rollback": (0, "older")}[kind]


def kill(process, proxy):
    process.kill()
    process.wait()


def interrupt(process, proxy):
    for _ in range(3):  # an impatient user
        process.send_signal(signal.SIGINT)
        time.sleep(0.05)


def hang_up(process, proxy):
    process.send_signal(signal.SIGHUP)


def fill_disk(process, proxy):
    """From now on, every write to a file fails."""
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (0, 0))


def restart_docker(process, proxy):
    proxy.is_down = True
    threading.Timer(0.7, setattr, (proxy, "is_down", False)).start()


def refuse(process, proxy):
    """Docker refuses the call that comes next."""
    proxy.refuses_next = True


def lose_docker(process, proxy):
    proxy.is_down = True


def run_with(rig, proxy, arguments, fault, index, when, **options):
    """`when` is "before" or "after" Docker carries effect number `index` out. Returns whether it came, and the run."""
    seen = []

    def watch(call):
        if _EFFECT.fullmatch(call):
            seen.append(call)
            if len(seen) == index + 1:
                fault(rig.started[-1], proxy)

    setattr(proxy, when, watch)
    try:
        ran = rig(*arguments, code=None, **options)
    finally:
        setattr(proxy, when, lambda call: None)
    return len(seen) > index, ran


def served(rig):
    """The model that answers, by asking it."""
    return chat(rig.url).json()["model"] if Client(rig.url).is_healthy() else None


def assert_tidy(rig, daemon, model=None):
    """Exactly one stack serves, with at most the one before it kept, and there is nothing else."""
    [running], containers = rig.running(), rig.containers()
    [stack] = rig.json("status").json["stacks"]
    assert (stack["state"], stack["container"], running.restart_policy) == ("serving", running.name, "unless-stopped")
    assert served(rig) == (model or running.labels["club.model"])
    assert len(containers) == 1 + len(stack["previous"]) <= 2
    projects = {container.labels["com.docker.compose.project"] for container in containers}
    assert {path.name for path in (rig.home.state / "stacks").iterdir()} == projects
    known = {
        "stacks",
        "gateways",
        "logs",
        "lock",
        "barrier.lock",
        "passing.lock",
        "state.json",
        "history.json",
        "history.sqlite3",
        "downloads.json",
        "volumes.json",
        "speed",
        "last-runs",
    }
    assert {path.name for path in rig.home.state.iterdir()} <= known
    if isinstance(daemon, DockerRuntime):
        assert not [network for network in daemon.api.networks() if network["Name"].startswith("club-")]
