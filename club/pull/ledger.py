"""Which files and images club itself has downloaded or made, and so may remove again."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from club.base import stored
from club.base.optional import optional_step
from club.base.paths import Home
from club.weights.files import entry_of


class Ledger(msgspec.Struct):
    format: int = stored.FORMAT
    files: dict[str, str] = {}  # by path: size and time, so that a file that was put in its place is not club's
    images: list[str] = []

    @classmethod
    def load(cls, home: Home) -> "Ledger":
        return stored.load_if_possible(_path(home), cls) or cls()

    def intact_entries(self) -> set[Path]:
        """The files that are still as club left them."""
        return {entry_of(Path(path)) for path, recorded in self.files.items() if recorded == stamp(Path(path))}


def note_downloads(home: Home, files: Iterable[Path] = (), images: Iterable[str] = ()) -> None:
    with optional_step():
        ledger = stored.decode(stored.read(_path(home)), Ledger, _path(home)) or Ledger()
        # A disk that is not mounted today takes its folders along, and its files are not forgotten.
        ledger.files = {path: recorded for path, recorded in ledger.files.items() if not _is_deleted(Path(path))}
        ledger.files |= {str(file): found for file in files if (found := stamp(file))}
        ledger.images = sorted({*ledger.images, *images})
        stored.save(_path(home), ledger)


def _is_deleted(file: Path) -> bool:
    return os.path.lexists(file.parent) and not os.path.lexists(file)


def _path(home: Home) -> Path:
    return home.state / "downloads.json"


def stamp(file: Path) -> str | None:
    """Of a link itself, so a link that the user has put in the place of a download is not club's."""
    with suppress(OSError):
        found = file.lstat()
        return f"{found.st_size} {found.st_mtime_ns}"
    return None
