"""The conversations that `keep_cache` has saved: a private folder for each image, weights and settings."""

import shutil
import zlib
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from club.base import stored
from club.base.files import make_private_folder
from club.base.paths import Home

MAX_BYTES = 16 * 10**9  # of all together
_RECORD = "saved.json"
_CHUNK_BYTES = 1 << 20


class _Slot(msgspec.Struct, frozen=True):
    bytes: int
    crc32: int  # the engine checks a file's structure only, and would answer from damaged numbers


class _Record(msgspec.Struct, kw_only=True):
    format: int = stored.FORMAT
    variant: str
    slots: dict[int, _Slot]


@dataclass(frozen=True)
class SavedConversations:
    folder: Path

    @classmethod
    def of(cls, home: Home, fingerprint: str) -> "SavedConversations":
        return cls(_root(home) / fingerprint)

    @property
    def _record(self) -> _Record:
        return stored.load_if_possible(self.folder / _RECORD, _Record) or _Record(variant="", slots={})

    @property
    def variant(self) -> str:
        """Empty if the record is damaged."""
        return self._record.variant

    @property
    def bytes(self) -> int:
        with suppress(OSError):  # a start may be taking them at this moment
            return sum(file.lstat().st_size for file in self.folder.iterdir())
        return 0

    def put(self, variant: str, files: Mapping[int, Path]) -> None:
        """Moves in a file for each slot, in place of what was here."""
        self.remove()
        make_private_folder(self.folder)
        slots = {}
        for slot, file in files.items():
            slots[slot] = _Slot(file.stat().st_size, _crc32(file))
            file.rename(self._file(slot))
        stored.save(self.folder / _RECORD, _Record(variant=variant, slots=slots))

    def take(self, target: Path) -> tuple[dict[int, Path], bool]:
        """Moves the intact files to `target`, and removes the rest. Also returns whether all were intact."""
        slots = self._record.slots
        files = {}
        for slot, expected in slots.items():
            file = self._file(slot)
            with suppress(OSError):
                if file.stat().st_size == expected.bytes and _crc32(file) == expected.crc32:
                    files[slot] = file.rename(target / file.name)
        self.remove()
        return files, 0 < len(files) == len(slots)

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def _file(self, slot: int) -> Path:
        return self.folder / f"{slot}.slot"


def saved_conversations(home: Home) -> list[SavedConversations]:
    return [SavedConversations(folder) for folder in _root(home).glob("*")]


def keep_within_cap(home: Home) -> None:
    """Removes the oldest."""
    total = 0
    for saved in sorted(saved_conversations(home), key=lambda saved: saved.folder.stat().st_mtime, reverse=True):
        total += saved.bytes
        if total > MAX_BYTES:
            saved.remove()


def remove_conversations(home: Home, variants: Collection[str] | None) -> None:
    """Those of these variants, or all."""
    for saved in saved_conversations(home):
        if variants is None or saved.variant in variants:
            saved.remove()


def _root(home: Home) -> Path:
    return home.state / "conversations"


def _crc32(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            checksum = zlib.crc32(chunk, checksum)
    return checksum
