"""One change to the rig at a time. The kernel frees an flock when its holder dies, so it cannot go stale."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from club.base.files import make_private_folder, try_lock
from club.base.paths import Home
from club.base.progress import Progress
from club.base.waiting import wait_until
from club.errors import Refused

_GLANCE_S = 0.2  # outlasts another command's look at the lock
_ORPHAN_S = 30  # Compose inherits the lock, and finishes its step after club is killed
_QUEUE_S = 24 * 3600


@contextmanager
def locked(home: Home, purpose: str, progress: Progress, queue: bool = False) -> Iterator[int]:
    """Yields the lock's file descriptor."""
    path = home.state / "lock"
    try:
        make_private_folder(home.state)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        hint = "Free some space or correct the permissions, or set CLUB_HOME."
        raise Refused("state_unwritable", f"Cannot write to {home.state}: {error.strerror}.", hint) from None
    try:
        _acquire(descriptor, path, progress, queue)
        with suppress(OSError):  # on a full disk the lock still works, only without a name on it
            os.ftruncate(descriptor, 0)
            os.write(
                descriptor, f"{os.getpid()}\n`{purpose}` (pid {os.getpid()}, since {time.strftime('%X')})".encode()
            )
        yield descriptor
    finally:
        os.close(descriptor)


def holder(home: Home) -> str | None:
    """Who holds the lock, if anybody does."""
    with suppress(OSError), (home.state / "lock").open("rb") as file:
        if not try_lock(file.fileno(), fcntl.LOCK_SH):
            return _signature(home.state / "lock")[1]
    return None


def _acquire(descriptor: int, path: Path, progress: Progress, queue: bool) -> None:
    def taken() -> bool:
        return try_lock(descriptor, fcntl.LOCK_EX)

    if wait_until(taken, _GLANCE_S):
        return
    pid, who = _signature(path)
    if queue or (pid and not Path("/proc", pid).exists()):
        progress.working(f"Waiting for {who}")
        if wait_until(taken, _QUEUE_S if queue else _ORPHAN_S):
            return
    raise Refused("locked", f"{who} is changing the rig.", "Let it finish, or add --queue to wait for it.")


def _signature(path: Path) -> tuple[str, str]:
    pid, _, who = path.read_text(errors="replace").partition("\n")
    return pid if pid.isdigit() else "", who or "Another club command"
