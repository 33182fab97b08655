"""How a switch and the gateway keep out of each other's way: two flocks, which the kernel frees if either dies.

A switch takes `barrier`, then waits for `passing` to be free. A request takes `passing`, then looks at `barrier`.
Each announces itself before it looks, so no request slips in unseen, and steady traffic cannot starve a switch.
The barrier's file names the stacks that the switch leaves alone, whose requests need not wait.
"""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import msgspec

from club.paths import Home
from club.switching.lock import take
from club.waiting import wait_until

_GLANCE_S = 2
_MAX_NOTE_BYTES = 64 * 1024


class Spared(msgspec.Struct, frozen=True):
    keys: tuple[str, ...] = ()
    is_all: bool = False  # the switch stops nothing


def _opened(home: Home, name: str) -> int:
    home.state.mkdir(parents=True, exist_ok=True)
    return os.open(home.state / f"{name}.lock", os.O_RDWR | os.O_CREAT, 0o600)


@contextmanager
def held_back(home: Home, spared: Spared | None = None) -> Iterator[None]:
    """While this lasts, the gateway makes new requests wait. On a full disk, the switch goes on without it."""
    barrier = None
    with suppress(OSError):
        barrier = _opened(home, "barrier")
        os.ftruncate(barrier, 0)  # before the lock is taken, so that an earlier switch's note is never read
        os.write(barrier, msgspec.json.encode(spared) if spared and spared.keys else b"")
    try:
        if barrier is not None:
            wait_until(lambda: take(barrier, fcntl.LOCK_EX), _GLANCE_S)
            with suppress(OSError):
                os.utime(barrier, ns=(time.time_ns(),) * 2)  # tells the gateway to look at the stacks again
        yield
    finally:
        if barrier is not None:
            os.close(barrier)


def is_passing(home: Home) -> bool:
    """Whether a gateway has a request in flight, which the engine may not have seen yet."""
    with suppress(OSError), (home.state / "passing.lock").open("rb") as file:
        return not take(file.fileno(), fcntl.LOCK_EX)
    return False


class Passage:
    """The gateway's side."""

    def __init__(self, home: Home) -> None:
        self._barrier, self._passing = _opened(home, "barrier"), _opened(home, "passing")
        self._inside = 0

    @property
    def era(self) -> int:
        """Changes with every switch."""
        return os.fstat(self._barrier).st_mtime_ns

    @property
    def spared(self) -> Spared:
        """It holds only while `enter` says no."""
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(os.pread(self._barrier, _MAX_NOTE_BYTES, 0), type=Spared)
        return Spared()

    def enter(self) -> bool:
        """False while a switch is under way. After True, call `leave`."""
        if not self._inside and not take(self._passing, fcntl.LOCK_SH):
            return False
        self._inside += 1
        if take(self._barrier, fcntl.LOCK_SH):
            fcntl.flock(self._barrier, fcntl.LOCK_UN)
            return True
        self.leave()
        return False

    def leave(self) -> None:
        self._inside -= 1
        if not self._inside:
            fcntl.flock(self._passing, fcntl.LOCK_UN)
