"""One line for each step, synced before the step runs, so that the next command can finish or undo a killed switch."""

import os
from contextlib import suppress
from typing import Literal

import msgspec

from club.base import stored
from club.base.files import open_private, sync
from club.base.paths import Home

Step = Literal["create", "stop", "start", "commit", "undo"]


class Intent(msgspec.Struct, frozen=True, kw_only=True):
    """Each line holds all of it, so a torn or corrupt line costs nothing but its step."""

    format: int = stored.FORMAT
    step: Step = "create"
    variant: str
    incoming: tuple[str, ...]
    leaving: tuple[str, ...]  # every stack that the incoming ones replace, running or not
    restore: tuple[str, ...]  # what must serve again if they fail
    previous: tuple[str, ...]  # what a later rollback returns to
    is_trial: bool = False  # it is never committed, and what it replaces may be stopped before it is created

    @property
    def may_have_stopped(self) -> bool:
        return self.step != "create" or self.is_trial


class Journal:
    def __init__(self, home: Home) -> None:
        self._path = home.state / "journal.jsonl"

    def write(self, intent: Intent, step: Step) -> None:
        with open(self._path, "ab", opener=open_private) as file:
            file.write(msgspec.json.encode(msgspec.structs.replace(intent, step=step)) + b"\n")
            file.flush()
            os.fsync(file.fileno())
        if step == "create":
            sync(self._path.parent)

    def write_if_possible(self, intent: Intent, step: Step) -> None:
        """For `commit` and `undo`: a full disk must not stop them, and recovery can tell them apart anyway."""
        with suppress(OSError):
            self.write(intent, step)

    def unfinished(self) -> Intent | None:
        lines = stored.read(self._path).splitlines()
        return next((intent for line in reversed(lines) if (intent := stored.decode(line, Intent, self._path))), None)

    @property
    def is_open(self) -> bool:
        return self._path.exists()

    def close(self) -> None:
        self._path.unlink(missing_ok=True)
