"""What reading the weights ahead saves, on the demo model padded to several GB and evicted from the page cache."""

import os
from collections import defaultdict
from functools import partial
from pathlib import Path

from benchmarks.harness import Bench, bench, finish, peak_mb, report
from club.stacks.stack import find_stacks

ROUNDS = 5
GB = 4


def _padded(rig: Bench) -> Path:
    """llama-server maps and reads the whole file, padding included."""
    [stack] = find_stacks(rig.daemon, rig.home).values()
    path = rig.folder / "padded.gguf"
    padding = os.urandom(10**7)
    with path.open("wb") as file:
        file.write(Path(str(stack.spec.weights)).read_bytes())
        for _ in range(GB * 100):
            file.write(padding)
        file.flush()
        os.fsync(file.fileno())
    return path


def main() -> None:
    times: dict[str, list[float]] = defaultdict(list)
    with bench() as rig:
        weights = _padded(rig)
        switch = ("switch", "demo/mtp", "--set", f"weights={weights}", "--set")
        for setting in ("read_ahead=off", "read_ahead=on") * ROUNDS:
            with weights.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            times[setting].append(rig.quiet_gap(partial(rig.club, *switch, setting)))
            rig.club("switch", "demo/mtp")
        report(f"Time without a server, with {GB} GB of weights", times, "read_ahead=off")
        process = rig.start(*switch, "read_ahead=on")
        print(f"\nPeak memory of that switch: {peak_mb(process):.0f} MB")
        finish(process)


if __name__ == "__main__":
    main()
