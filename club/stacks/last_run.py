"""How each variant last ran. It outlives the container, so that the gateway can bring a variant back the same."""

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path

import msgspec

from club.base import stored
from club.base.paths import Home
from club.errors import Refused
from club.stacks.launch import KeyHash, Launch
from club.stacks.session import Session
from club.stacks.snapshot import Snapshot
from club.stacks.stack import Stack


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
    """From its latest container or from its record, whichever is newer. Raises Refused.

    A stack that has not passed its gates leaves the settings as they were. Only its key counts, if it has one.
    """
    stacks = [stack for stack in _committed(snapshot) if stack.variant == variant]
    if not stacks:
        return load_last_run(session.home, variant)
    current = snapshot.state.current
    stack = max(stacks, key=lambda stack: (stack.key in current, stack.awake_since))
    recorded = stored.load_if_possible(_path(session.home, variant), LastRun)
    is_proved = current[stack.key].phase == "tested" if stack.key in current else recorded is None
    is_recorded = recorded is not None and recorded.stack == stack.key
    if recorded and (not is_proved if is_recorded else recorded.started_at > stack.awake_since):
        return recorded
    launch = Launch.load(session.folder(stack.key))
    api_key = recorded.api_key if recorded else None
    if stack.api_key and not (api_key and api_key.matches(stack.api_key)):
        api_key = KeyHash.of(stack.api_key)
    if is_proved:
        api_key = api_key if stack.api_key else None
    else:
        earlier = recorded.launch if recorded else Launch()
        launch = msgspec.structs.replace(earlier, key_source=launch.key_source or earlier.key_source)
    return LastRun(variant=variant, stack=stack.key, started_at=stack.awake_since, launch=launch, api_key=api_key)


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


def forget_last_run(home: Home, variant: str) -> None:
    _path(home, variant).unlink(missing_ok=True)


def note_launch(session: Session, stack: Stack, launch: Launch) -> None:
    """For a switch that found `stack` to be what it asked for."""
    folder = session.folder(stack.key)
    msgspec.structs.replace(launch, added_by_keep=Launch.load(folder).added_by_keep).save(folder)
    save_last_runs(session, session.read_stacks())


def _committed(snapshot: Snapshot) -> list[Stack]:
    stacks = snapshot.existing(snapshot.state.kept)
    return [stack for stack in stacks if stack.is_ours]


def _path(home: Home, variant: str) -> Path:
    readable = re.sub("[^a-z0-9]+", "-", variant)[:40]
    return last_runs_folder(home) / f"{readable}-{hashlib.sha256(os.fsencode(variant)).hexdigest()[:8]}.json"
