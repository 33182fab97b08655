"""How each variant last ran. It outlives the container, so that the gateway can bring a variant back the same."""

import hashlib
import hmac
import os
import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import msgspec

from club.base import stored
from club.base.paths import Home
from club.errors import Refused
from club.stacks.launch import Launch
from club.stacks.session import Session
from club.stacks.snapshot import Snapshot
from club.stacks.stack import Stack


class KeyHash(msgspec.Struct, frozen=True):
    """Enough to recognise a key, and not to recover it."""

    salt: bytes
    scrypt: bytes

    @classmethod
    def of(cls, key: str) -> "KeyHash":
        salt = os.urandom(16)
        return cls(salt, _scrypt(key, salt))

    def matches(self, key: str | None) -> bool:
        return key is not None and hmac.compare_digest(_scrypt(key, self.salt), self.scrypt)


class LastRun(msgspec.Struct, frozen=True, kw_only=True):
    format: int = stored.FORMAT
    variant: str
    stack: str  # the key of the stack that it ran as
    started_at: float
    launch: Launch
    api_key: KeyHash | None


def last_runs_folder(home: Home) -> Path:
    return home.state / "last-runs"


def load_last_run(home: Home, variant: str) -> LastRun | None:
    """None if it has never run. Raises Refused if the record is damaged, since it may have had a key."""
    path = _path(home, variant)
    last_run = stored.decode(stored.read(path), LastRun, path)
    if last_run is None and path.exists():
        message = f"{path}, which says how {variant} last ran, cannot be read."
        raise Refused("last_run_unknown", message, f"Run `club switch {variant}` once by hand.")
    return last_run


def last_run_of(session: Session, snapshot: Snapshot, variant: str) -> LastRun | None:
    """From its latest container or from its record, whichever is newer. Raises Refused."""
    stacks = [stack for stack in _committed(snapshot) if stack.variant == variant]
    if not stacks:
        return load_last_run(session.home, variant)
    stack = max(stacks, key=lambda stack: stack.container.started_at)
    recorded = stored.load_if_possible(_path(session.home, variant), LastRun)
    if recorded and (recorded.stack == stack.key or recorded.started_at > stack.container.started_at):
        return recorded
    return LastRun(
        variant=variant,
        stack=stack.key,
        started_at=stack.container.started_at,
        launch=Launch.load(session.folder(stack.key)),
        api_key=KeyHash.of(stack.api_key) if stack.api_key else None,
    )


def latest_run(home: Home) -> LastRun | None:
    """Of all variants."""
    runs = (stored.load_if_possible(path, LastRun) for path in last_runs_folder(home).glob("*.json"))
    return max(filter(None, runs), key=lambda run: run.started_at, default=None)


def save_last_runs(session: Session, snapshot: Snapshot) -> None:
    """For the current and previous stacks, before any of them is removed."""
    for variant in {stack.variant for stack in _committed(snapshot)}:
        path = _path(session.home, variant)
        with suppress(Refused):  # a newer club's record is left alone
            recorded = stored.decode(stored.read(path), LastRun, path)
            if (last_run := last_run_of(session, snapshot, variant)) != recorded:
                stored.save(path, last_run)


def _committed(snapshot: Snapshot) -> list[Stack]:
    stacks = snapshot.existing(snapshot.state.kept)
    return [stack for stack in stacks if stack.is_ours and snapshot.state_of(stack.key).name != "failed"]


def _path(home: Home, variant: str) -> Path:
    readable = re.sub("[^a-z0-9]+", "-", variant)[:40]
    return last_runs_folder(home) / f"{readable}-{hashlib.sha256(os.fsencode(variant)).hexdigest()[:8]}.json"


@lru_cache(64)
def _scrypt(key: str, salt: bytes) -> bytes:
    return hashlib.scrypt(key.encode(errors="replace"), salt=salt, n=2**14, r=8, p=1, dklen=32)
