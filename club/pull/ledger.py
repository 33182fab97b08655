"""Which files and images club itself has downloaded or made, and so may remove again."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from club.base import stored
from club.base.optional import optional_step
from club.base.paths import Home


class Ledger(msgspec.Struct):
    format: int = stored.FORMAT
    files: dict[str, str] = {}  # by path: size and time, so that a file that was put in its place is not club's
    images: list[str] = []

    @classmethod
    def load(cls, home: Home) -> "Ledger":
        return stored.load_if_possible(_path(home), cls) or cls()

    def has(self, file: Path) -> bool:
        return str(file) in self.files and self.files[str(file)] == _stamp(file)


def note_downloads(home: Home, files: Iterable[Path] = (), images: Iterable[str] = ()) -> None:
    with optional_step():
        ledger = stored.decode(stored.read(_path(home)), Ledger, _path(home)) or Ledger()
        ledger.files = {path: stamp for path, stamp in ledger.files.items() if Path(path).exists()}
        ledger.files |= {str(file): _stamp(file) for file in files}
        ledger.images = sorted({*ledger.images, *images})
        stored.save(_path(home), ledger)


def _path(home: Home) -> Path:
    return home.state / "downloads.json"


def _stamp(file: Path) -> str:
    with suppress(OSError):
        return f"{file.stat().st_size} {file.stat().st_mtime_ns}"
    return ""
