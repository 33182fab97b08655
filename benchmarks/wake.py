"""A return to real vLLM on the CPU, by a wake and by a cold boot; and two settings that are said to shorten a boot.

On a CPU a sleep moves no weights, so a wake on a card takes longer by the time to copy them back.
"""

import argparse
import json
import subprocess
import time
from collections import defaultdict
from dataclasses import dataclass

from benchmarks.harness import CLUB, Bench, bench, report
from club.stacks.stack import Stack, find_stacks

from support.vllm_real import CPU_IMAGE, on_cpu

_VARIANT = "vllm/bounded-thinking"
_IMAGE = f"{CPU_IMAGE}-compiled"
_COLD = "cold boot with warm caches"
_NO_GATES = {"skip_gates": "parse,fire,mtp,recall"}
_IDEAS = {"env": "VLLM_ENABLE_STARTUP_PLAN=1 PYTHONPYCACHEPREFIX=/root/.cache/vllm/bytecode"}


@dataclass(frozen=True)
class _Return:
    seconds: float  # of the whole command
    until_healthy_s: float
    cpu_s: float  # of the container, since it started
    woke: bool


def _vllm(rig: Bench) -> Stack:
    """The latest."""
    return [stack for stack in find_stacks(rig.daemon, rig.home).values() if stack.engine.name == "vllm"][-1]


def _timed_return(rig: Bench, **changes: str) -> _Return:
    """From demo/mtp, and back to it afterwards."""
    settings = on_cpu(rig.daemon) | {"image": _IMAGE} | changes
    flags = [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
    began = time.perf_counter()
    ran = subprocess.run([CLUB, "switch", _VARIANT, "--json", *flags], env=rig.env, capture_output=True, text=True)
    seconds = time.perf_counter() - began
    if ran.returncode:
        raise RuntimeError(f"club ended with {ran.returncode}: {ran.stdout} {ran.stderr}")
    stats = rig.daemon.api.stats(_vllm(rig).container.id, stream=False)
    rig.club("switch", "demo/mtp")
    result = json.loads(ran.stdout)
    timed = _Return(seconds, result["downtime_s"], stats["cpu_stats"]["cpu_usage"]["total_usage"] / 1e9, result["woke"])
    print(f"{changes}: {timed}", flush=True)
    return timed


def _make_image(rig: Bench) -> None:
    """The makers' image comes with its Python compiled. Ours gets that from a first boot."""
    if rig.daemon.image(_IMAGE) is None:
        _timed_return(rig, image=CPU_IMAGE)
        rig.daemon.api.commit(_vllm(rig).container.id, *_IMAGE.split(":"))


def _wake_against_boot(rig: Bench, rounds: int) -> None:
    times: dict[str, list[float]] = defaultdict(list)
    for _ in range(rounds):
        booted = _timed_return(rig, sleep="on")
        woken = _timed_return(rig, sleep="on")
        rig.club("stop", _VARIANT)
        if not woken.woke or booted.woke:
            raise RuntimeError("The first return should have booted, and the second woken")
        times[_COLD].append(booted.seconds)
        times["the same, without its gates"].append(booted.until_healthy_s)
        times["wake"].append(woken.seconds)
    report("The whole command `club switch`, gates included", times, _COLD)


def _shorter_boots(rig: Bench) -> None:
    """In CPU time, which other load on the machine disturbs least."""
    times = {
        "a startup plan and kept bytecode: first boot": [_timed_return(rig, **_NO_GATES, **_IDEAS).cpu_s],
        _COLD: [_timed_return(rig, **_NO_GATES).cpu_s],
        "a startup plan and kept bytecode: next boot": [_timed_return(rig, **_NO_GATES, **_IDEAS).cpu_s],
    }
    report("CPU time until the first reply", times, _COLD)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2)
    rounds = parser.parse_args().rounds
    with bench() as rig:
        try:
            _make_image(rig)
            _timed_return(rig, **_NO_GATES)  # fills the caches
            _wake_against_boot(rig, rounds)
            _shorter_boots(rig)
        finally:
            rig.club("down", "--now", "--queue")
            for volume in rig.daemon.volumes(f"club-{rig.home.label}-"):
                rig.daemon.remove_volume(volume)


if __name__ == "__main__":
    main()
