"""The supervisor's policy, with no clock, thread or Docker."""

import math
import random
from dataclasses import dataclass, replace
from itertools import combinations

import pytest

from club.gateway.supervisor.policy import (
    NO_ROOM,
    Action,
    CurrentStack,
    Demand,
    Failure,
    Outcome,
    Policy,
    Situation,
    is_possible,
    recent_failure,
)
from club.stacks.stack_state import StackState

POLICY = Policy(min_stay_s=30, idle_s=100)
SERVING = StackState("serving", holds_port=True)
IDLE = StackState("stopped", stopped_by="idle")
STOPPED = StackState("stopped", stopped_by="user")
CRASHED = StackState("stopped", has_crashed=True)
TO_A, TO_B = (Action("switch", name, "request") for name in "ab")
WAKE = Action("start", "1", "request")
TO_EMBEDDER = Action("switch", "e", "request", "embed")


def next_action(situation, now, policy=POLICY):
    turn = policy.next_turn(situation, now)
    return turn and turn.action


def evictable(situation, now=0):
    return [stack.variant for stack in POLICY.next_turn(situation, now).evictable]


def test_requests_take_turns_in_the_order_of_their_arrival_and_a_button_goes_first():
    demand = [Demand(TO_B, since=2), Demand(TO_A, since=1)]
    assert next_action(Situation(demand=demand), 3) == TO_A
    pressed = Action("switch", "c", "dashboard")
    assert next_action(Situation(demand=[*demand, Demand(pressed, since=3)]), 3) == pressed


def test_a_variant_gets_its_requests_and_its_minimum_stay_which_holds_no_wake_up():
    came = Situation([CurrentStack("a", 2, SERVING)], [Demand(TO_B, 1)], [Outcome(TO_A, 0, ended_at=10)])
    assert [evictable(came, now) for now in (39, 40)] == [[], ["a"]]
    refused = POLICY.next_turn(came, 11).outcome(11, 12, Failure(NO_ROOM, "", is_refusal=True))
    came = replace(came, outcomes=[*came.outcomes, refused])
    assert [next_action(came, now) for now in (39, 40)] == [None, TO_B]
    assert recent_failure(TO_B, came.outcomes, 12) is None
    assert next_action(replace(came, demand=[Demand(TO_B, 1), Demand(TO_A, 2, is_met=True)]), 40) is None
    with_idle = replace(came, stacks=[CurrentStack("c", 1, IDLE)], demand=[Demand(TO_B, 1), Demand(WAKE, 2)])
    assert next_action(with_idle, 11) == WAKE


@pytest.mark.parametrize(
    ("state", "allowed"),
    [
        (IDLE, WAKE),
        (CRASHED, TO_A),
        (STOPPED, None),
        (StackState("stopped"), None),
        (StackState("restarting", holds_port=True), None),
        (StackState("unhealthy", holds_port=True), None),
        (StackState("failed"), None),
    ],
)
def test_a_request_brings_back_only_an_idle_or_crashed_stack(state, allowed):
    situation = Situation([CurrentStack("a", 1, state)], [Demand(TO_A, 0), Demand(WAKE, 0)])
    assert next_action(situation, 0) == allowed


@pytest.mark.parametrize(
    ("action", "is_refusal", "cool_off_s"), [(TO_A, False, 120), (TO_A, True, 3), (WAKE, False, 50), (WAKE, True, 3)]
)
def test_a_failure_is_not_repeated_at_once(action, is_refusal, cool_off_s):
    failed = Outcome(action, began_at=0, ended_at=50, failure=Failure("boot_crashed", "", is_refusal))
    situation = Situation([CurrentStack("b", 1, IDLE)], [Demand(action, 0)], [failed])
    assert [next_action(situation, 50 + cool_off_s + late) for late in (-1, 0)] == [None, action]


@pytest.mark.parametrize(
    ("gateways_s", "own_s", "stopped_after_s"),
    [(100, None, 100), (None, None, None), (100, 500, 500), (None, 5, 5), (100, math.inf, None), (None, 0, 0)],
)
def test_a_stacks_own_idle_limit_outranks_the_gateways(gateways_s, own_s, stopped_after_s):
    def is_stopped(unused_s):
        situation = Situation([CurrentStack("a", 1, SERVING, unused_s, own_s)])
        return next_action(situation, 0, Policy(0, gateways_s)) == Action("stop", "1", "idle")

    assert next(filter(is_stopped, range(1000)), None) == stopped_after_s
    assert not is_stopped(None)


def test_the_least_recently_used_goes_first_but_never_a_pinned_one_nor_a_chat_for_an_embedder():
    stacks = [
        CurrentStack("busy", 1, SERVING, used_at=math.inf, task="rerank"),
        CurrentStack("recent", 2, SERVING, used_at=9, task="embed"),
        CurrentStack("pinned", 3, SERVING, used_at=1, task="embed", is_pinned=True),
        CurrentStack("chat", 4, SERVING, used_at=5, can_return=False),
        CurrentStack("never added", 6, SERVING, task="embed", can_return=False),
        CurrentStack("idle", 5, IDLE, task="complete"),
    ]
    assert evictable(Situation(stacks, [Demand(TO_A, 0)])) == ["idle", "chat", "recent", "busy"]
    assert evictable(Situation(stacks, [Demand(TO_EMBEDDER, 0)])) == ["idle", "recent", "busy"]


def test_an_embedder_overtakes_a_waiting_chat_but_only_once():
    situation = Situation(demand=[Demand(TO_A, 1), Demand(TO_EMBEDDER, 5)])
    assert next_action(situation, 6) == TO_EMBEDDER
    assert next_action(replace(situation, outcomes=[Outcome(TO_EMBEDDER, 2, 3)]), 6) == TO_A


@dataclass(frozen=True)
class Model:
    port: int
    gib: int
    task: str = "chat"
    is_pinned: bool = False


CARD_GIB = 24
MODELS = {
    "a": Model(1, 21),
    "b": Model(2, 18),
    "c": Model(3, 4),
    "broken": Model(4, 20),
    "d": Model(5, 2, "embed"),
    "e": Model(6, 3, "embed"),
    "f": Model(7, 2, "rerank"),
    "pinned": Model(8, 2, "embed", is_pinned=True),
}
STAY_S = 4
LONGEST_ACTION_S = 3


@dataclass
class Request:
    variant: str
    since: int
    action: Action | None = None
    is_met: bool = False


@dataclass(frozen=True)
class Eviction:
    stack: CurrentStack
    by: Action
    stayed_s: int
    had_overtaken: bool  # it was asked for later than the model that evicts it


class Simulation:
    """One card, one step a second. A switch takes the fewest stacks that make room, of those that it is offered."""

    def __init__(self):
        self.policy = Policy(STAY_S, idle_s=3)
        self.now = 0
        self.stacks = {}  # by variant
        self.requests = []
        self.outcomes = {}
        self.under_way = []  # turns, each with its start and end
        self.held = set()  # the variants that are stopped by hand
        self.came = {}  # by variant: when it was asked for, and when it came
        self.evictions = []
        self._bring("pinned")

    def step(self, event, variant, takes_s):
        self.now += 1
        self._happen(event, variant)
        self._finish_turns()
        self.requests = [request for request in self.requests if self._still_waits(request)]
        demand = [Demand(each.action, each.since, each.is_met) for each in self.requests]
        stacks = list(self.stacks.values())
        situation = Situation(stacks, demand, list(self.outcomes.values()), is_changing=bool(self.under_way))
        if turn := self.policy.next_turn(situation, self.now):
            is_refused = turn.action.verb == "switch" and self._leaving(turn) is None
            self.under_way.append((turn, self.now, self.now + (1 if is_refused else takes_s)))
        self.stacks = {name: replace(stack, unused_s=stack.unused_s + 1) for name, stack in self.stacks.items()}

    def _bring(self, variant):
        model = MODELS[variant]
        idle_s = math.inf if model.is_pinned else None
        self.stacks[variant] = CurrentStack(
            variant, model.port, SERVING, 0, idle_s, self.now, model.task, model.is_pinned
        )

    def _change(self, variant, **changes):
        self.stacks[variant] = replace(self.stacks[variant], **changes)

    def _happen(self, event, variant):
        stack = self.stacks.get(variant)
        if event == "request":
            self.requests.append(Request(variant, self.now))
        elif not stack or stack.is_pinned or self.under_way:  # a command waits for the lock
            return
        elif event in ("stop", "start"):
            self._change(variant, state=STOPPED if event == "stop" else SERVING)
            (self.held.add if event == "stop" else self.held.discard)(variant)
        elif event == "crash" and stack.state.can_answer:
            self._change(variant, state=CRASHED)

    def _finish_turns(self):
        for turn, began_at, ended_at in [each for each in self.under_way if each[2] <= self.now]:
            self.under_way.remove((turn, began_at, ended_at))
            self.outcomes.pop(turn.action, None)
            outcome = self.outcomes[turn.action] = turn.outcome(began_at, ended_at, self._take_effect(turn, began_at))
            for request in self.requests:
                request.is_met |= request.action == turn.action and not outcome.postponed_until

    def _leaving(self, turn):
        """None if there is no room."""
        offered = [stack.variant for stack in turn.evictable if stack.variant not in self.held]
        for leaving in (each for count in range(len(offered) + 1) for each in combinations(offered, count)):
            if sum(MODELS[name].gib for name in {*self.stacks, turn.action.target} - set(leaving)) <= CARD_GIB:
                return [name for name in leaving if name != turn.action.target]
        return None

    def _take_effect(self, turn, began_at):
        action = turn.action
        if action.verb != "switch":
            [variant] = (name for name, model in MODELS.items() if str(model.port) == action.target)
            self._change(variant, state=SERVING if action.verb == "start" else IDLE, unused_s=0)
        elif (leaving := self._leaving(turn)) is None:
            return Failure(NO_ROOM, "", is_refusal=True)
        elif action.target == "broken":
            return Failure("boot_crashed", "")
        else:
            for name in leaving:
                asked_at, came_at = self.came[name]
                self.evictions.append(
                    Eviction(self.stacks.pop(name), action, began_at - came_at, asked_at > turn.asked_at)
                )
            self._bring(action.target)
            self.came[action.target] = turn.asked_at, self.now
        return None

    def _still_waits(self, request):
        """If not, it was answered or refused. It asks even for what is stopped by hand, until the next step."""
        stack = self.stacks.get(request.variant)
        task = MODELS[request.variant].task
        if stack and stack.state.can_answer and not self.under_way:
            self._change(request.variant, unused_s=0, used_at=self.now)
            return False
        if stack and stack.state.can_answer:
            request.action = Action("switch", request.variant, "request", task)
            return True
        is_new = request.action is None
        verb, target = ("start", str(stack.port)) if stack and stack.state.is_idle else ("switch", request.variant)
        request.action = Action(verb, target, "request", task)
        request.is_met = False
        has_failed = recent_failure(request.action, list(self.outcomes.values()), self.now)
        return not has_failed and (is_new or is_possible(request.action, list(self.stacks.values())))


EVENTS = ["request"] * 20 + ["stop", "start", "start", "crash", "nothing"]
# Each other model gets at most one turn ahead of a request, besides the one that is under way.
LONGEST_WAIT_S = (len(MODELS) + 1) * (LONGEST_ACTION_S + STAY_S + 1)


@pytest.mark.parametrize("seed", range(20))
def test_no_request_starves_and_only_what_may_go_is_evicted(seed):
    chance = random.Random(seed)
    popularity = [0.02 + chance.random() ** 3 for _ in MODELS]
    rig = Simulation()
    for _ in range(400):
        [variant] = chance.choices(list(MODELS), popularity)
        rig.step(chance.choice(EVENTS), variant, takes_s=chance.randint(1, LONGEST_ACTION_S))
        assert len(rig.under_way) <= 1
        assert rig.held <= {stack.variant for stack in rig.stacks.values() if stack.state == STOPPED}
        assert rig.stacks["pinned"].state == SERVING
        assert max((rig.now - request.since for request in rig.requests), default=0) <= LONGEST_WAIT_S
    for eviction in rig.evictions:
        assert eviction.stack.task != "chat" or eviction.by.task == "chat"
        assert eviction.stayed_s >= STAY_S or eviction.had_overtaken or not eviction.stack.state.can_answer
