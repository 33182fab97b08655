"""`club rollback`: the same transaction as a switch, with containers that already exist."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from club.backend.failures import failures_as_refusals
from club.backend.options import SwitchOptions, SwitchResult, addresses
from club.errors import ClubError, NothingServes, Refused
from club.fit.rig_facts import read_rig
from club.local.commit import clean_up
from club.local.plan import Plan, plan_rollback
from club.local.preflight import preflight
from club.local.recovery import recover
from club.local.transaction import Transaction
from club.stacks.launch import Launch
from club.stacks.restart import rollback_targets
from club.stacks.session import Session
from club.stacks.snapshot import Snapshot
from club.stacks.stack import Stack, names


def rollback(session: Session, name: str | None, options: SwitchOptions) -> SwitchResult:
    with session.lock("rollback", options.queue):
        with failures_as_refusals():
            killed = session.journal.unfinished()
            undone = recover(session)
            if undone and undone.problems:
                problem = undone.problems[0]
                raise NothingServes(problem.code, problem.message, problem.hint)
            if undone and killed:
                back = undone.serving if undone.serving or killed.leaving else session.read_stacks().running
                if back:  # undoing the killed switch was the rollback
                    return SwitchResult(names(back), back[0].url, changed=True, downtime_s=None, stacks=addresses(back))
            snapshot = session.read_stacks()
        keys = snapshot.select(name)
        if name is None and killed and killed.may_have_stopped:  # the stacks that it spared are not meant
            keys = [key for key in keys if key in (*killed.leaving, *killed.incoming, *killed.restore)]
        return roll_back_to(session, _targets(session, snapshot, keys), options)


def roll_back_to(session: Session, incoming: list[Stack], options: SwitchOptions) -> SwitchResult:
    """The caller holds the lock."""
    plan = plan_rollback(read_rig(session, any(stack.container.cards for stack in incoming)), incoming)
    with _advising_a_switch(session, incoming[0], plan) as session:
        preflight(session, plan, options)
        with Transaction(session, plan, options) as transaction:
            transaction.read_weights_ahead()
            transaction.replace_stacks()
            state = transaction.commit()
    clean_up(session, state)
    return transaction.result()


@contextmanager
def _advising_a_switch(session: Session, stack: Stack, plan: Plan) -> Iterator[Session]:
    """A container's settings are fixed, so a hint to change one needs the switch that would make a new container."""
    launch = Launch.load(session.folder(stack.key))
    try:
        yield replace(session, assignments=launch.assignments)
    except ClubError as error:
        if "--set " in error.problem.hint and "club switch" not in error.problem.hint:
            flags = ["--keep"] if plan.snapshot.state.others(plan.leaving) else []
            command = launch.command(stack.variant, flags)
            error.problem = replace(
                error.problem, hint=f"{error.problem.hint} Only a switch takes --set: add it to `{command}`."
            )
        raise


def _targets(session: Session, snapshot: Snapshot, keys: list[str]) -> list[Stack]:
    """Those of the latest stack that has any. A pinned stack is meant only if no other came after it."""
    pinned = {stack.key for stack in snapshot.existing(keys[:-1]) if stack.spec.pin}
    for key in reversed([key for key in keys if key not in pinned]):
        if targets := rollback_targets(session, snapshot, key):
            return targets
    raise Refused("no_previous", "There is no previous stack to go back to.", "Use `club switch VARIANT`.")
