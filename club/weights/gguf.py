"""Reads a GGUF file's header: enough to tell whether the file is whole. The gguf library takes seconds over that."""

import mmap
import struct
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

MAGIC = b"GGUF"
_STRING = 8
_ARRAY = 9
_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
# By ggml's type number: values in a block, and the block's bytes.
BLOCKS = {
    0: (1, 4),
    1: (1, 2),
    30: (1, 2),
    **{kind: (32, size) for kind, size in {2: 18, 3: 20, 6: 22, 7: 24, 8: 34, 20: 18, 39: 17}.items()},
    **{kind: (256, size) for kind, size in {10: 84, 11: 110, 12: 144, 13: 176, 14: 210, 16: 66, 17: 74}.items()},
    **{kind: (256, size) for kind, size in {18: 98, 19: 50, 21: 110, 22: 82, 23: 136, 29: 56}.items()},
}
_MAX_ITEMS = 4_000_000
_MAX_DIMENSIONS = 8


class CutOff(Exception):
    """The file ends inside its header."""


@dataclass(frozen=True)
class Header:
    least_bytes: int  # where the last tensor ends
    has_mtp_head: bool


def read_header(path: Path) -> Header:
    """Raises CutOff, or ValueError for a header that makes no sense."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        reader = _Reader(data, len(MAGIC))
        if reader.number("I") not in (2, 3):
            raise ValueError("unknown version")
        tensors = reader.count()
        pairs = reader.count()
        facts = {reader.name(): reader.value(reader.number("I")) for _ in range(pairs)}
        end = max((reader.tensor_end() for _ in range(tensors)), default=0)
    alignment = int(facts.get(b"general.alignment") or 32)
    padding = -reader.at % alignment if tensors else 0
    has_head = any(name.endswith(b".nextn_predict_layers") and value for name, value in facts.items())
    return Header(reader.at + padding + end, has_head)


@dataclass
class _Reader:
    data: mmap.mmap
    at: int

    def skip(self, size: int) -> None:
        self.at += size
        if self.at > len(self.data):
            raise CutOff

    def number(self, form: str) -> Any:
        start = self.at
        self.skip(struct.calcsize(form))
        return struct.unpack_from(f"<{form}", self.data, start)[0]

    def count(self) -> int:
        count = int(self.number("Q"))
        if count > _MAX_ITEMS:
            raise ValueError("an impossible count")
        return count

    def name(self) -> bytes:
        length = self.count()
        self.skip(length)
        return self.data[self.at - length : self.at]

    def value(self, kind: int) -> Any:
        """None for anything but a number."""
        if kind in _NUMBERS:
            return self.number(_NUMBERS[kind])
        kind, count = (self.number("I"), self.count()) if kind == _ARRAY else (kind, 1)
        if kind in _NUMBERS:
            self.skip(count * struct.calcsize(_NUMBERS[kind]))
        elif kind == _STRING:
            self._skip_strings(count)
        else:
            raise ValueError("unknown type")
        return None

    def _skip_strings(self, count: int) -> None:
        # A vocabulary and its merges are half a million strings, so this loop is kept bare.
        at = self.at
        data = self.data
        length_at = struct.Struct("<Q").unpack_from
        try:
            for _ in range(count):
                at += 8 + length_at(data, at)[0]
        except (struct.error, OverflowError):
            raise CutOff from None
        self.skip(at - self.at)

    def tensor_end(self) -> int:
        self.name()
        if (dimensions := self.number("I")) > _MAX_DIMENSIONS:
            raise ValueError("an impossible shape")
        values = prod(self.number("Q") for _ in range(dimensions))
        in_block, block_bytes = BLOCKS.get(self.number("I"), (8, 1))  # no type takes less than a bit
        return int(self.number("Q") + values // in_block * block_bytes)
