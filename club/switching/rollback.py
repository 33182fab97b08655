"""`club rollback`: the same transaction as a switch, with containers that already exist."""

from club.errors import NothingServes, Refused
from club.fit.gpus import GpuSnapshot
from club.stacks.restart import rollback_targets
from club.stacks.session import Session
from club.stacks.snapshot import Snapshot
from club.stacks.stack import Stack, names
from club.switching.commit import clean_up
from club.switching.options import SwitchOptions, SwitchResult, addresses
from club.switching.plan import plan_rollback, replaced_by_rollback
from club.switching.preflight import preflight
from club.switching.recovery import recover
from club.switching.transaction import Transaction


def rollback(session: Session, name: str | None, options: SwitchOptions) -> SwitchResult:
    with session.lock("rollback", options.queue):
        undone = recover(session)
        if undone and undone.problems:
            problem = undone.problems[0]
            raise NothingServes(problem.code, problem.message, problem.hint)
        if undone and undone.serving:  # undoing the killed switch was the rollback
            back = undone.serving
            return SwitchResult(names(back), back[0].url, changed=True, downtime_s=None, stacks=addresses(back))
        snapshot = session.read_stacks()
        return roll_back_to(session, snapshot, _targets(session, snapshot, name), options)


def roll_back_to(session: Session, snapshot: Snapshot, incoming: list[Stack], options: SwitchOptions) -> SwitchResult:
    """The caller holds the lock."""
    gpus = GpuSnapshot()
    if any(stack.container.cards for stack in incoming):
        outgoing = snapshot.holding_vram(replaced_by_rollback(snapshot, incoming))
        gpus = GpuSnapshot.read(session.host).after_stopping(outgoing, session.runtime)
    plan = plan_rollback(snapshot, gpus, incoming)
    preflight(session, plan, options)
    with Transaction(session, plan, options) as transaction:
        transaction.read_weights_ahead()
        transaction.drain_and_stop()
        transaction.wait_for_vram()
        transaction.start()
        transaction.wait_until_healthy()
        transaction.run_gates()
        state = transaction.commit()
    clean_up(session, state)
    return transaction.result()


def _targets(session: Session, snapshot: Snapshot, name: str | None) -> list[Stack]:
    """Those of the latest stack that has any."""
    for key in reversed(snapshot.select(name)):
        if targets := rollback_targets(session, snapshot, key):
            return targets
    raise Refused("no_previous", "There is no previous stack to go back to.", "Use `club switch VARIANT`.")
