"""The two ways that a switch ends. Each can be repeated from the journal alone, which is all that recovery does."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

import msgspec
from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_fixed

from club.base.optional import optional_step
from club.base.progress import Progress
from club.errors import ClubError, Problem
from club.gates.of_stack import gate_context
from club.gates.run import run_gates
from club.gates.verdicts import GateResult
from club.rig.docker import DockerLost
from club.stacks import traffic
from club.stacks.diagnosis import diagnose
from club.stacks.journal import Intent, Step
from club.stacks.session import Session
from club.stacks.stack import Stack, names
from club.stacks.state import Entry
from club.switching import readiness
from club.switching.vram import await_need

T = TypeVar("T")


@dataclass
class UndoResult:
    serving: list[Stack] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)  # of those that did not come back


def set_policies(session: Session, stacks: Sequence[Stack]) -> None:
    """A running container with its restart policy on is committed, whatever the files say."""
    for stack in stacks:
        try:
            session.set_restart_policy(stack, stack.spec.restart)
        except ClubError as error:
            if "not running" not in str(error):  # Docker's answer when the engine dies during this very call
                raise
            raise ClubError(
                "engine_died", "The engine died as it was started.", "Read its log for the cause."
            ) from None


def commit(
    session: Session, intent: Intent, failed: bool = False, gates: Mapping[str, Sequence[GateResult]] | None = None
) -> None:
    """This is final: whatever goes wrong here only warns. `gates` has the results of each stack that was tested."""
    if not failed:
        _note(session, intent, "commit")
    try:
        _record(session, intent, failed, gates)
    except OSError as error:
        session.progress.warn(f"Could not save the state ({error.strerror}). The next switch will try again.")
    except ClubError as error:
        if failed and isinstance(error, DockerLost):
            raise
        session.progress.warn(f"Could not clean up, so the next switch will. {error}")


def _record(session: Session, intent: Intent, failed: bool, gates: Mapping[str, Sequence[GateResult]] | None) -> None:
    stacks, state = session.read_stacks()
    entries = {}
    for key in intent.incoming:
        if key in stacks and stacks[key].is_ours:
            statuses: dict[str, str] = {gate.name: gate.status for gate in (gates or {}).get(key, ())}
            proved = gates is None or key in gates
            entries[key] = Entry(stacks[key].variant, intent.previous, failed, proved, statuses)
    state.replace(intent.leaving, entries)
    state.save(session.home)
    session.sweep(state.kept)
    session.journal.close()


def undo(
    session: Session,
    intent: Intent,
    stop_was_cut: bool,
    free_before: Mapping[str, int],
    before_sweep: Callable[[], None] = lambda: None,
) -> UndoResult:
    """Starts the very containers that were stopped; nothing is rendered again."""
    _note(session, intent, "undo")
    stacks, state = _insist(session.read_stacks)
    for key in intent.incoming:
        if key in stacks and stacks[key].container.is_up:
            _insist(partial(readiness.stop, session, stacks[key], at_once=True))
    undone = UndoResult()
    started = []
    for key in intent.restore:
        if key in stacks:
            with _attempt(session, stacks[key], undone):
                _start_again(session, stacks[key], stop_was_cut, free_before)
                started.append(stacks[key])
        else:
            undone.problems.append(Problem("container_gone", "The previous container was removed.", "Switch again."))
    for stack in started:
        with _attempt(session, stack, undone):
            _await_serving(session, stack)
            undone.serving.append(stack)
    with optional_step():
        before_sweep()
    back = {stack.key: state.current.get(stack.key, Entry(stack.variant)) for stack in undone.serving if stack.is_ours}
    given_up = [
        key
        for key in intent.leaving
        if undone.serving and key in state.current and _was_bad(state.current[key], key, intent)
    ]
    newcomers = [key for key in intent.incoming if key not in intent.leaving]
    for key in state.current.keys() & intent.incoming:
        state.current[key] = msgspec.structs.replace(state.current[key], proved=False)
    state.replace([*newcomers, *given_up], back)
    with suppress(OSError):
        state.save(session.home)
    with optional_step():
        session.sweep(state.kept)
        session.journal.close()
    return undone


def _was_bad(entry: Entry, key: str, intent: Intent) -> bool:
    """Whether what it had replaced came back in its place."""
    return key not in intent.restore and (entry.failed or bool(set(entry.replaced) & set(intent.restore)))


def recover(session: Session) -> UndoResult | None:
    """Ends a switch whose process died. Returns None unless that took a rollback."""
    intent = session.journal.unfinished()
    stacks, state = session.read_stacks()
    if intent is None or intent.step == "create":
        if session.journal.is_open:
            session.sweep(state.kept)
            session.journal.close()
        return None
    if intent.step != "undo" and all(key in stacks and _is_committed(stacks[key], intent) for key in intent.incoming):
        commit(session, intent)
        return None
    session.progress.warn(f"The switch to {intent.variant} was cut short, and is being undone.")
    with traffic.pause_traffic(session.home):
        undone = undo(session, intent, stop_was_cut=intent.step == "stop", free_before={})
    if undone.serving:
        session.progress.done(f"{names(undone.serving)} serves again")
    for problem in undone.problems:
        session.progress.warn(problem.message)
    return undone


def _is_committed(stack: Stack, intent: Intent) -> bool:
    has_policy = stack.is_ours and stack.container.restart_policy == stack.spec.restart != "no"
    return stack.container.is_up and (has_policy or intent.step == "commit")


def _note(session: Session, intent: Intent, step: Step) -> None:
    with suppress(OSError):  # a full disk must not keep the rig dark, and recovery can tell these two steps apart
        session.journal.write(intent, step)


def _start_again(session: Session, stack: Stack, stop_was_cut: bool, free_before: Mapping[str, int]) -> None:
    session.progress.working(f"Bringing {stack.variant} back")
    if stop_was_cut and stack.container.is_up:
        # Docker may still be carrying that stop out, and would kill it after we left.
        _insist(partial(readiness.stop, session, stack))
    elif stack.container.is_up:
        return
    await_need(stack, free_before, session.progress)
    try:
        _insist(partial(session.set_restart_policy, stack, stack.spec.restart))
    except ClubError as error:
        if isinstance(error, DockerLost):
            raise
        session.progress.warn(f"{stack.variant} may not start again after a reboot. {error}")
    _insist(partial(session.runtime.start, stack.container))


def _insist(call: Callable[[], T]) -> T:
    """On the way back there is nothing else to try, so a call that Docker refuses is made again."""
    is_refusal = retry_if_exception(
        lambda error: isinstance(error, ClubError) and error.problem.code == "docker_refused"
    )
    return Retrying(retry=is_refusal, stop=stop_after_attempt(3), wait=wait_fixed(0.3), reraise=True)(call)


def _await_serving(session: Session, stack: Stack) -> None:
    readiness.await_healthy(session, stack)
    [result] = run_gates(gate_context(session, stack), ["serves"], Progress())
    if result.status == "fail":
        raise ClubError("gate_failed", result.detail, result.hint)


@contextmanager
def _attempt(session: Session, stack: Stack, undone: UndoResult) -> Iterator[None]:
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
        undone.problems.append(Problem(cause.code, f"{stack.variant} did not come back. {cause.message}", cause.hint))
