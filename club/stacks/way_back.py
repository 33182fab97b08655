"""Which containers a rollback would start, and whether they still can."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from club.errors import Problem, Refused
from club.stacks.diagnosis import weights_problem
from club.stacks.inputs import Inputs
from club.stacks.session import Session
from club.stacks.stack import Stack
from club.stacks.state import Entry


def rollback_targets(session: Session, key: str, entry: Entry, stacks: Mapping[str, Stack]) -> list[Stack]:
    """For one current stack. Empty if there is nothing to go back to."""
    stack = stacks.get(key)
    earlier = [stacks[key] for key in entry.replaced if key in stacks and not stacks[key].container.is_up]
    if stack is None or stack.container.is_up or entry.failed:
        return earlier
    # It was stopped by hand or did not come back, so it is the last thing that served.
    return [stack] if not earlier or (entry.proved and not restart_problem(session, stack)) else earlier


def restart_problem(session: Session, stack: Stack) -> Problem | None:
    """Why this container would not boot again, as far as its files show."""
    hint = "Put it back, or switch afresh."
    if problem := weights_problem(stack):
        return Problem(problem.code, f"{stack.variant} cannot start again. {problem.message}", hint)
    inputs = Inputs.load(session.folder(stack.key))
    for path in (*stack.container.bind_sources, *(inputs.models if inputs else ())):
        with suppress(PermissionError):  # the engine runs as root, and may see what this user cannot
            if not Path(path).exists():
                return Problem("no_weights", f"{stack.variant} cannot start again: {path} is gone.", hint)
    return None


def check_way_back(session: Session, stacks: Sequence[Stack], may_ask: bool) -> None:
    """Before `stacks` are stopped: a running engine does not notice that its files are gone."""
    problems = [problem for stack in stacks if (problem := restart_problem(session, stack))]
    for problem in problems:
        session.progress.warn(f"There is no way back: if the new stack fails, nothing will serve. {problem.message}")
    if problems and may_ask and not session.progress.confirm("Stop it anyway?"):
        raise Refused.because([Problem("no_way_back", problems[0].message, "Put the file back, or add --force.")])
