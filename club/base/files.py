"""Reading text as editors really save it, and writing it so that a crash loses nothing."""

import codecs
import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from club.errors import BadInput

MAX_CONFIG_BYTES = 256 * 1024
_COMMENT = re.compile(rb"""^([^#"'\r\n]*)(?<![^ \t\n])(#[^\r\n]*)""", re.MULTILINE)


def read_text(path: Path, limit: int = MAX_CONFIG_BYTES) -> str:
    """UTF-8 or UTF-16, with or without a byte-order mark, with any line ending."""
    try:
        with path.open("rb") as file:
            raw = file.read(limit + 1)
    except OSError as error:
        raise BadInput("unreadable_file", f"Cannot read {path}: {error.strerror}.", "Check the path.") from None
    if len(raw) > limit:
        raise BadInput("file_too_large", f"{path} is over the limit of {limit:,} bytes.", "Is it the right file?")
    try:
        encoding = encoding_of(raw)
        raw = _COMMENT.sub(_mended, raw) if encoding.startswith("utf-8") and not raw.isascii() else raw
        text = raw.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadInput("bad_encoding", f"{path}, line {line}: not UTF-8 or UTF-16.", "Save it as UTF-8.") from None
    if "\0" in text:
        raise BadInput("bad_encoding", f"{path} is not a text file.", "Save it as UTF-8.")
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _mended(line: re.Match[bytes]) -> bytes:
    """An accent from an older code page does no harm in a comment. In a value, it would have to be guessed."""
    return line[1] + line[2].decode(errors="replace").encode()


def encoding_of(raw: bytes) -> str:
    if raw.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if b"\0" in raw[:2]:  # UTF-16 without a mark: these files all start with an ASCII character
        return "utf-16-be" if raw[0] == 0 else "utf-16-le"
    return "utf-8-sig" if raw.startswith(codecs.BOM_UTF8) else "utf-8"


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
    if path.exists() and not path.is_file():  # such as /dev/stdout, which must not be replaced
        path.write_text(text, encoding="utf-8")
        return
    with replacing(path.resolve()) as scratch:
        scratch.write_text(text, encoding="utf-8")


def ensure_replaceable(path: Path, mark: str) -> None:
    """A report may replace an earlier one, which has `mark` near its start, and nothing else."""
    if path.is_file():
        with path.open("rb") as file:
            if (start := file.read(1000)) and mark.encode() not in start:
                raise BadInput("would_overwrite", f"{path} exists, and is no earlier report.", "Give another name.")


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
