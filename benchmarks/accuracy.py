"""What bounded thinking costs in accuracy: `club bench` on SmolLM3-3B, with word problems.

It takes hours on a CPU. Stop it at any time: the same command resumes, and `--report` shows the problems that every
arm has answered.
"""

import argparse
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks import word_problems
from benchmarks.harness import CLUB
from club.cli.reports import print_report
from club.commands.bench.answers import by_problem
from club.commands.bench.report import BenchReport
from club.commands.bench.results import read_results

from support import current_engine, smollm3
from support.servers import serving

ARMS = ("free", "no-think", "budget-128", "scratchpad", "scratchpad:published", "goal-approach-edge", "tagline")
MAX_TOKENS = 2048
SLOTS = 4
_PROMPT_TOKENS = 512
_RESULTS = Path(__file__).with_name("results") / "smollm3"


def _run(folder: Path, threads: int, flags: list[str]) -> int:
    server = [current_engine.programs() / "llama-server", "-m", smollm3.q4_0(), "--alias", "SmolLM3-3B-Q4_0"]
    server += ["-np", SLOTS, "-c", SLOTS * (MAX_TOKENS + _PROMPT_TOKENS), "-t", threads, "--cache-ram", 2048]
    with tempfile.TemporaryDirectory() as scratch, serving(server, boot_s=600) as url:
        prompts = Path(scratch, "words.jsonl")
        prompts.write_text(word_problems.as_json_lines())
        command = [CLUB, "bench", "run", "-o", folder, "--url", url, "--prompts", prompts, "--arms", ",".join(ARMS)]
        command += ["--max-tokens", MAX_TOKENS, "--parallel", SLOTS, *flags]
        return subprocess.run(list(map(str, command)), stdout=subprocess.DEVNULL).returncode


def _report(folder: Path) -> None:
    results = read_results([folder])
    arms = {row.arm for row in results.rows}
    whole = [
        row for problem in by_problem(results.rows) if len(problem.replies) == len(arms) for row in problem.replies
    ]
    print_report(BenchReport(replace(results, rows=whole)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Further flags, such as --limit N, go to club bench.")
    parser.add_argument("-o", "--output", type=Path, default=_RESULTS, metavar="DIR")
    parser.add_argument("--threads", type=int, default=1, help="more than there are idle cores is very slow")
    parser.add_argument("--report", action="store_true", help="ask nothing")
    options, flags = parser.parse_known_args()
    if not options.report and (code := _run(options.output, options.threads, flags)):
        sys.exit(code)
    _report(options.output)


if __name__ == "__main__":
    main()
