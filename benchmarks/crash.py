"""From an engine's death to the first step of the rollback, both as Docker stamps them."""

import time
from statistics import median

from benchmarks.harness import Bench, bench, finish
from club.stacks.stack import find_stacks

ROUNDS = 7
_LATE_S = 11  # by then the health poll has slowed to its longest interval


def _reaction_s(rig: Bench, is_late: bool) -> float:
    # With another prefix it never answers /health, and so is still booting when it is killed.
    began = time.time()
    switch = rig.start("switch", "demo/mtp", "--set", f"extra_args={'--api-prefix /x' if is_late else '--nonsense'}")
    started = rig.event_at("start", began)
    if is_late:
        time.sleep(_LATE_S)
        rig.daemon.api.kill([*find_stacks(rig.daemon, rig.home).values()][-1].container.id)
    finish(switch, 4)
    return rig.event_at("update", started) - rig.event_at("die", started)


def main() -> None:
    with bench() as rig:
        for title, is_late in (("A crash at once", False), (f"A crash {_LATE_S} s into the boot", True)):
            times = [_reaction_s(rig, is_late) for _ in range(ROUNDS)]
            print(
                f"{title}: the rollback starts after {median(times):.3f} s (median of {ROUNDS}; worst {max(times):.3f})"
            )


if __name__ == "__main__":
    main()
