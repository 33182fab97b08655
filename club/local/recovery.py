"""Finishes or undoes a switch whose process was killed."""

from club.local.commit import clean_up, commit, remove_unused
from club.local.undo import UndoResult, undo
from club.stacks import traffic
from club.stacks.journal import Intent
from club.stacks.session import Session
from club.stacks.snapshot import Snapshot
from club.stacks.stack import names


def recover(session: Session) -> UndoResult | None:
    """Returns None unless it had to undo a switch. The caller holds the lock."""
    if not session.journal.is_open:
        return None
    with session.interrupts.deferred():
        snapshot = session.read_stacks()
        intent = snapshot.unfinished
        if intent is None or not intent.may_have_stopped:
            remove_unused(session, snapshot.state)
            session.journal.close()
            return None
        if _was_committed(snapshot, intent):
            clean_up(session, commit(session, intent))
            return None
        return _undo(session, snapshot, intent)


def _was_committed(snapshot: Snapshot, intent: Intent) -> bool:
    running = snapshot.holding_port(intent.incoming)
    if intent.is_trial or intent.step == "undo" or len(running) < len(intent.incoming):
        return False
    return intent.step == "commit" or all(
        stack.is_ours and stack.container.restart_policy == stack.spec.restart != "no" for stack in running
    )


def _undo(session: Session, snapshot: Snapshot, intent: Intent) -> UndoResult:
    session.progress.warn(f"The switch to {intent.variant} was interrupted, and is being undone.")
    spared = snapshot.state.others([*intent.incoming, *intent.leaving, *intent.restore])
    with traffic.pause_traffic(session.home, traffic.SwitchScope(spared)):
        result = undo(session, intent, was_stopping=intent.step == "stop", free_before={})
    if result.serving:
        session.progress.done(f"{names(result.serving)} serves again")
    for problem in result.problems:
        session.progress.warn(problem.message)
    return result
