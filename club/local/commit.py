"""Makes a switch final. Recovery can repeat each part from the journal alone."""

import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from club.errors import ClubError
from club.rig.compose import PROJECT_LABEL
from club.rig.runtime import DockerLost
from club.stacks.journal import Intent
from club.stacks.last_run import save_last_runs
from club.stacks.session import Session
from club.stacks.stack import Stack, home_containers
from club.stacks.state import StackRecord, State

GateStatuses = Mapping[str, dict[str, str]]  # by stack key, then by gate


def enable_restarts(session: Session, stacks: Sequence[Stack]) -> None:
    """A running container with its restart policy on counts as committed, whatever the files say."""
    for stack in stacks:
        try:
            session.set_restart_policy(stack, stack.spec.restart)
        except ClubError as error:
            if "not running" not in str(error):  # Docker's answer when the engine dies during this very call
                raise
            message = "The engine died as it was started."
            raise ClubError("engine_died", message, "Read its log for the cause.") from None


def commit(session: Session, intent: Intent, gates: GateStatuses | None = None) -> State | None:
    """Returns the saved state, or warns and returns None. `gates` is None where they are not known."""
    session.journal.write_if_possible(intent, "commit")
    try:
        return _save(session, intent, gates, failed=False)
    except ClubError as error:
        session.progress.warn(f"Could not clean up, so the next switch will. {error}")
        return None


def leave_failed(session: Session, intent: Intent) -> None:
    """For --no-rollback. Raises DockerLost."""
    clean_up(session, _save(session, intent, None, failed=True))


def _save(session: Session, intent: Intent, gates: GateStatuses | None, failed: bool) -> State | None:
    snapshot = session.read_stacks()
    entries = {}
    for stack in snapshot.existing(intent.incoming):
        if stack.is_ours:
            statuses = (gates or {}).get(stack.key, {})
            was_tested = gates is None or stack.key in gates
            entries[stack.key] = StackRecord(stack.variant, intent.previous, failed, was_tested, statuses)
    before = State(current={key: snapshot.state.current[key] for key in snapshot.state.others(intent.incoming)})
    try:
        save_last_runs(session, replace(snapshot, state=before))  # of the stacks that are about to be forgotten
        snapshot.state.replace(intent.leaving, entries)
        save_last_runs(session, snapshot)
        snapshot.state.save(session.home)
    except OSError as error:
        session.progress.warn(f"Could not save the state ({error.strerror}). The next switch will try again.")
        return None
    return snapshot.state


def clean_up(session: Session, state: State | None) -> None:
    """Without a saved state the journal stays open, so that the next switch finishes the commit."""
    if state is None:
        return
    try:
        remove_unused(session, state)
        session.journal.close()
    except (ClubError, OSError) as error:
        session.progress.warn(f"Could not clean up, so the next switch will. {error}")


def remove_unused(session: Session, state: State) -> None:
    """Removes the containers and rendered files that no stack, sleeper or rollback needs. Raises DockerLost."""
    kept = state.kept
    for container in home_containers(session.runtime, session.home):
        key = container.labels.get(PROJECT_LABEL, "")
        if key in state.kept or container.is_asleep:
            kept.add(key)
            continue
        try:
            session.runtime.remove(container.id)
        except DockerLost:
            raise
        except ClubError as error:
            session.progress.warn(f"{container.name} is left over, and the next switch will try again. {error}")
            kept.add(key)
    for folder in (session.home.state / "stacks").glob("*"):
        if folder.name not in kept:
            shutil.rmtree(folder, ignore_errors=True)
    for scratch in session.home.state.glob(".*.tmp"):  # from a write that was killed
        with suppress(OSError):
            scratch.unlink()
