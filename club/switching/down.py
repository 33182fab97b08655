"""`club down`: stop, and leave nothing behind."""

from contextlib import suppress

from club.stacks import traffic
from club.stacks.lock import locked
from club.stacks.session import Session
from club.stacks.status import select
from club.switching import readiness, settle
from club.switching.transaction import SwitchOptions


def down(session: Session, name: str | None, options: SwitchOptions) -> list[str]:
    """Returns the variants that were running."""
    with session.interrupts.handled(), locked(session.home, "down", session.progress, options.queue):
        if name is not None:  # the other stacks stay, so a switch that was cut short must be ended properly
            with session.interrupts.held():
                settle.recover(session)
        stacks, state = session.read_stacks()
        leaving = select(state, stacks, name)
        running = [stacks[key] for key in leaving if key in stacks and stacks[key].container.is_up]
        limit_s = 0 if options.now else max((stack.spec.drain_timeout for stack in running), default=0)
        with traffic.pause_traffic(
            session.home, traffic.SwitchScope(tuple(key for key in state.current if key not in leaving))
        ):
            busy = readiness.drain(session, running, limit_s)
            session.interrupts.ignore_from_now()
            for stack in running:
                session.progress.working(f"Stopping {stack.variant}")
                readiness.stop(session, stack, at_once=stack.key in busy)
        state.replace(leaving, {})
        session.journal.close()
        session.sweep(state.kept)
        with suppress(OSError):  # on a full disk, `status` shows the stack as missing, which it is
            state.save(session.home)
        return [stack.variant for stack in running]
