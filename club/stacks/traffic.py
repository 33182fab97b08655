"""How a switch and the gateway keep out of each other's way: file locks, which the kernel frees if either dies.

A switch takes `barrier`, then waits until its stacks' bytes of `passing` are free. A request takes its stack's byte,
then looks at `barrier`. Each announces itself before it looks, so no request slips in unseen, and steady traffic cannot
starve a switch. The barrier's file names the stacks that the switch leaves alone, whose requests need not wait.
"""

import fcntl
import os
import time
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import msgspec

from club.base.files import make_private_folder, try_lock
from club.base.paths import Home
from club.base.waiting import wait_until

_GLANCE_S = 2
_NOTE_FLOW_EVERY_S = 0.5
_MAX_NOTE_BYTES = 64 * 1024


class SwitchScope(msgspec.Struct, frozen=True):
    spared_stacks: tuple[str, ...] = ()  # their keys
    stops_nothing: bool = False
    incoming_names: tuple[str, ...] = ()  # the model names of what it starts


def _opened(home: Home, name: str) -> int:
    make_private_folder(home.state)
    return os.open(home.state / f"{name}.lock", os.O_RDWR | os.O_CREAT, 0o600)


@contextmanager
def pause_traffic(home: Home, scope: SwitchScope | None = None) -> Iterator[None]:
    """While this lasts, the gateway makes new requests wait. On a full disk, the switch goes on without it."""
    barrier = None
    with suppress(OSError):
        barrier = _opened(home, "barrier")
        os.ftruncate(barrier, 0)  # before the lock is taken, so that an earlier switch's note is never read
        os.write(barrier, msgspec.json.encode(scope) if scope and scope.spared_stacks else b"")
    try:
        if barrier is not None:
            wait_until(lambda: try_lock(barrier, fcntl.LOCK_EX), _GLANCE_S)
            with suppress(OSError):
                os.utime(barrier, ns=(time.time_ns(),) * 2)  # tells the gateway to look at the stacks again
        yield
    finally:
        if barrier is not None:
            os.close(barrier)


def _take_byte(file: int, key: str, how: int) -> bool:
    try:
        fcntl.lockf(file, how, 1, zlib.crc32(key.encode()))
    except (BlockingIOError, PermissionError):
        return False
    return True


def has_gateway_requests(home: Home, keys: Iterable[str]) -> bool:
    """Whether a gateway has a request in flight for one of these stacks, which its engine may not have seen yet."""
    with suppress(OSError), (home.state / "passing.lock").open("r+b") as file:
        return not all(_take_byte(file.fileno(), key, fcntl.LOCK_EX | fcntl.LOCK_NB) for key in keys)
    return False


def last_flow(home: Home, key: str) -> int | None:
    """Changes while a gateway is passing on a reply of this stack, which its engine may have finished already."""
    with suppress(OSError):
        return (home.state / "stacks" / key).stat().st_mtime_ns
    return None


class TrafficLock:
    """The gateway's side."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._barrier_path = str(home.state / "barrier.lock")
        self._inside: Counter[str] = Counter()
        self._flow_noted_at: dict[str, float] = {}
        self._open()

    def _open(self) -> None:
        self._barrier = _opened(self._home, "barrier")
        self._passing = _opened(self._home, "passing")
        self._inode = os.fstat(self._barrier).st_ino
        for key in self._inside:
            _take_byte(self._passing, key, fcntl.LOCK_SH | fcntl.LOCK_NB)

    @property
    def generation(self) -> int:
        """Changes as each switch begins."""
        with suppress(FileNotFoundError):
            if (found := os.stat(self._barrier_path)).st_ino == self._inode:  # noqa: PTH116 - once for each request
                return found.st_mtime_ns
        old = (self._barrier, self._passing)  # the state folder was deleted
        self._open()
        for descriptor in old:
            os.close(descriptor)
        return os.fstat(self._barrier).st_mtime_ns

    @property
    def scope(self) -> SwitchScope | None:
        """None unless a switch is under way."""
        if try_lock(self._barrier, fcntl.LOCK_SH):
            fcntl.flock(self._barrier, fcntl.LOCK_UN)
            return None
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(os.pread(self._barrier, _MAX_NOTE_BYTES, 0), type=SwitchScope)
        return SwitchScope()

    def enter(self, key: str, generation: int, scope: SwitchScope | None) -> bool:
        """False if a switch has begun or ended since those two were read. After True, call `leave`."""
        if not self._inside[key] and not _take_byte(self._passing, key, fcntl.LOCK_SH | fcntl.LOCK_NB):
            return False
        self._inside[key] += 1
        if self.is_still(generation, scope):
            return True
        self.leave(key)
        return False

    def is_still(self, generation: int, scope: SwitchScope | None) -> bool:
        return self.scope == scope and self.generation == generation

    def note_flow(self, key: str) -> None:
        """Call it whenever a piece of this stack's reply has gone to a client."""
        now = time.monotonic()
        if now - self._flow_noted_at.get(key, float("-inf")) > _NOTE_FLOW_EVERY_S:
            self._flow_noted_at[key] = now
            with suppress(OSError):
                os.utime(self._home.state / "stacks" / key)

    def leave(self, key: str) -> None:
        self._inside[key] -= 1
        if not self._inside[key]:
            del self._inside[key]
            _take_byte(self._passing, key, fcntl.LOCK_UN)
