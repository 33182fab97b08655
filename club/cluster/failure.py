"""Ends a failed switch on a cluster: undoes it or leaves it in place, and finds out what still serves."""

import re
from dataclasses import asdict, replace
from typing import Any

from club.backend.failures import explain, problem_of, switch_error
from club.base.optional import optional_step
from club.cluster.diagnosis import PodFailure, diagnose
from club.cluster.lock import LockLost
from club.cluster.transaction import Transaction, remove_unused
from club.errors import ClubError, Interrupted, NothingServes, RolledBack

_LOCAL_COMMAND = re.compile("(?<=`)club (switch|status|logs|verify)")  # in a fix that was written for a rig


def resolve(transaction: Transaction, failure: BaseException, may_roll_back: bool) -> ClubError:
    session = transaction.session
    session.interrupts.ignore_from_now()
    was_interrupted = isinstance(failure, KeyboardInterrupt)
    variant = transaction.new.variant
    cause = problem_of(failure)
    details: dict[str, Any] = {"variant": variant, "gates": [asdict(gate) for gate in transaction.gates]}
    if isinstance(failure, PodFailure) and failure.pod:
        with optional_step():
            diagnosis = diagnose(session, transaction.new, failure.pod)
            cause = explain(cause, diagnosis)
            details["log"] = diagnosis.path and str(diagnosis.path)
            details["log_lines"] = [] if cause.code == "gate_failed" else diagnosis.lines
    if may_roll_back or was_interrupted:
        kind, outcome = _undo(transaction, details)
    else:
        kind = NothingServes
        outcome = f"It is left in place. `{session.command('rollback')}` undoes the switch."
    if kind is not ClubError and (was_interrupted or session.interrupts.has_arrived):
        kind = Interrupted
    hint = _LOCAL_COMMAND.sub(lambda found: session.command(found[1]), cause.hint)
    return switch_error(kind, variant, replace(cause, hint=hint), outcome, details)


def _undo(transaction: Transaction, details: dict[str, Any]) -> tuple[type[ClubError], str]:
    session = transaction.session
    session.progress.note("Undoing the switch.")
    try:
        serving = transaction.undo()
    except LockLost:
        raise
    except ClubError as error:
        return ClubError, f"The switch could not be undone. {error} Run `{session.command('rollback')}` when you can."
    with optional_step():  # the next switch tries again
        remove_unused(session)
    outgoing = transaction.outgoing
    details["serving"] = [session.revision(outgoing).variant] if outgoing and serving else []
    if outgoing is None:
        return NothingServes, "There was no previous stack to restore. Nothing is serving in its place."
    variant = session.revision(outgoing).variant
    if not serving:
        kind = NothingServes if session.state.current == outgoing else ClubError
        return kind, f"{variant} did not come back. See `{session.command('status')}`."
    return RolledBack, f"{variant} serves at {session.url(outgoing)}, with {serving} of {outgoing.replicas} pod(s)."
