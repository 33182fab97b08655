"""The time without a server: `club switch`, Compose by hand on the same files, and a bare stop and start."""

import os
import subprocess
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import cycle

from benchmarks.harness import Bench, bench, report
from club.rig.compose import Compose
from club.stacks.stack import Stack, find_stacks

ROUNDS = 15
_FLOOR = "bare stop and start"


def _pair(rig: Bench) -> tuple[Stack, Stack]:
    """The stack that runs, and the one before it."""
    stopped, running = sorted(find_stacks(rig.daemon, rig.home).values(), key=lambda stack: stack.container.is_up)
    return running, stopped


def _bare(rig: Bench, running: Stack, stopped: Stack) -> None:
    rig.daemon.api.stop(running.container.id, timeout=2)
    rig.daemon.api.start(stopped.container.id)


def _compose(rig: Bench, compose: Compose, stack: Stack, *arguments: str) -> None:
    subprocess.run(
        [*compose.command, *arguments], cwd=rig.home.state / "stacks" / stack.key, check=True, capture_output=True
    )


def main() -> None:
    compose = Compose.find(os.environ.get("COMPOSE_BIN"))
    names = cycle(("a", "b", "c"))
    times: dict[str, dict[str, list[float]]] = {"Quiet": defaultdict(list), "Polled": defaultdict(list)}
    with bench() as rig:

        def by_hand(running: Stack, other: Stack) -> None:
            _compose(rig, compose, running, "down")
            _compose(rig, compose, other, "up", "-d")

        def measure(client: str, name: str, swap: Callable[[], None]) -> None:
            times[client][name].append((rig.quiet_gap if client == "Quiet" else rig.polled_gap)(swap))

        for client in [*times] * ROUNDS:
            measure(
                client, "club switch", partial(rig.club, "switch", "demo/mtp", "--set", f"served_names={next(names)}")
            )
            measure(client, _FLOOR, partial(_bare, rig, *_pair(rig)))
            running, stopped = _pair(rig)
            rig.daemon.remove(stopped.container.id)  # by hand, the next one does not exist yet
            measure(client, f"down, up -d by hand (Compose {compose.version})", partial(by_hand, running, stopped))
    for client, samples in times.items():
        report(client, samples, _FLOOR)


if __name__ == "__main__":
    main()
