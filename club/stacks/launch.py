"""What was given for the one command that made a stack. What the user's files say is never part of it.

It is kept in the stack's folder, so it holds after a stop or a rollback too.
"""

import hashlib
import hmac
import os
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Literal

import msgspec

from club.base import stored
from club.base.secrets import HIDDEN
from club.settings.command import SwitchCommand
from club.stacks.overrides import load_overrides

KeySource = Literal["--set", "configuration"]
_FILE = "launch.json"


class KeyHash(msgspec.Struct, frozen=True):
    """Enough to recognise a key or another secret, and not to recover it."""

    salt: bytes
    scrypt: bytes

    @classmethod
    def of(cls, key: str) -> "KeyHash":
        salt = os.urandom(16)
        return cls(salt, _scrypt(key, salt))

    def matches(self, key: str | None) -> bool:
        return key is not None and hmac.compare_digest(_scrypt(key, self.salt), self.scrypt)

    def find_in(self, candidates: Iterable[str | None]) -> str | None:
        return next(filter(self.matches, candidates), None)


class Given(msgspec.Struct, frozen=True, omit_defaults=True):
    """A setting or a variable. One that holds a secret has no value, only a hash."""

    name: str
    value: str | None = None
    hash: KeyHash | None = None


class Launch(msgspec.Struct, frozen=True, kw_only=True):
    format: int = stored.FORMAT
    added_by_keep: bool = False  # it was put beside the main stack, and not in its place
    source: str | None = None  # the file or repository that was named, where the variant is not saved
    settings: tuple[Given, ...] = ()  # from the process's variables and the --set flags that were not saved
    variables: tuple[Given, ...] = ()  # the process's, that a compose file reads; with neither value nor hash if unset
    env_files: tuple[str, ...] = ()  # weakest first, to be read again
    checkout: str | None = None  # club-3090's, if the command ran in one
    key_source: KeySource | None = None  # of the setting api_key, which is never stored
    is_inferred: bool = False  # from the stack's changed settings, some of which may be from the user's files

    @classmethod
    def load(cls, folder: Path) -> "Launch":
        """A stack that has no such file still has the list of its changed settings."""
        if launch := stored.load_if_possible(folder / _FILE, cls):
            return launch
        overrides = load_overrides(folder)
        key_source: KeySource | None = "--set" if overrides.pop("api_key", None) else None
        settings = tuple(Given(name, None if HIDDEN in value else value) for name, value in overrides.items())
        return cls(settings=settings, key_source=key_source, is_inferred=True)

    def save(self, folder: Path) -> None:
        stored.save(folder / _FILE, self)

    @property
    def flags(self) -> tuple[str, ...]:
        """KEY=VALUE, for each setting that holds no secret."""
        return tuple(f"{each.name}={each.value}" for each in self.settings if each.value is not None)

    @property
    def assignments(self) -> tuple[str, ...]:
        """For a hint: the flags, with dots in place of each secret."""
        hidden = (*self.secret_settings, *(["api_key"] if self.key_source == "--set" else []))
        return (*self.flags, *(f"{name}=..." for name in hidden))

    def command(self, variant: str, flags: Sequence[str] = ()) -> SwitchCommand:
        """For a hint: the switch that makes the same stack again."""
        return SwitchCommand(self.source or variant, self.assignments, flags)

    @property
    def secret_settings(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(each.name for each in self.settings if each.value is None))


@lru_cache(64)
def _scrypt(key: str, salt: bytes) -> bytes:
    return hashlib.scrypt(key.encode(errors="replace"), salt=salt, n=2**14, r=8, p=1, dklen=32)
