"""`club down`: stops stacks, and removes their containers and files."""

from contextlib import suppress

from club.stacks import traffic
from club.stacks.session import Session
from club.switching import readiness
from club.switching.commit import remove_unused
from club.switching.options import SwitchOptions
from club.switching.recovery import recover


def down(session: Session, name: str | None, options: SwitchOptions) -> list[str]:
    """Returns the variants that were running."""
    with session.lock("down", options.queue):
        if name is not None:  # the other stacks stay, so a killed switch must be ended properly
            recover(session)
        snapshot = session.read_stacks()
        leaving = snapshot.select(name)
        running = snapshot.up(leaving)
        limit_s = 0 if options.now else max((stack.spec.drain_timeout for stack in running), default=0)
        with traffic.pause_traffic(session.home, traffic.SwitchScope(snapshot.state.others(leaving))):
            busy = readiness.drain(session, running, limit_s)
            session.interrupts.ignore_from_now()
            for stack in running:
                session.progress.working(f"Stopping {stack.variant}")
                readiness.stop(session, stack, at_once=stack.key in busy)
        snapshot.state.replace(leaving, {})
        session.journal.close()
        remove_unused(session, snapshot.state)
        with suppress(OSError):  # on a full disk, `status` shows the stack as missing, which it is
            snapshot.state.save(session.home)
        return [stack.variant for stack in running]
