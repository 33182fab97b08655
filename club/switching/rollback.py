"""`club rollback`: the same transaction, with the stopped containers as the incoming ones."""

from collections.abc import Mapping, Sequence

from club.errors import NothingServes, Problem, Refused
from club.fit.placement import GpuSnapshot, Placement, VramRequest
from club.stacks.journal import Intent
from club.stacks.lock import locked
from club.stacks.session import Session
from club.stacks.stack import Stack, names
from club.stacks.state import State
from club.stacks.status import select
from club.stacks.way_back import check_way_back, restart_problem, rollback_targets
from club.switching import settle
from club.switching.ports import port_problem
from club.switching.transaction import SwitchOptions, SwitchResult, Transaction, addresses


def rollback(session: Session, name: str | None, options: SwitchOptions) -> SwitchResult:
    with session.interrupts.handled(), locked(session.home, "rollback", session.progress, options.queue):
        with session.interrupts.held():
            undone = settle.recover(session)
        if undone and undone.problems:
            problem = undone.problems[0]
            raise NothingServes(problem.code, problem.message, problem.hint)
        if undone and undone.serving:  # undoing the killed switch was the rollback
            back = undone.serving
            return SwitchResult(names(back), back[0].url, True, downtime_s=None, stacks=addresses(back))
        stacks, state = session.read_stacks()
        return go_back(session, _targets(session, state, stacks, name), options)


def go_back(session: Session, incoming: list[Stack], options: SwitchOptions) -> SwitchResult:
    """The caller holds the lock."""
    stacks, state = session.read_stacks()
    leaving = _in_the_way(incoming, state, stacks)
    outgoing = [stacks[key] for key in leaving if key in stacks and stacks[key].container.is_up]
    placements = _placements(session, incoming, outgoing)
    problems = [problem for stack in incoming for problem in _problems(session, stack, outgoing)]
    for placement in placements:
        problems += [*placement.problems, *([] if options.force else placement.shortages)]
    if problems:
        raise Refused.because(problems)
    check_way_back(session, outgoing, may_ask=not options.force)
    keys = tuple(stack.key for stack in incoming)
    intent = Intent(
        variant=names(incoming),
        incoming=keys,
        leaving=tuple(leaving),
        restore=tuple(stack.key for stack in outgoing),
        previous=tuple(key for key in (*state.last_good(leaving, stacks), *_own_past(state, keys)) if key not in keys),
    )
    return Transaction(session, intent, incoming, outgoing, options, placements, state.current).run()


def _targets(session: Session, state: State, stacks: Mapping[str, Stack], name: str | None) -> list[Stack]:
    """Of the latest stack that has any."""
    for key in reversed(select(state, stacks, name)):
        if targets := rollback_targets(session, key, state.current[key], stacks):
            return targets
    raise Refused("no_previous", "There is no previous stack to go back to.", "Use `club switch VARIANT`.")


def _own_past(state: State, keys: Sequence[str]) -> list[str]:
    """A current stack that is only started again keeps what it replaced."""
    return [earlier for key in keys if key in state.current for earlier in state.current[key].replaced]


def _in_the_way(incoming: Sequence[Stack], state: State, stacks: Mapping[str, Stack]) -> list[str]:
    keys = {stack.key for stack in incoming}
    return [
        key
        for key, entry in state.current.items()
        if keys & set(entry.replaced) or (key in stacks and any(map(stacks[key].shares_with, incoming)))
    ]


def _placements(session: Session, incoming: Sequence[Stack], outgoing: Sequence[Stack]) -> list[Placement]:
    demands = [
        VramRequest(stack.variant, cards, len(cards), stack.spec.vram_mib)
        for stack in incoming
        if (cards := stack.container.cards)
    ]
    if not demands:
        return []
    survey = GpuSnapshot()
    survey.count_as_leaving(session.runtime, outgoing)
    return [survey.place(demand) for demand in demands]


def _problems(session: Session, stack: Stack, outgoing: Sequence[Stack]) -> list[Problem]:
    running, leaving = session.runtime.containers(stopped_too=False), [stack.container for stack in outgoing]
    found = [problem for port in stack.container.ports if (problem := port_problem(port, running, leaving))]
    return found + ([problem] if (problem := restart_problem(session, stack)) else [])
