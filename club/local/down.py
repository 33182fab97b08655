"""`club down`: stops stacks, and removes their containers and files."""

from contextlib import suppress

from club.backend.options import SwitchOptions
from club.local import readiness
from club.local.commit import remove_unused
from club.local.recovery import recover
from club.stacks import traffic
from club.stacks.conversations import remove_conversations
from club.stacks.last_run import save_last_runs
from club.stacks.session import Session


def down(session: Session, name: str | None, options: SwitchOptions) -> tuple[list[str], list[str]]:
    """Returns the variants that were running or asleep, and all that it removed."""
    with session.lock("down", options.queue):
        if name is not None:  # the other stacks stay, so a killed switch must be ended properly
            recover(session)
        snapshot = session.read_stacks()
        leaving = snapshot.select_with_sleepers(name)
        running = snapshot.with_process(leaving)
        current = snapshot.state.current
        removed = [(current.get(key) or snapshot.stacks[key]).variant for key in leaving]
        with traffic.pause_traffic(session.home, traffic.SwitchScope(snapshot.state.others(leaving))):
            readiness.drain_and_stop(session, running, options.now)
        with suppress(OSError):  # `down` must work on a full disk
            save_last_runs(session, snapshot)
        previous = snapshot.existing([key for each in leaving if each in current for key in current[each].replaced])
        remove_conversations(session.home, None if name is None else {*removed, *(stack.variant for stack in previous)})
        snapshot.state.replace(leaving, {})
        session.journal.close()
        remove_unused(session, snapshot.state)
        with suppress(OSError):  # on a full disk, `status` shows the stack as missing, which it is
            snapshot.state.save(session.home)
        return [stack.variant for stack in running], removed
