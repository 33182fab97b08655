"""sleep.json: what was measured when a stack last fell asleep. Whether it sleeps now is for Docker to say."""

from contextlib import suppress
from pathlib import Path

import msgspec

from club.base import stored

_FILE = "sleep.json"


class SleepRecord(msgspec.Struct, frozen=True):
    """A wake can do without it: it then runs every gate, and goes by the forecast of the stack's VRAM."""

    format: int = stored.FORMAT
    slept_at: float = 0
    woke_at: float = 0
    gates: dict[str, str] = {}  # each gate's latest status
    freed_mib: dict[str, int] = {}  # by card: what a wake needs back
    left_mib: dict[str, int] = {}  # by card: what it still holds, where the driver says

    @classmethod
    def load(cls, folder: Path) -> "SleepRecord":
        return stored.load_if_possible(folder / _FILE, cls) or cls()

    def save_if_possible(self, folder: Path) -> None:
        with suppress(OSError):
            stored.save(folder / _FILE, self)
