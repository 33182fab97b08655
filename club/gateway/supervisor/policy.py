"""Decides what the gateway does to the rig next. Pure: it reads no clock, and changes nothing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from club.stacks.stack_state import StackState

Verb = Literal["switch", "start", "stop", "rollback"]
Cause = Literal["request", "idle", "dashboard"]

NO_ROOM = "no_room"  # the code of a switch that would have to evict more than it may
_BRIEF_COOL_OFF_S = 3
_FAILED_SWITCH_COOL_OFF_S = 120  # or a client's retries would take the rig down again and again


@dataclass(frozen=True)
class Action:
    verb: Verb
    target: str  # a variant to switch to; the port or the variant of a stack to start, stop or roll back
    cause: Cause
    task: str = "chat"  # of the model that is wanted

    @property
    def keeps_others(self) -> bool:
        """Only a button's switch to a chat model replaces what runs, whether there is room or not."""
        return self.cause == "request" or self.task != "chat"


@dataclass(frozen=True)
class Failure:
    code: str
    message: str
    is_refusal: bool = False  # nothing was stopped or started


@dataclass(frozen=True)
class Outcome:
    action: Action
    began_at: float
    ended_at: float
    failure: Failure | None = None
    asked_at: float = -math.inf  # by the first request that waited for it
    postponed_until: float | None = None  # it found no room, but there may be some once a minimum stay has ended


@dataclass(frozen=True)
class CurrentStack:
    variant: str
    port: int
    state: StackState
    unused_s: float | None = None  # for how long its engine was seen to do nothing
    idle_s: float | None = None  # its own limit for that
    used_at: float = -math.inf  # infinite while it is in use
    task: str = "chat"
    is_pinned: bool = False
    can_return: bool = True  # a request can start its variant again, which is not so for a source that was never added
    key: str = ""


@dataclass(frozen=True)
class Demand:
    """One waiting request, or one press of a button."""

    action: Action
    since: float
    is_met: bool = False  # the action has ended, and the request is about to be sent


@dataclass(frozen=True)
class Situation:
    stacks: Sequence[CurrentStack] = ()
    demand: Sequence[Demand] = ()
    outcomes: Sequence[Outcome] = ()  # the latest of each action, the most recent last
    is_changing: bool = False  # an action or somebody's command is under way


@dataclass(frozen=True)
class Turn:
    """An action, with what it may take away to make room. The switch knows the sizes, and takes as few as will do."""

    action: Action
    asked_at: float = -math.inf
    evictable: Sequence[CurrentStack] = ()  # the least recently used first
    stay_ends_at: float | None = None  # from then on, one more could go

    def outcome(self, began_at: float, ended_at: float, failure: Failure | None) -> Outcome:
        postponed_until = self.stay_ends_at if failure and failure.code == NO_ROOM else None
        return Outcome(self.action, began_at, ended_at, failure, self.asked_at, postponed_until)


@dataclass(frozen=True)
class Policy:
    min_stay_s: float
    idle_s: float | None  # after which an unused stack is stopped, unless it has its own limit

    def next_turn(self, situation: Situation, now: float) -> Turn | None:
        """The dashboard goes first, then the requests, and last the idle stacks."""
        if situation.is_changing:
            return None
        wanted = _in_order([each for each in situation.demand if not each.is_met], situation.outcomes)
        if pressed := [each.action for each in wanted if each.action.cause == "dashboard"]:
            return Turn(pressed[0])
        if any(each.is_met for each in situation.demand):  # a stack gets the requests that it was started for
            return None
        for demand in wanted:
            if is_possible(demand.action, situation.stacks) and _is_due(demand.action, situation.outcomes, now):
                return self._turn_for(demand, situation, now)
        return self._idle_stop(situation.stacks)

    def idle_limit_s(self, own_limit_s: float | None) -> float:
        return (self.idle_s or math.inf) if own_limit_s is None else own_limit_s

    def _turn_for(self, demand: Demand, situation: Situation, now: float) -> Turn:
        action = demand.action
        if action.verb != "switch":  # an idle stack has kept its room
            return Turn(action, demand.since)
        evictable = []
        stay_ends = []
        for stack in sorted(situation.stacks, key=lambda stack: stack.used_at):
            if not _may_evict(action, stack):
                continue
            if (end := self._end_of_stay(stack, demand, situation.outcomes)) > now:
                stay_ends.append(end)
            else:
                evictable.append(stack)
        return Turn(action, demand.since, evictable, min(stay_ends, default=None))

    def _end_of_stay(self, stack: CurrentStack, against: Demand, outcomes: Sequence[Outcome]) -> float:
        """A stack has none against a request that it overtook, or small models could keep a large one out for ever."""
        for outcome in outcomes:
            has_brought_it = outcome.action == Action("switch", stack.variant, "request", stack.task)
            if has_brought_it and not outcome.failure and stack.state.can_answer and outcome.asked_at <= against.since:
                return outcome.ended_at + self.min_stay_s
        return -math.inf

    def _idle_stop(self, stacks: Sequence[CurrentStack]) -> Turn | None:
        for stack in stacks:
            is_unused = stack.unused_s is not None and stack.unused_s >= self.idle_limit_s(stack.idle_s)
            if stack.state.can_answer and is_unused:
                return Turn(Action("stop", str(stack.port), "idle"))
        return None


def _may_evict(action: Action, stack: CurrentStack) -> bool:
    """One chat model can stand in for another, but nothing stands in for an embedder that is gone for good."""
    return not stack.is_pinned and (action.task == "chat" if stack.task == "chat" else stack.can_return)


def _in_order(demand: Sequence[Demand], outcomes: Sequence[Outcome]) -> list[Demand]:
    """In the order of arrival, except that any other task may overtake the waiting chats, once for each action."""
    first_chat_at = min((each.since for each in demand if each.action.task == "chat"), default=math.inf)
    had_turn = {outcome.action for outcome in outcomes if outcome.began_at >= first_chat_at and not outcome.failure}
    return sorted(demand, key=lambda each: (each.action.task == "chat" or each.action in had_turn, each.since))


def _is_due(action: Action, outcomes: Sequence[Outcome], now: float) -> bool:
    is_postponed = any(each.action == action and now < (each.postponed_until or now) for each in outcomes)
    return not (is_postponed or recent_failure(action, outcomes, now))


def is_possible(action: Action, stacks: Sequence[CurrentStack]) -> bool:
    """A request wakes an idle stack, and switches to a variant that has no stack or has crashed. Nothing else.

    So it never undoes a stop by hand, and never restarts a stack that somebody may be looking into.
    """
    if action.cause != "request":
        return True
    if action.verb == "start":
        return any(str(stack.port) == action.target and stack.state.is_idle for stack in stacks)
    return all(stack.state.has_crashed for stack in stacks if stack.variant == action.target)


def recent_failure(action: Action, outcomes: Sequence[Outcome], now: float) -> Failure | None:
    """While there is one, a request gets it in place of another attempt."""
    for outcome in outcomes:
        if outcome.action == action and action.cause == "request" and now - outcome.ended_at < _cool_off_s(outcome):
            return outcome.failure
    return None


def _cool_off_s(outcome: Outcome) -> float:
    if outcome.failure is None or outcome.postponed_until:
        return 0
    if outcome.failure.is_refusal:
        return _BRIEF_COOL_OFF_S
    if outcome.action.verb == "switch":
        return _FAILED_SWITCH_COOL_OFF_S
    return max(_BRIEF_COOL_OFF_S, outcome.ended_at - outcome.began_at)  # a failed start has stopped no other stack
