"""How long the quick commands take, against importing the libraries that they cannot do without."""

import subprocess
import sys
import time
from collections import defaultdict

from benchmarks.harness import CLUB, Bench, bench, report
from club.base.files import write_text

ROUNDS = 21
_MAIN = "vllm/bounded-thinking"
_GROUPS = {
    "import click, yaml, jinja2": (f"render {_MAIN}", f"show {_MAIN}", "--help"),
    "import click, yaml, docker, pynvml": ("list", "list (200 variants)", "status", "switch demo/mtp"),
}


def _seconds(rig: Bench, name: str) -> float:
    command = [sys.executable, "-c", name] if name in _GROUPS else [CLUB, *name.partition(" (")[0].split()]
    env = rig.env | ({"CLUB_HOME": str(rig.folder / "many")} if "200" in name else {})
    began = time.perf_counter()
    subprocess.run(command, env=env, cwd=rig.folder, check=True, capture_output=True)
    return time.perf_counter() - began


def main() -> None:
    with bench() as rig:
        for number in range(200):
            text = f"summary: Number {number}\nextends: {_MAIN}\nsettings:\n  context: {8192 + number}\n"
            write_text(rig.folder / "many" / "config" / "variants" / "my" / f"{number}.yaml", text)
        for baseline, commands in _GROUPS.items():
            times = defaultdict(list)
            for name in (baseline, *commands) * ROUNDS:
                times[name].append(_seconds(rig, name))
            report("Start to exit", times, baseline)


if __name__ == "__main__":
    main()
