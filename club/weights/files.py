"""The files that make up a set of weights."""

import json
import re
from contextlib import suppress
from pathlib import Path

INDEX = "model.safetensors.index.json"
_SPLIT_GGUF = re.compile(r"(.+)-\d{5}-of-(\d{5})\.gguf")


def weight_files(path: Path) -> list[Path]:
    """A checkpoint's shards, or every part of a GGUF, whether they are there or not."""
    if path.is_dir():
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            return sorted(path / name for name in set(json.loads((path / INDEX).read_bytes())["weight_map"].values()))
        return sorted(path.glob("*.safetensors")) or sorted(path.glob("*.bin")) or [path / "model.safetensors"]
    if split := _SPLIT_GGUF.fullmatch(path.name):
        return [path.with_name(f"{split[1]}-{part:05d}-of-{split[2]}.gguf") for part in range(1, int(split[2]) + 1)]
    return [path]


def size_on_disk(path: Path) -> int:
    size = 0
    for file in weight_files(path):
        with suppress(OSError):
            size += file.stat().st_size
    return size
