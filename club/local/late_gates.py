"""Runs the gates that a running stack has not passed yet, after --no-wait or an inconclusive result."""

from dataclasses import asdict, replace

import msgspec

from club.backend.failures import switch_error
from club.backend.options import SwitchOptions, SwitchResult, addresses
from club.base.optional import optional_step
from club.errors import ClubError, NothingServes, Refused, RolledBack
from club.gates.of_stack import gate_failure, run_stack_gates
from club.gates.verdicts import GateResult
from club.local.rollback import roll_back_to
from club.stacks.restart import rollback_targets
from club.stacks.session import Session
from club.stacks.snapshot import Snapshot
from club.stacks.stack import Stack


def run_missing_gates(session: Session, stack: Stack, options: SwitchOptions) -> SwitchResult:
    snapshot = session.read_stacks()
    entry = snapshot.state.current[stack.key]
    unchanged = SwitchResult(stack.variant, stack.url, stacks=addresses([stack]), model=stack.spec.model)
    if not options.wait or not entry.missing_gates(stack.spec.gates.split()):
        return unchanged
    results = run_stack_gates(session, stack)  # all of them, since some build on others
    has_failed = any(gate.status == "fail" for gate in results)
    statuses = {gate.name: gate.status for gate in results}
    entry = msgspec.structs.replace(entry, gates=statuses, proved=not has_failed, failed=has_failed)
    snapshot.state.current[stack.key] = entry
    with optional_step():
        snapshot.state.save(session.home)
    if has_failed:
        raise _roll_back(session, snapshot, stack, results, options)
    return replace(unchanged, gates=results)


def _roll_back(
    session: Session, snapshot: Snapshot, stack: Stack, results: list[GateResult], options: SwitchOptions
) -> ClubError:
    cause = gate_failure(next(gate for gate in results if gate.status == "fail")).problem
    details = {"variant": stack.variant, "gates": [asdict(gate) for gate in results]}
    targets = rollback_targets(session, snapshot, stack.key) if options.rollback else []
    if not targets:
        return switch_error(NothingServes, stack.variant, cause, "It is left in place.", details)
    try:
        back = roll_back_to(session, targets, options).stacks
    except Refused as refusal:
        return switch_error(NothingServes, stack.variant, cause, f"It is left in place. {refusal}", details)
    outcome = " ".join(f"{each.variant} serves again at {each.url}." for each in back)
    serving = [each.variant for each in back]
    return switch_error(RolledBack, stack.variant, cause, outcome, details | {"serving": serving})
