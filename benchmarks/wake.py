"""A return to real vLLM on the CPU: by a wake, by a cold boot, and by a cold boot with two settings said to shorten it.

Each time is that of the whole `club switch` command, gates included. On a CPU a sleep moves no weights, so a wake on a
card takes longer by the time to copy them back.
"""

import json
import subprocess
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.harness import CLUB, Bench, bench, report
from club.stacks.stack import find_stacks

from support.vllm_real import on_cpu

ROUNDS = 3
_COLD = "cold boot, with warm caches"
_WAKE = "wake"
_WAYS = {
    _WAKE: {"sleep": "on"},
    _COLD: {},
    "the same, with a startup plan and kept bytecode": {
        "env": "VLLM_ENABLE_STARTUP_PLAN=1 PYTHONPYCACHEPREFIX=/root/.cache/vllm/bytecode"
    },
}


def _timed_return(rig: Bench, settings: dict[str, object]) -> tuple[float, bool]:
    """From demo/mtp, and back to it afterwards. Returns the seconds, and whether it woke."""
    flags = [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
    command = [CLUB, "switch", "vllm/bounded-thinking", "--json", *flags]
    began = time.perf_counter()
    ran = subprocess.run(command, env=rig.env, cwd=rig.folder, capture_output=True, text=True)
    seconds = time.perf_counter() - began
    if ran.returncode:
        raise RuntimeError(f"club ended with {ran.returncode}: {ran.stdout} {ran.stderr}")
    rig.club("switch", "demo/mtp")
    return seconds, json.loads(ran.stdout)["woke"]


@contextmanager
def _image_with_bytecode(rig: Bench, settings: dict[str, object]) -> Iterator[str]:
    """The makers' image comes with its Python compiled. Ours gets that, and warm caches, from a first boot."""
    seconds, _ = _timed_return(rig, settings)
    print(f"The first boot, on an image without bytecode and with empty caches: {seconds:.1f} s", flush=True)
    [booted] = [stack for stack in find_stacks(rig.daemon, rig.home).values() if stack.engine.name == "vllm"]
    image = f"club-test-vllm-compiled:{rig.home.label}"
    rig.daemon.api.commit(booted.container.id, *image.split(":"))
    try:
        yield image
    finally:
        rig.club("down", "--now")
        rig.daemon.remove_image(image)
        for volume in rig.daemon.volumes(f"club-{rig.home.label}-"):
            rig.daemon.remove_volume(volume)


def main() -> None:
    times: dict[str, list[float]] = defaultdict(list)
    with bench() as rig, _image_with_bytecode(rig, on_cpu(rig.daemon)) as image:
        settings = on_cpu(rig.daemon) | {"image": image}
        for name in (name for name in _WAYS if name != _COLD):
            seconds, _ = _timed_return(rig, settings | _WAYS[name])
            print(f'The boot that prepares "{name}": {seconds:.1f} s', flush=True)
        for name in [*_WAYS] * ROUNDS:
            seconds, woke = _timed_return(rig, settings | _WAYS[name])
            if woke != (name == _WAKE):
                raise RuntimeError(f'In "{name}", woke was {woke}')
            print(f"{name}: {seconds:.1f} s", flush=True)
            times[name].append(seconds)
    report("A return to vLLM", times, _COLD)


if __name__ == "__main__":
    main()
