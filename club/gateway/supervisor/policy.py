"""Decides what the gateway does to the rig next. Pure: it reads no clock, and changes nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from club.stacks.stack_state import StackState

Verb = Literal["switch", "start", "stop"]
Cause = Literal["request", "idle", "dashboard"]

_BRIEF_COOL_OFF_S = 3
_FAILED_SWITCH_COOL_OFF_S = 120  # or a client's retries would take the rig down again and again


@dataclass(frozen=True)
class Action:
    verb: Verb
    target: str  # a variant to switch to; the port or the variant of a stack to start or stop
    cause: Cause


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


@dataclass(frozen=True)
class CurrentStack:
    variant: str
    port: int
    state: StackState
    unused_s: float = 0  # for how long its engine was seen to do nothing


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
class Policy:
    min_stay_s: float
    idle_s: float | None  # after which an unused stack is stopped

    def next_action(self, situation: Situation, now: float) -> Action | None:
        """The dashboard goes first, then requests in the order of their arrival, and last the idle stacks."""
        if situation.is_changing:
            return None
        demand = sorted(situation.demand, key=lambda each: each.since)
        wanted = [each.action for each in demand if not each.is_met]
        if pressed := [action for action in wanted if action.cause == "dashboard"]:
            return pressed[0]
        if any(each.is_met for each in demand):  # a stack gets the requests that it was started for
            return None
        for action in wanted:
            is_due = not (action.verb == "switch" and self._must_stay(situation, now))
            if is_due and is_possible(action, situation.stacks) and not recent_failure(action, situation.outcomes, now):
                return action
        return self._idle_stop(situation.stacks)

    def _must_stay(self, situation: Situation, now: float) -> bool:
        return any(
            now - outcome.ended_at < self.min_stay_s
            for outcome in situation.outcomes
            if (outcome.action.verb, outcome.action.cause) == ("switch", "request") and not outcome.failure
        )

    def _idle_stop(self, stacks: Sequence[CurrentStack]) -> Action | None:
        for stack in stacks:
            if self.idle_s and stack.state.can_answer and stack.unused_s >= self.idle_s:
                return Action("stop", str(stack.port), "idle")
        return None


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
    if outcome.failure is None:
        return 0
    if outcome.failure.is_refusal:
        return _BRIEF_COOL_OFF_S
    if outcome.action.verb == "switch":
        return _FAILED_SWITCH_COOL_OFF_S
    return max(_BRIEF_COOL_OFF_S, outcome.ended_at - outcome.began_at)  # a failed start has stopped no other stack
