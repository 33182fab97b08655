"""The sets of weights that a repository or a folder holds."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

from club.errors import BadInput, shorten, suggest
from club.settings.values import Raw
from club.variants.metadata.description import Description
from club.variants.overrides import Override
from club.variants.schema import Weights

_PART = re.compile(r"-(\d{5})-of-\d{5}(?=\.gguf$)")
_QUANT = re.compile(r"(?<![A-Za-z0-9])((?:UD-)?(?:I?Q|TQ)\d\w*|BF16|FP?16|FP?32|MXFP4\w*|NVFP4)(?![A-Za-z0-9])", re.I)
_NOT_A_MODEL = re.compile(r"mmproj|imatrix|^mtp-", re.IGNORECASE)


@dataclass(frozen=True)
class GgufFile:
    path: str  # of its first part
    quant: str
    size_bytes: int  # of all its parts

    @property
    def stem(self) -> str:
        return _PART.sub("", PurePosixPath(self.path).name).removesuffix(".gguf")


@dataclass(frozen=True)
class Candidate:
    """One set of weights that a variant could be written for."""

    name: str
    quant: str | None
    engine: str
    weights: Weights
    projector: Weights | None
    describe: Callable[[], Description]  # may ask the hub
    settings: Mapping[str, Any] = field(default_factory=dict)  # carried over from the tool that it comes from


def is_valid_setting(key: str, raw: Raw) -> bool:
    try:
        Override(key, raw, "").value()
    except BadInput:
        return False
    return True


def gguf_files(sizes: Mapping[str, int]) -> list[GgufFile]:
    """From the size of each file by its path. The smallest comes first."""
    parts: dict[str, list[str]] = {}
    for path in sorted(sizes):
        if path.endswith(".gguf") and not _NOT_A_MODEL.search(PurePosixPath(path).name):
            parts.setdefault(_PART.sub("", path), []).append(path)
    found = [GgufFile(paths[0], _quant(whole), sum(map(sizes.__getitem__, paths))) for whole, paths in parts.items()]
    return sorted(found, key=lambda file: file.size_bytes)


def _quant(path: str) -> str:
    found = _QUANT.findall(path)
    return found[-1].upper() if found else PurePosixPath(path).stem


def with_quant(files: list[GgufFile], wanted: str, where: str) -> GgufFile:
    def spellings(file: GgufFile) -> set[str]:
        return {text.lower() for text in (file.quant, file.path, PurePosixPath(file.path).name, file.stem)}

    for name in (wanted.lower(), f"ud-{wanted.lower()}"):
        matching = [file for file in files if name in spellings(file)]
        if len(matching) == 1:
            return matching[0]
        if matching:
            hint = f"Name the file after the colon: {', '.join(file.path for file in matching[:5])}."
            raise BadInput("unknown_quant", f"{where} has several files in {shorten(wanted)}.", hint)
    choices = ", ".join(file.quant for file in files[:40])
    hint = f"It has: {choices}." if files else "It has no GGUF file, so leave out the colon and what follows."
    near = suggest(wanted, [file.quant.lower() for file in files]) if files else ""
    raise BadInput(
        "unknown_quant", f"{where} has no {shorten(wanted)}.", f"{near} {hint}" if near.endswith("?") else hint
    )


def projector_among(paths: Mapping[str, int]) -> str | None:
    """Half precision if there is a choice: a 3090 runs it fastest."""
    found = [path for path in paths if path.endswith(".gguf") and "mmproj" in PurePosixPath(path).name.lower()]
    return min(found, key=lambda path: (_quant(path) not in ("F16", "FP16"), paths[path], path), default=None)
