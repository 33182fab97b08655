"""Which containers a rollback would start, and whether they still can."""

from contextlib import suppress
from pathlib import Path

from club.errors import Problem
from club.stacks.diagnosis import weights_problem
from club.stacks.inputs import Inputs
from club.stacks.session import Session
from club.stacks.snapshot import Snapshot
from club.stacks.stack import Stack


def rollback_targets(session: Session, snapshot: Snapshot, key: str) -> list[Stack]:
    """For one current stack. Empty if there is nothing to go back to."""
    entry = snapshot.state.current[key]
    stack = snapshot.stacks.get(key)
    earlier = [stack for stack in snapshot.existing(entry.replaced) if not snapshot.state_of(stack.key).holds_port]
    if stack is None or snapshot.state_of(key).holds_port or entry.phase == "failed":
        return earlier
    # It was stopped by hand or did not come back, so it is the last thing that served.
    can_restart = entry.phase == "tested" and not restart_problem(session, stack)
    return [stack] if can_restart or not earlier else earlier


def restart_problem(session: Session, stack: Stack) -> Problem | None:
    """Why this container would not boot again, as far as its files show."""
    hint = "Put the file back, or switch to another variant."
    if problem := weights_problem(stack):
        return Problem(problem.code, f"{stack.variant} cannot start again. {problem.message}", hint)
    inputs = Inputs.load(session.folder(stack.key))
    for path in (*stack.container.bind_sources, *(inputs.models if inputs else ())):
        with suppress(PermissionError):  # the engine runs as root, and may see what this user cannot
            if not Path(path).exists():
                return Problem("no_weights", f"{stack.variant} cannot start again: {path} is gone.", hint)
    return None
