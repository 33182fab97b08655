"""What is wrong with one file, told from its first bytes and its size."""

import json
from collections.abc import Iterable
from pathlib import Path

from club.errors import Problem
from club.weights import gguf

CUT_OFF = "is cut off"
_MAX_JSON_BYTES = 32 << 20
_MISSING = {"weights": "The weights are", "projector": "The projector is", "chat_template": "The chat template is"}


def defect(path: Path, is_gguf: bool) -> str | None:
    """The end of a sentence that starts with the file's name."""
    with path.open("rb") as file:
        start = file.read(256)
    if impostor := _impostor(start):
        return impostor
    try:
        if is_gguf:
            return (
                _short(path, gguf.read_header(path).least_bytes)
                if start.startswith(gguf.MAGIC)
                else "is not a GGUF file"
            )
        if path.suffix == ".safetensors":
            return _short(path, _safetensors_bytes(path))
        if path.suffix == ".json" and path.stat().st_size < 1 << 20:  # a tokenizer would cost 100 MB to parse
            json.loads(path.read_bytes())
    except gguf.CutOff:
        return f"{CUT_OFF} inside its header"
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        return "is corrupt"
    return None


def _impostor(start: bytes) -> str | None:
    if not start:
        return "is empty"
    if start.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the file itself"
    if start.lstrip().lower().startswith((b"<!doctype", b"<html", b"<?xml")):
        return "is a web page that was saved in its place"
    return None


def _short(path: Path, least_bytes: int) -> str | None:
    size = path.stat().st_size
    return f"{CUT_OFF} at {size:,} of {least_bytes:,} bytes" if size < least_bytes else None


def _safetensors_bytes(path: Path) -> int:
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        if length > _MAX_JSON_BYTES:
            raise ValueError("an impossible header")
        raw = file.read(length)
    if len(raw) < length:
        raise gguf.CutOff
    ends = [tensor["data_offsets"][1] for name, tensor in json.loads(raw).items() if name != "__metadata__"]
    return 8 + length + int(max(ends, default=0))


def first_problem(parts: Iterable[Path], key: str, is_gguf: bool) -> Problem | None:
    """`key` is the setting that names the files. The caller adds the hint."""
    for part in parts:
        if not part.is_file():
            why = f"{part} is a broken link" if part.is_symlink() else f"there is no file {part}"
            return Problem("no_weights", f"{_MISSING.get(key, 'Part of the model is')} missing: {why}.", "")
        if fault := defect(part, is_gguf):
            return Problem("broken_weights", f"{part} {fault}.", "")
    return None
