"""Reading text as editors really save it, and writing it so that a crash loses nothing."""

import fcntl
import os
import stat
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from club.errors import BadInput

MAX_CONFIG_BYTES = 256 * 1024
_EMPTY_FILES = {b"": "utf-8", BOM_UTF8: "utf-8", BOM_UTF16_LE: "utf-16-le", BOM_UTF16_BE: "utf-16-be"}


class Decoded(NamedTuple):
    text: str
    encoding: str
    byte_order_mark: bytes  # it is not part of `text`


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
    if raw in _EMPTY_FILES:  # the library takes an empty text for a failure
        return Decoded("", _EMPTY_FILES[raw], raw)

    from json import detect_encoding

    from bs4.dammit import UnicodeDammit

    read = UnicodeDammit(raw, user_encodings=[detect_encoding(raw), "windows-1252", "latin-1"])
    if not (read.unicode_markup and read.original_encoding) or "\0" in read.unicode_markup:
        raise BadInput("bad_encoding", f"{path} is not a text file.", "Save it as UTF-8.")
    return Decoded(read.unicode_markup, read.original_encoding, raw.removesuffix(read.markup))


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
