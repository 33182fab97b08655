"""`club down`: stop, and leave nothing behind."""

from contextlib import suppress

from club.stacks import traffic
from club.stacks.lock import locked
from club.stacks.session import Rig
from club.stacks.status import select
from club.switching import readiness, settle
from club.switching.transaction import Options


def down(rig: Rig, name: str | None, options: Options) -> list[str]:
    """Returns the variants that were running."""
    with rig.interrupts.handled(), locked(rig.home, "down", rig.progress, options.queue):
        if name is not None:  # the other stacks stay, so a switch that was cut short must be ended properly
            with rig.interrupts.held():
                settle.recover(rig)
        stacks, state = rig.look()
        leaving = select(state, stacks, name)
        running = [stacks[key] for key in leaving if key in stacks and stacks[key].container.is_up]
        limit_s = 0 if options.now else max((stack.expected.drain_timeout for stack in running), default=0)
        with traffic.held_back(rig.home, traffic.Spared(tuple(key for key in state.current if key not in leaving))):
            busy = readiness.drain(rig, running, limit_s)
            rig.interrupts.ignore_from_now()
            for stack in running:
                rig.progress.working(f"Stopping {stack.variant}")
                readiness.stop(rig, stack, at_once=stack.key in busy)
        state.replace(leaving, {})
        rig.journal.close()
        rig.sweep(state.kept)
        with suppress(OSError):  # on a full disk, `status` shows the stack as missing, which it is
            state.save(rig.home)
        return [stack.variant for stack in running]
