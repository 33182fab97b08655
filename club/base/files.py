"""Reading text as editors really save it, and writing it so that a crash loses nothing."""

import fcntl
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from club.errors import BadInput

MAX_CONFIG_BYTES = 256 * 1024
_RANKS = {"utf_8": 0, "utf_32": 1, "utf_16": 2, "cp1252": 3, "latin_1": 4, "utf_16_le": 5, "utf_16_be": 5}


class Decoded(NamedTuple):
    text: str  # without a byte-order mark
    encoding: str


def read_text(path: Path, limit: int = MAX_CONFIG_BYTES) -> str:
    """In any common encoding, and with any line ending."""
    try:
        with path.open("rb") as file:
            raw = file.read(limit + 1)
    except OSError as error:
        raise BadInput("unreadable_file", f"Cannot read {path}: {error.strerror}.", "Check the path.") from None
    if len(raw) > limit:
        raise BadInput("file_too_large", f"{path} is over the limit of {limit:,} bytes.", "Is it the right file?")
    return decode(raw, path).text.replace("\r\n", "\n").replace("\r", "\n")


def decode(raw: bytes, path: Path) -> Decoded:
    from charset_normalizer import from_bytes

    # The library's own ranking suits prose. It takes some short UTF-8 files, and grammars, for another encoding.
    readings = from_bytes(raw, threshold=100, cp_isolation=list(_RANKS), preemptive_behaviour=False)
    texts = (reading for reading in readings if "\0" not in str(reading))
    match = min(texts, key=lambda text: (_RANKS[text.encoding], not str(text)[:1].isascii()), default=None)
    if match is None:
        raise BadInput("bad_encoding", f"{path} is not a text file.", "Save it as UTF-8.")
    return Decoded(str(match), "utf_8_sig" if match.bom and match.encoding == "utf_8" else match.encoding)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path that takes the place of `path` once it is complete and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        yield scratch
        sync(scratch)
        scratch.replace(path)
        sync(path.parent)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """A file that exists keeps its permissions."""
    if path.exists() and not path.is_file():  # such as /dev/stdout, which must not be replaced
        path.write_text(text, encoding="utf-8")
        return
    with replacing(path.resolve()) as scratch:
        scratch.write_text(text, encoding="utf-8")
        if path.exists():
            scratch.chmod(stat.S_IMODE(path.stat().st_mode))


def write_private(path: Path, text: str) -> None:
    """Only this user may read it, and any folder that is made for it."""
    make_private_folder(path.parent)
    with replacing(path.resolve()) as scratch:
        scratch.touch(0o600)
        scratch.write_text(text, encoding="utf-8")


def open_private(path: str, flags: int) -> int:
    """An `opener` for `open`."""
    return os.open(path, flags, 0o600)


def make_private_folder(path: Path) -> None:
    for folder in reversed([path, *path.parents]):
        if not folder.is_dir():
            folder.mkdir(0o700, exist_ok=True)


def make_private(path: Path) -> None:
    """Where that can be done: the file may be gone, another user's, or on a disk without permissions."""
    with suppress(OSError):
        path.chmod(stat.S_IMODE(path.stat().st_mode) & ~0o077)


def ensure_replaceable(path: Path, mark: str) -> None:
    """A report may replace an earlier one, which has `mark` near its start, and nothing else."""
    if path.is_file():
        with path.open("rb") as file:
            if (start := file.read(1000)) and mark.encode() not in start:
                raise BadInput("would_overwrite", f"{path} exists, and is not an earlier report.", "Give another name.")


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def try_lock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
