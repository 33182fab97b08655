"""How a stack was asked for. It is kept in the stack's folder, so it holds after a stop or a rollback too."""

from pathlib import Path
from typing import Literal

import msgspec

from club.base import stored
from club.base.secrets import HIDDEN, Secrets
from club.stacks.overrides import load_overrides

KeySource = Literal["--set", "configuration"]
_FILE = "launch.json"


class Launch(msgspec.Struct, frozen=True, kw_only=True):
    format: int = stored.FORMAT
    added_by_keep: bool = False  # it was put beside the main stack, and not in its place
    settings: tuple[str, ...] = ()  # KEY=VALUE, from --set and the environment; the user's files are read again
    secret_settings: tuple[str, ...] = ()  # the names of those that were left out, because they hold a secret
    key_source: KeySource | None = None  # of the setting api_key, which is never stored

    @classmethod
    def of(cls, settings: list[tuple[str, str]], secrets: Secrets) -> "Launch":
        """`settings` are names and values as they were typed, without a key."""
        secret = {name: None for name, value in settings if HIDDEN in secrets.hide_in_setting(value)}
        return cls(
            settings=tuple(f"{name}={value}" for name, value in settings if name not in secret),
            secret_settings=tuple(secret),
        )

    @classmethod
    def load(cls, folder: Path) -> "Launch":
        """A stack that has no such file still has the list of its changed settings."""
        if launch := stored.load_if_possible(folder / _FILE, cls):
            return launch
        overrides = load_overrides(folder)
        launch = cls.of([(name, value) for name, value in overrides.items() if name != "api_key"], Secrets())
        return msgspec.structs.replace(launch, key_source="--set" if "api_key" in overrides else None)

    def save(self, folder: Path) -> None:
        stored.save(folder / _FILE, self)
