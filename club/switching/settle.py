"""The two ways that a switch ends. Each can be repeated from the journal alone, which is all that recovery does."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import msgspec

from club.errors import ClubError, Problem
from club.gates.run import run_gates
from club.progress import Progress
from club.rig.daemon import DockerLost
from club.switching import readiness, traffic
from club.switching.diagnosis import diagnose
from club.switching.journal import Intent, Step
from club.switching.proof import subject_of
from club.switching.rig import Rig
from club.switching.stack import Stack, names
from club.switching.state import Entry
from club.switching.vram import await_need


@dataclass
class Undone:
    serving: list[Stack] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)  # of those that did not come back


def set_policies(rig: Rig, stacks: Sequence[Stack]) -> None:
    """A running container with its restart policy on is committed, whatever the files say."""
    for stack in stacks:
        try:
            rig.set_restart_policy(stack, stack.expected.restart)
        except ClubError as error:
            if "not running" not in str(error):  # Docker's answer when the engine dies during this very call
                raise
            raise ClubError(
                "engine_died", "The engine died as it was started.", "Read its log for the cause."
            ) from None


def commit(rig: Rig, intent: Intent, failed: bool = False, proved: bool = True) -> None:
    if not failed:
        _note(rig, intent, "commit")
    try:
        _record(rig, intent, failed, proved)
    except OSError as error:
        rig.progress.warn(f"Could not save the state ({error.strerror}). The next switch will try again.")
    except DockerLost:
        if failed:
            raise
        rig.progress.warn("Docker stopped answering before the tidying up. The next switch will do it.")


def _record(rig: Rig, intent: Intent, failed: bool, proved: bool) -> None:
    stacks, state = rig.look()
    entries = {
        key: Entry(stacks[key].variant, intent.previous, failed, proved)
        for key in intent.incoming
        if key in stacks and stacks[key].is_ours
    }
    state.replace(intent.leaving, entries)
    state.save(rig.home)
    rig.sweep(state.kept)
    rig.journal.close()


def undo(
    rig: Rig,
    intent: Intent,
    stop_was_cut: bool,
    free_before: Mapping[str, int],
    before_sweep: Callable[[], None] = lambda: None,
) -> Undone:
    """Starts the very containers that were stopped; nothing is rendered again."""
    _note(rig, intent, "undo")
    stacks, state = rig.look()
    for key in intent.incoming:
        if key in stacks and stacks[key].container.is_up:
            readiness.stop(rig, stacks[key], at_once=True)
    undone = Undone()
    started = []
    for key in intent.restore:
        if key in stacks:
            with _attempt(rig, stacks[key], undone):
                _start_again(rig, stacks[key], stop_was_cut, free_before)
                started.append(stacks[key])
        else:
            undone.problems.append(Problem("container_gone", "The previous container was removed.", "Switch again."))
    for stack in started:
        with _attempt(rig, stack, undone):
            _await_serving(rig, stack)
            undone.serving.append(stack)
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
        state.save(rig.home)
    rig.sweep(state.kept)
    rig.journal.close()
    return undone


def _was_bad(entry: Entry, key: str, intent: Intent) -> bool:
    """Whether what it had replaced came back in its place."""
    return key not in intent.restore and (entry.failed or bool(set(entry.replaced) & set(intent.restore)))


def recover(rig: Rig) -> Undone | None:
    """Ends a switch whose process died. Returns None unless that took a rollback."""
    intent = rig.journal.unfinished()
    stacks, state = rig.look()
    if intent is None or intent.step == "create":
        if rig.journal.is_open:
            rig.sweep(state.kept)
            rig.journal.close()
        return None
    if intent.step != "undo" and all(key in stacks and _is_committed(stacks[key], intent) for key in intent.incoming):
        commit(rig, intent)
        return None
    rig.progress.warn(f"The switch to {intent.variant} was cut short, and is being undone.")
    with traffic.held_back(rig.home):
        undone = undo(rig, intent, stop_was_cut=intent.step == "stop", free_before={})
    if undone.serving:
        rig.progress.done(f"{names(undone.serving)} serves again")
    for problem in undone.problems:
        rig.progress.warn(problem.message)
    return undone


def _is_committed(stack: Stack, intent: Intent) -> bool:
    has_policy = stack.is_ours and stack.container.restart_policy == stack.expected.restart != "no"
    return stack.container.is_up and (has_policy or intent.step == "commit")


def _note(rig: Rig, intent: Intent, step: Step) -> None:
    with suppress(OSError):  # a full disk must not keep the rig dark, and recovery can tell these two steps apart
        rig.journal.write(intent, step)


def _start_again(rig: Rig, stack: Stack, stop_was_cut: bool, free_before: Mapping[str, int]) -> None:
    rig.progress.working(f"Bringing {stack.variant} back")
    if stop_was_cut and stack.container.is_up:
        readiness.stop(rig, stack)  # Docker may still be carrying that stop out, and would kill it after we left
    elif stack.container.is_up:
        return
    await_need(stack, free_before, rig.progress)
    rig.set_restart_policy(stack, stack.expected.restart)
    rig.daemon.start(stack.container)


def _await_serving(rig: Rig, stack: Stack) -> None:
    readiness.await_healthy(rig, stack)
    [result] = run_gates(subject_of(rig, stack), ["serves"], Progress())
    if result.status == "fail":
        raise ClubError("gate_failed", result.detail, result.hint)


@contextmanager
def _attempt(rig: Rig, stack: Stack, undone: Undone) -> Iterator[None]:
    """Records why a stack did not come back, and stops it so that it does not restart for ever."""
    try:
        yield
    except DockerLost:
        raise
    except ClubError as error:
        rig.daemon.stop(stack.container, 0)
        cause = diagnose(rig, stack).problem or error.problem
        undone.problems.append(Problem(cause.code, f"{stack.variant} did not come back. {cause.message}", cause.hint))
