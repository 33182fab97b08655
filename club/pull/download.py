"""Downloads one file. It gets its name only once it is whole, so a cut-off download never looks like weights."""

import errno
import fcntl
import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from club.base.progress import Progress, amount, duration
from club.errors import ClubError
from club.pull.hub import Hub, RemoteFile
from club.pull.retry import Dropped, retrying

_PIECE = 1 << 18


def partial(path: Path) -> Path:
    return path.with_name(f"{path.name}.part")


def matches(path: Path, remote: RemoteFile, progress: Progress) -> bool | None:
    """Reads the whole file. None if there is no checksum to compare with."""
    size = path.stat().st_size
    expected = remote.sha256 or remote.git_sha1
    if remote.size not in (None, size):
        return False
    if expected is None:
        return None
    digest = hashlib.sha256() if remote.sha256 else hashlib.sha1(b"blob %d\0" % size, usedforsecurity=False)
    with path.open("rb") as file:
        while piece := file.read(_PIECE):
            digest.update(piece)
            share = file.tell() / size
            progress.working(f"Checking {remote.name}", f"{share:.0%}", share)
    return digest.hexdigest() == expected


def download(hub: Hub, remote: RemoteFile, path: Path, progress: Progress, *, rename: bool = True) -> bool:
    """Returns whether a checksum proved it. Without `rename`, the whole file is left at `partial(path)`."""
    with _claimed(partial(path)) as file:
        for was_resumed in (file.tell() > 0, False):
            retrying(lambda: _fetch(hub, remote, file, progress), hub.patience_s, progress, file.tell)
            verified = matches(partial(path), remote, progress)
            if verified is not False:
                os.fsync(file.fileno())
                if rename:
                    partial(path).replace(path)
                return bool(verified)
            if not was_resumed:
                break
            progress.warn(f"The earlier part of {remote.name} was of another file, so it starts again.")
            _restart(file)
        partial(path).unlink()
    raise ClubError(
        "bad_checksum", f"{remote.name} arrived with the wrong size or checksum.", "Try again, or another HF_ENDPOINT."
    )


@contextmanager
def _claimed(part: Path) -> Iterator[BinaryIO]:
    part.parent.mkdir(parents=True, exist_ok=True)
    try:
        with part.open("ab", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            try:
                yield file
            finally:
                if not os.fstat(file.fileno()).st_size:
                    part.unlink(missing_ok=True)
    except BlockingIOError:
        raise ClubError("locked", f"Another club is downloading {part}.", "Let it finish.") from None
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise ClubError(
            "disk_full", f"The disk of {part.parent} is full.", "Free some space and try again: it resumes."
        ) from None


def _restart(file: BinaryIO) -> None:
    file.truncate(0)
    file.seek(0)


def _fetch(hub: Hub, remote: RemoteFile, file: BinaryIO, progress: Progress) -> None:
    if remote.size is not None and file.tell() >= remote.size:
        return
    with hub.open(remote.url, file.tell()) as response:
        if response.status_code == 416:  # there is nothing past what we have
            return
        if response.status_code != 206:
            _restart(file)
        began = time.monotonic()
        start = file.tell()
        length = response.headers.get("Content-Length", "")
        total = remote.size or (start + int(length) if length.isdigit() else None)
        for piece in response.iter_content(_PIECE):
            while piece:
                piece = piece[file.write(piece) :]
            rate = (file.tell() - start) / max(time.monotonic() - began, 1e-3)
            left = (
                f" of {amount(total)}, {amount(rate)}/s, {duration(max(0, total - file.tell()) / rate)} left"
                if total
                else ""
            )
            doing = f"{'Resuming' if start else 'Downloading'} {remote.name}"
            progress.working(doing, amount(file.tell()) + left, min(1, file.tell() / total) if total else None)
            if total and file.tell() > total:
                return
    if total and file.tell() < total:
        raise Dropped("download_failed", f"{remote.name} ended early.", "Try again: it resumes.")
