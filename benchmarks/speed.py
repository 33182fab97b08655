"""`club speed` against llama-server's own clock and llama-bench, and `club tune` on candidates of known merit."""

import json
import subprocess
from dataclasses import replace
from statistics import median
from typing import Any

from benchmarks.harness import CLUB, Bench, bench
from club.commands.speed.timing import timed
from club.commands.speed.workloads import Workload
from club.engines.client import Client

_TOKENS = 64


def _json(rig: Bench, *arguments: str) -> Any:
    return json.loads(subprocess.run([CLUB, *arguments, "--json"], env=rig.env, capture_output=True, check=True).stdout)


def _against_others(rig: Bench) -> None:
    rig.club("switch", "demo/chat", "--set", "draft=0", "--set", "threads=2", "--set", "skip_gates=parse,fire")
    row = _json(rig, "speed", "--tokens", str(_TOKENS), "--rounds", "2")["rows"][0]
    client = Client(f"http://127.0.0.1:{rig.port}")
    timings = [
        timed(client, Workload("prose", fields={"ignore_eos": True}).request(client, 1024, _TOKENS, "a b"))
        for _ in range(3)
    ]
    by_client = [replace(timing, reply=replace(timing.reply, timings={})) for timing in timings]
    [program] = (rig.home.cache / "conda").glob("club-demo-engine-*/bin/llama-bench")
    model = max((rig.home.cache / "models").glob("club-demo/smollm2-*.gguf"))
    variables = {"MKL_THREADING_LAYER": "SEQUENTIAL", "OMP_WAIT_POLICY": "PASSIVE"}  # as in the image
    command = [str(program), "-m", str(model), "-t", "2", "-fa", "1", "-r", "3", "-o", "json"]
    depth = str(row["depth"])
    tests = {"prefill_tps": ["-p", depth, "-n", "0"], "decode_tps": ["-p", "0", "-n", str(_TOKENS), "-d", depth]}
    print(f"\nSmolLM2-135M without a drafter, at {depth} tokens")
    for name, flags in tests.items():
        ran = subprocess.run([*command, *flags], env=variables, capture_output=True, check=True)
        theirs = median(json.loads(ran.stdout)[0]["samples_ts"])
        clocks = median(getattr(a, name) / getattr(b, name) for a, b in zip(by_client, timings, strict=True))
        print(f"  {name}: {row[name] / theirs:.2f}x llama-bench; the client's clock gives {clocks:.3f}x the server's")


def _tune(rig: Bench, title: str, *flags: str) -> None:
    tuned = _json(rig, "tune", "demo/mtp", *flags)
    print(f"\n{title}: the best is {tuned['best']}")
    for candidate in tuned["candidates"]:
        print(f"  {candidate['settings']}: {candidate['outcome']}, gain {candidate['gain']}")


def main() -> None:
    with bench() as rig:
        _tune(rig, "Candidates that equal the baseline", "--try", "draft=2,2")
        _tune(rig, "Against far too many threads", "--set", "threads=16", "--try", "threads=1,16")
        _against_others(rig)


if __name__ == "__main__":
    main()
