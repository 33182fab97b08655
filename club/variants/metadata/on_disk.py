"""Describes weights that are on this machine."""

from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path

from club.variants.metadata.description import Description
from club.variants.metadata.from_config import MAX_FILE_BYTES, describe_checkpoint
from club.variants.metadata.from_gguf import describe_gguf
from club.weights import gguf
from club.weights.files import weight_files


def describe(path: Path) -> Description | None:
    """None if they are missing or cannot be read."""
    with suppress(OSError, ValueError, gguf.CutOff):
        if path.is_dir():
            return describe_checkpoint(partial(_read, path), folder_name(path))
        first = weight_files(path)[0]
        if first.is_file():
            return _describe_file(first, first.stat().st_size, first.stat().st_mtime_ns)
    return None


def task_of(path: Path) -> str | None:
    """Of a GGUF file or a model folder. None if it cannot be read, or is no model that club can serve."""
    found = describe(path)
    return found.task if found else None


def folder_name(path: Path) -> str:
    """In Hugging Face's cache, a model's own folder is named for a commit."""
    return path.parents[1].name.rpartition("--")[2] if path.parent.name == "snapshots" else path.name


@lru_cache(64)
def _describe_file(path: Path, _size: int, _changed_at: int) -> Description:
    return describe_gguf(gguf.read_header(path))


def _read(folder: Path, name: str) -> bytes | None:
    path = folder / name
    return path.read_bytes() if path.is_file() and path.stat().st_size <= MAX_FILE_BYTES else None
