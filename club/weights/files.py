"""The files that make up a set of weights."""

import re
from contextlib import suppress
from pathlib import Path

_SPLIT_GGUF = re.compile(r"(.+)-\d{5}-of-(\d{5})\.gguf")


def weight_files(path: Path) -> list[Path]:
    """A folder's safetensors, or every part of a GGUF, whether it is there or not."""
    if path.is_dir():
        return sorted(path.glob("*.safetensors"))
    if split := _SPLIT_GGUF.fullmatch(path.name):
        return [path.with_name(f"{split[1]}-{part:05d}-of-{split[2]}.gguf") for part in range(1, int(split[2]) + 1)]
    return [path]


def size_on_disk(path: Path) -> int:
    size = 0
    for file in weight_files(path):
        with suppress(OSError):
            size += file.stat().st_size
    return size
