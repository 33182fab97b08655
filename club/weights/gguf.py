"""Reads a GGUF file's header. The gguf library takes seconds over that, and needs the whole file."""

import mmap
import struct
from collections.abc import Mapping
from dataclasses import dataclass, field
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
_MAX_ENTRIES = 100_000  # of metadata, and of tensors
_MAX_KEPT_ITEMS = 4096
_MAX_KEPT_BYTES = 1 << 20
_MAX_VOCABULARY_BYTES = 32 << 20
_TOKENS = "tokenizer.ggml.tokens"
_LIST_START = 16  # bytes: its type, the type of its items, and their number


class CutOff(Exception):
    """The file ends inside its header."""


@dataclass(frozen=True)
class Header:
    least_bytes: int  # where the last tensor ends
    metadata: Mapping[str, Any]  # a list of strings is given by its length; a very long value is None
    tensor_bytes: Mapping[str, int]
    vocabulary: bytes = field(default=b"", repr=False)  # as it is stored: each token's length, then its text

    @property
    def has_mtp_head(self) -> bool:
        return any(name.endswith(".nextn_predict_layers") and value for name, value in self.metadata.items())

    @property
    def is_split(self) -> bool:
        """Whether other files hold more of the model's tensors."""
        return self.metadata.get("split.count", 0) not in (0, 1)

    def has_token(self, text: str) -> bool:
        return struct.pack("<Q", len(text.encode())) + text.encode() in self.vocabulary

    def token(self, number: object) -> str | None:
        """None if there is no token of that number."""
        if not isinstance(number, int) or number < 0:
            return None
        reader = _Reader(self.vocabulary, 0)
        try:
            reader.skip_strings(number)
            return reader.text()
        except CutOff:
            return None


def read_header(path: Path) -> Header:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return parse_header(data)


def parse_header(data: mmap.mmap | bytes) -> Header:
    """From the start of a file. Raises CutOff, or ValueError for a header that makes no sense."""
    reader = _Reader(data, len(MAGIC))
    if reader.number("I") not in (2, 3) or data[: len(MAGIC)] != MAGIC:
        raise ValueError("unknown version")
    tensor_count = reader.count(_MAX_ENTRIES)
    pairs = reader.count(_MAX_ENTRIES)
    metadata = {}
    vocabulary = b""
    for _ in range(pairs):
        key = reader.text() or ""
        start = reader.at
        metadata[key] = reader.value(reader.number("I"))
        if key == _TOKENS and reader.at - start <= _MAX_VOCABULARY_BYTES:
            vocabulary = data[start + _LIST_START : reader.at]
    tensors = [reader.tensor() for _ in range(tensor_count)]
    alignment = metadata.get("general.alignment") or 32
    if not isinstance(alignment, int):
        raise ValueError("an impossible alignment")
    padding = -reader.at % alignment if tensors else 0
    end = max((offset + size for _, offset, size in tensors), default=0)
    return Header(reader.at + padding + end, metadata, {name: size for name, _, size in tensors}, vocabulary)


@dataclass
class _Reader:
    data: mmap.mmap | bytes
    at: int

    def skip(self, size: int) -> None:
        self.at += size
        if self.at > len(self.data):
            raise CutOff

    def number(self, form: str) -> Any:
        start = self.at
        self.skip(struct.calcsize(form))
        return struct.unpack_from(f"<{form}", self.data, start)[0]

    def count(self, most: int = _MAX_ITEMS) -> int:
        count = int(self.number("Q"))
        if count > most:
            raise ValueError("an impossible count")
        return count

    def text(self) -> str | None:
        length = int(self.number("Q"))
        self.skip(length)
        return self.data[self.at - length : self.at].decode(errors="replace") if length <= _MAX_KEPT_BYTES else None

    def value(self, kind: int) -> Any:
        if kind in _NUMBERS:
            return self.number(_NUMBERS[kind])
        if kind == _STRING:
            return self.text()
        if kind != _ARRAY:
            raise ValueError("unknown type")
        kind = self.number("I")
        count = self.count()
        if kind == _STRING:
            self.skip_strings(count)
            return count
        if kind not in _NUMBERS:
            raise ValueError("unknown type")
        start = self.at
        self.skip(count * struct.calcsize(_NUMBERS[kind]))
        is_short = count <= _MAX_KEPT_ITEMS
        return list(struct.unpack_from(f"<{count}{_NUMBERS[kind]}", self.data, start)) if is_short else None

    def skip_strings(self, count: int) -> None:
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

    def tensor(self) -> tuple[str, int, int]:
        """Its name, its offset and its size."""
        name = self.text() or ""
        if (dimensions := self.number("I")) > _MAX_DIMENSIONS:
            raise ValueError("an impossible shape")
        values = prod(self.number("Q") for _ in range(dimensions))
        in_block, block_bytes = BLOCKS.get(self.number("I"), (8, 1))  # no type takes less than a bit
        return name, self.number("Q"), values // in_block * block_bytes
