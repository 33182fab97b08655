"""Brings the previous stacks back. Recovery can repeat this from the journal alone."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_fixed

from club.base.optional import optional_step
from club.base.progress import Progress
from club.errors import ClubError, Problem
from club.gates.of_stack import gate_context
from club.gates.run import run_gates
from club.local import keep_cache, readiness, sleep, vram
from club.local.commit import remove_unused
from club.rig.runtime import DockerLost
from club.stacks.diagnosis import diagnose
from club.stacks.journal import Intent
from club.stacks.session import Session
from club.stacks.stack import Stack

T = TypeVar("T")


@dataclass
class UndoResult:
    serving: list[Stack] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)  # of the stacks that did not come back


def undo(
    session: Session,
    intent: Intent,
    was_stopping: bool,
    free_before: Mapping[str, int],
    before_removal: Callable[[], None] = lambda: None,
) -> UndoResult:
    """Wakes or starts the same containers that served before. Nothing is rendered again."""
    session.progress.step("undo")
    session.journal.write_if_possible(intent, "undo")
    snapshot = _retry(session.read_stacks)
    for stack in snapshot.holding_port(intent.incoming):
        _retry(partial(readiness.stop, session, stack, at_once=True))
    result = UndoResult()
    if any(key not in snapshot.stacks for key in intent.restore):
        result.problems.append(Problem("container_gone", "The previous container was removed.", "Switch again."))
    refilled: set[str] = set()  # the cards on which a stack is back already
    # One at a time, since vLLM counts what a neighbour takes during its boot as its own. A sleeper cannot adapt.
    for stack in sorted(snapshot.existing(intent.restore), key=lambda stack: not stack.container.is_asleep):
        still_runs = snapshot.state_of(stack.key).holds_port and stack.key not in intent.incoming
        with _recording_failure(session, stack, result):
            session.progress.working(f"Bringing {stack.variant} back")
            # Docker may still be carrying out a stop, and would kill the engine after club has exited. An engine that
            # can sleep may have been left halfway into its sleep, or halfway out.
            if still_runs and (was_stopping or stack.spec.sleep):
                _retry(partial(readiness.stop, session, stack))
                still_runs = False
            if not still_runs:
                if not _wake(session, stack, intent) and refilled.isdisjoint(stack.container.cards):
                    vram.wait_before_restart(session, stack, free_before)
                _enable_restarts(session, stack)
                _retry(partial(session.runtime.start, stack.container))  # does nothing if it is awake
            refilled.update(stack.container.cards)
            _wait_until_serving(session, stack)
            keep_cache.restore(session, [stack])
            result.serving.append(stack)
    with optional_step():
        before_removal()
    snapshot.state.record_undo(intent, result.serving)
    with suppress(OSError):
        snapshot.state.save(session.home)
    with optional_step():
        remove_unused(session, snapshot.state)
        session.journal.close()
    return result


def _wake(session: Session, stack: Stack, intent: Intent) -> bool:
    if not stack.container.is_asleep:
        return False
    gates = [name for name in stack.spec.gates.split() if name in sleep.QUICK_GATES]
    return sleep.try_to_wake(session, stack, gates, intent.restore) is not None


def _enable_restarts(session: Session, stack: Stack) -> None:
    try:
        _retry(partial(session.set_restart_policy, stack, stack.spec.restart))
    except DockerLost:
        raise
    except ClubError as error:
        session.progress.warn(f"{stack.variant} may not start again after a reboot. {error}")


def _retry(call: Callable[[], T]) -> T:
    """There is no other way back, so a call that Docker refuses is made again."""

    def is_refusal(error: BaseException) -> bool:
        return isinstance(error, ClubError) and error.problem.code == "docker_refused"

    retrying = Retrying(
        retry=retry_if_exception(is_refusal), stop=stop_after_attempt(3), wait=wait_fixed(0.3), reraise=True
    )
    return retrying(call)


def _wait_until_serving(session: Session, stack: Stack) -> None:
    readiness.wait_until_healthy(session, stack)
    [result] = run_gates(gate_context(session, stack), ["serves"], Progress())
    if result.status == "fail":
        raise ClubError("gate_failed", result.detail, result.hint)


@contextmanager
def _recording_failure(session: Session, stack: Stack, result: UndoResult) -> Iterator[None]:
    """Records why a stack did not come back, and stops it so that it does not restart for ever."""
    try:
        yield
    except DockerLost:
        raise
    except ClubError as error:
        cause = error.problem
        with optional_step():
            session.runtime.stop(stack.container, 0)
            cause = diagnose(session, stack).problem or cause
        result.problems.append(Problem(cause.code, f"{stack.variant} did not come back. {cause.message}", cause.hint))
