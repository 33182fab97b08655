"""`club start` up to a healthy server, against a bare `docker start` of the same container."""

import subprocess
import time
from collections import defaultdict

from benchmarks.harness import PROBE_EVERY_S, Bench, bench, finish, report
from club.stacks.stack import home_containers

ROUNDS = 9


def _until_healthy(rig: Bench, began: float) -> float:
    rig.event_at("start", began)
    while not rig.is_healthy():
        time.sleep(PROBE_EVERY_S)
    return time.time() - began


def _compare(rig: Bench, title: str) -> None:
    [container] = [container for container in home_containers(rig.daemon, rig.home) if container.is_up]
    commands = {
        "docker start": lambda: subprocess.Popen(["docker", "start", container.id], stdout=subprocess.DEVNULL),
        "club start": lambda: rig.start("start"),
    }
    times = defaultdict(list)
    for name in [*commands] * ROUNDS:
        rig.club("stop")
        began = time.time()
        process = commands[name]()
        times[name].append(_until_healthy(rig, began))
        finish(process)
    report(f"From the command to a healthy server: {title}", times, "docker start")


def main() -> None:
    with bench() as rig:
        _compare(rig, "the tiny model")
        rig.club("switch", "demo/chat", "--set", "skip_gates=parse,fire,mtp")
        _compare(rig, "SmolLM2-135M")


if __name__ == "__main__":
    main()
