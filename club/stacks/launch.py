"""How a stack was asked for. It is kept in the stack's folder, so it holds after a stop or a rollback too."""

from pathlib import Path

import msgspec

from club.base import stored

_FILE = "launch.json"


class Launch(msgspec.Struct, frozen=True, kw_only=True):
    format: int = stored.FORMAT
    added_by_keep: bool = False  # it was put beside the main stack, and not in its place

    @classmethod
    def load(cls, folder: Path) -> "Launch":
        return stored.load_if_possible(folder / _FILE, cls) or cls()

    def save(self, folder: Path) -> None:
        stored.save(folder / _FILE, self)
