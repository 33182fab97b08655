"""The files that make up a set of weights."""

import json
import os
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path, PurePath
from typing import TypeVar

AnyPath = TypeVar("AnyPath", bound=PurePath)

INDEX = "model.safetensors.index.json"
CONSOLIDATED_INDEX = "consolidated.safetensors.index.json"
MODULE_FOLDER = re.compile(r"[0-9]{1,3}_[A-Z][A-Za-z]{1,40}")  # of sentence-transformers, as in 1_Pooling
_SPLIT_GGUF = re.compile(r"(.+)-\d{5}-of-(\d{5})\.gguf")


def weight_files(path: Path) -> list[Path]:
    """A checkpoint's shards, or every part of a GGUF, whether they are there or not."""
    if not path.is_dir():
        return gguf_parts(path)
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        return sorted(path / name for name in set(json.loads(index_of(path).read_bytes())["weight_map"].values()))
    shards = _consolidated_in(path) or sorted(path.glob("*.safetensors"))
    return shards or sorted(path.glob("*.bin")) or [path / "model.safetensors"]


def index_of(folder: Path) -> Path:
    """The list of shards that vLLM would read, whether it is there or not."""
    return folder / (CONSOLIDATED_INDEX if _consolidated_in(folder) else INDEX)


def _consolidated_in(folder: Path) -> list[Path]:
    return sorted(folder.glob("consolidated*.safetensors"))


def is_consolidated(name: str) -> bool:
    """Whether a shard is in Mistral's own format. If a folder holds any such, vLLM loads those and no others."""
    return name.startswith("consolidated") and name.endswith(".safetensors")


def spare_copy(names: Collection[str], *, prefer_consolidated: bool = True) -> set[str]:
    """Mistral's repositories hold the weights in two formats. These are the files of the one that is not needed."""
    consolidated = {name for name in names if is_consolidated(name)}
    usual = {name for name in names if name.endswith(".safetensors")} - consolidated
    if not (consolidated and usual):
        return set()
    if prefer_consolidated and "params.json" in names:  # without it, vLLM cannot make sense of Mistral's format
        return usual | {INDEX}
    return consolidated | {CONSOLIDATED_INDEX}


def gguf_parts(path: AnyPath) -> list[AnyPath]:
    """By the name alone. Anything but a split GGUF is its own only part."""
    if split := _SPLIT_GGUF.fullmatch(path.name):
        return [path.with_name(f"{split[1]}-{part:05d}-of-{split[2]}.gguf") for part in range(1, int(split[2]) + 1)]
    return [path]


def entry_of(path: Path) -> Path:
    """What deleting `path` deletes: links are resolved in its folder, and not in its own name."""
    return Path(os.path.realpath(path.parent), path.name)


def size_on_disk(path: Path) -> int:
    size = 0
    for file in weight_files(path):
        with suppress(OSError):
            size += file.stat().st_size
    return size
