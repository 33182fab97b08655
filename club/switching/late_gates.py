"""Runs the gates that a running stack still lacks, after --no-wait or an inconclusive result."""

from dataclasses import asdict

import msgspec

from club.base.optional import optional_step
from club.errors import NothingServes, Refused, RolledBack
from club.gates.of_stack import gate_context, gate_failure
from club.gates.run import run_gates
from club.stacks.session import Session
from club.stacks.stack import Stack
from club.stacks.way_back import rollback_targets
from club.switching.rollback import go_back
from club.switching.transaction import SwitchOptions, SwitchResult, addresses


def run_missing_gates(session: Session, stack: Stack, options: SwitchOptions) -> SwitchResult:
    stacks, state = session.read_stacks()
    entry = state.current[stack.key]
    wanted = stack.spec.gates.split()
    if options.dry_run or not options.wait or not entry.missing_gates(wanted):
        return SwitchResult(stack.variant, stack.url, stacks=addresses([stack]))
    results = run_gates(gate_context(session, stack), wanted, session.progress)  # all, since some build on others
    failed = next((gate for gate in results if gate.status == "fail"), None)
    statuses = {gate.name: gate.status for gate in results}
    entry = msgspec.structs.replace(entry, gates=statuses, proved=not failed, failed=bool(failed))
    state.current[stack.key] = entry
    with optional_step():
        state.save(session.home)
    if failed is None:
        return SwitchResult(stack.variant, stack.url, gates=results, stacks=addresses([stack]))

    cause = gate_failure(failed).problem
    message = f"{stack.variant} failed. {cause.message}"
    details = {"variant": stack.variant, "gates": [asdict(gate) for gate in results]}
    outcome = "It is left in place."
    if options.rollback and (targets := rollback_targets(session, stack.key, entry, stacks)):
        try:
            back = go_back(session, targets, options).stacks
        except Refused as refusal:
            outcome += f" {refusal}"
        else:
            outcome = " ".join(f"{each.variant} serves again at {each.url}." for each in back)
            serving = [each.variant for each in back]
            raise RolledBack(cause.code, message, cause.hint, outcome=outcome, serving=serving, **details)
    raise NothingServes(cause.code, message, cause.hint, outcome=outcome, **details)
