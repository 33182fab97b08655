"""A throwaway home with the demo engine, and the means to watch it from outside."""

import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any

import psutil

from club.base.paths import Home
from club.base.waiting import wait_until
from club.rig.docker import DockerRuntime
from club.rig.host import free_port
from club.stacks.spec import HOME_LABEL

PROBE_EVERY_S = 0.005
CLUB = str(Path(sys.executable).with_name("club"))


class Bench:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.port = free_port()
        self.daemon = DockerRuntime()
        self.env = {**os.environ, "CLUB_HOME": str(folder), "CLUB_PORT": str(self.port)}
        self.env.pop("PYTHONDONTWRITEBYTECODE", None)
        self.home = Home.locate(self.env)
        self._events: list[dict[str, Any]] = []
        self.stream = self.daemon.api.events(decode=True, filters={"label": f"{HOME_LABEL}={self.home.label}"})
        threading.Thread(target=self._events.extend, args=(self.stream,), daemon=True).start()

    def start(self, *arguments: str) -> "subprocess.Popen[bytes]":
        pipes: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        return subprocess.Popen([CLUB, *arguments], env=self.env, cwd=self.folder, **pipes)

    def club(self, *arguments: str, code: int = 0) -> None:
        finish(self.start(*arguments), code)

    def event_at(self, action: str, after: float) -> float:
        """When Docker first reported this of one of our containers."""

        def found() -> list[float]:
            return [
                at for event in self._events if event["Action"] == action and (at := event["timeNano"] / 1e9) > after
            ]

        deadline = time.time() + 120
        while not found():
            if time.time() > deadline:
                raise TimeoutError(f"Docker reported no {action}")
            time.sleep(0.002)
        return found()[0]

    def is_healthy(self) -> bool:
        """A bare socket, so that probing costs the two cores next to nothing."""
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port), timeout=3) as connection:
            connection.sendall(b"GET /health HTTP/1.0\r\n\r\n")
            return connection.recv(12).endswith(b" 200")
        return False

    def quiet_gap(self, swap: Callable[[], None]) -> float:
        """From the stop signal to the first 200, with no probe until the new container has started."""
        began = time.time()
        worker = threading.Thread(target=swap)
        worker.start()
        self.event_at("start", self.event_at("kill", began))
        while not self.is_healthy():
            time.sleep(PROBE_EVERY_S)
        gap = time.time() - self.event_at("kill", began)
        worker.join()
        return gap

    def polled_gap(self, swap: Callable[[], None]) -> float:
        """The longest time between two 200s, for a client that never stops asking."""
        answered = [time.time()]
        worker = threading.Thread(target=swap)
        worker.start()
        while True:
            is_over = not worker.is_alive()
            if self.is_healthy():
                answered.append(time.time())
                if is_over:
                    return max(later - earlier for earlier, later in pairwise(answered))
            time.sleep(PROBE_EVERY_S)


def finish(process: "subprocess.Popen[bytes]", code: int = 0) -> None:
    said = process.communicate()[1]
    if process.returncode != code:
        raise RuntimeError(f"club ended with {process.returncode}: {said.decode()}")


@contextmanager
def bench() -> Iterator[Bench]:
    """With demo/mtp serving."""
    with tempfile.TemporaryDirectory(prefix="club-benchmark-") as folder:
        made = Bench(Path(folder))
        try:
            made.club("switch", "demo/mtp")
            yield made
        finally:
            made.club("down", "--now")
            made.stream.close()


def peak_mb(process: "subprocess.Popen[Any]") -> float:
    """Of the process itself, watched until it ends."""
    peak = 0.0

    def has_ended() -> bool:
        nonlocal peak
        with suppress(OSError, IndexError):
            peak = int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
        return process.poll() is not None

    wait_until(has_ended, 600)
    return peak


def report(title: str, samples: Mapping[str, Sequence[float]], against: str) -> None:
    print(f"\n{title} (seconds; {len(samples[against])} interleaved rounds on {psutil.cpu_count()} cores)")
    for name, times in samples.items():
        ratio = median(times) / median(samples[against])
        print(f"  {name:<46}median {median(times):.3f}  range {min(times):.3f} to {max(times):.3f}  {ratio:.2f}x")
