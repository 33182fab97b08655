"""Versioned JSON in the state folder."""

from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from club.base.files import write_private
from club.errors import Refused

FORMAT = 1
T = TypeVar("T")


class _Header(msgspec.Struct):
    format: int


def decode(raw: bytes, kind: type[T], path: Path) -> T | None:
    """None if it is cut off or corrupt. A newer format is not corrupt, and is left alone."""
    with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        if msgspec.json.decode(raw, type=_Header).format > FORMAT:
            raise Refused("newer_state", f"{path} was written by a newer club.", "Upgrade club.")
        return msgspec.json.decode(raw, type=kind)
    return None


def read(path: Path) -> bytes:
    """Empty if it is missing or cannot be read, which counts as corrupt."""
    with suppress(OSError):
        return path.read_bytes()
    return b""


def load_if_possible(path: Path, kind: type[T]) -> T | None:
    """For a file that club can do without: a newer format counts as none."""
    with suppress(Refused):
        return decode(read(path), kind, path)
    return None


def as_text(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value)).decode() + "\n"


def save(path: Path, value: object) -> None:
    write_private(path, as_text(value))
