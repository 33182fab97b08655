"""`club switch`."""

from club.backend.failures import failures_as_refusals
from club.backend.options import SwitchOptions, SwitchResult, addresses
from club.base.optional import optional_step
from club.local.commit import clean_up
from club.local.compose_files import ComposeFiles
from club.local.gateway_terms import check_terms
from club.local.late_gates import run_missing_gates
from club.local.preflight import preflight, read_and_plan
from club.local.recovery import recover
from club.local.sleep import waking_if_asleep
from club.local.transaction import Transaction
from club.stacks.last_run import note_launch
from club.stacks.session import Session
from club.variants.resolved import ResolvedVariant


def switch(session: Session, resolved: ResolvedVariant, options: SwitchOptions) -> SwitchResult:
    with session.lock(f"switch {resolved.variant.name}", options.queue) as lock:
        with failures_as_refusals():
            recover(session)
            plan = read_and_plan(session, resolved, options)
            if options.gateway_terms:
                check_terms(options.gateway_terms, plan)
            files = ComposeFiles.render(session, plan)
            same = None if options.force else files.already_serving(session, plan)
            if same is None:
                plan = plan if options.force else waking_if_asleep(plan, files.asleep(session, plan))
                preflight(session, plan, options)
        if same:
            result = run_missing_gates(session, same, options)
            if not options.gateway_terms:
                with optional_step():
                    note_launch(session, same, options.launch)
            return result
        with Transaction(session, plan, options) as transaction:  # undoes the switch on any exception
            transaction.prepare(files, lock)  # creates the container, unless it is asleep
            transaction.read_weights_ahead()
            transaction.replace_stacks()  # drain, sleep or stop, wake or boot, gates
            state = transaction.commit()  # the point of no return
        clean_up(session, state)  # can only warn
        return transaction.result()


def dry_run(
    session: Session, resolved: ResolvedVariant, options: SwitchOptions, excused: frozenset[str] = frozenset()
) -> SwitchResult:
    """`excused` are the codes of problems that a download would solve."""
    with session.lock(f"switch {resolved.variant.name}", options.queue), failures_as_refusals():
        plan = read_and_plan(session, resolved, options)
        files = ComposeFiles.render(session, plan)
        if not options.force and (same := files.already_serving(session, plan)):
            return SwitchResult(plan.name, same.url, stacks=addresses([same]), dry_run=True)
        plan = plan if options.force else waking_if_asleep(plan, files.asleep(session, plan))
        preflight(session, plan, options, excused)
    replaced = [stack.variant for stack in plan.outgoing]
    return SwitchResult(plan.name, files.new.port.url, changed=True, replaced=replaced, dry_run=True, woke=not plan.new)
