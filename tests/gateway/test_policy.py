"""The supervisor's policy, with no clock, thread or Docker."""

import random
from dataclasses import dataclass, replace

import pytest

from club.gateway.supervisor.policy import (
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


def test_requests_take_turns_in_the_order_of_their_arrival_and_a_button_goes_first():
    demand = [Demand(TO_B, since=2), Demand(TO_A, since=1)]
    assert POLICY.next_action(Situation(demand=demand), 3) == TO_A
    pressed = Action("switch", "c", "dashboard")
    assert POLICY.next_action(Situation(demand=[*demand, Demand(pressed, since=3)]), 3) == pressed


def test_a_variant_gets_its_requests_and_its_minimum_stay_which_holds_no_wake_up():
    came = Situation([CurrentStack("a", 2, SERVING)], [Demand(TO_B, 1)], [Outcome(TO_A, 0, ended_at=10)])
    assert [POLICY.next_action(came, now) for now in (39, 40)] == [None, TO_B]
    assert POLICY.next_action(replace(came, demand=[Demand(TO_B, 1), Demand(TO_A, 2, is_met=True)]), 40) is None
    with_idle = replace(came, stacks=[CurrentStack("c", 1, IDLE)], demand=[Demand(TO_B, 1), Demand(WAKE, 2)])
    assert POLICY.next_action(with_idle, 11) == WAKE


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
    assert POLICY.next_action(situation, 0) == allowed


@pytest.mark.parametrize(
    ("action", "is_refusal", "cool_off_s"), [(TO_A, False, 120), (TO_A, True, 3), (WAKE, False, 50), (WAKE, True, 3)]
)
def test_a_failure_is_not_repeated_at_once(action, is_refusal, cool_off_s):
    failed = Outcome(action, began_at=0, ended_at=50, failure=Failure("boot_crashed", "", is_refusal))
    situation = Situation([CurrentStack("b", 1, IDLE)], [Demand(action, 0)], [failed])
    assert [POLICY.next_action(situation, 50 + cool_off_s + late) for late in (-1, 0)] == [None, action]


def test_an_unused_stack_is_stopped_only_with_an_idle_limit():
    def decided(policy, unused_s):
        return policy.next_action(Situation([CurrentStack("a", 1, SERVING, unused_s)]), 0)

    assert [decided(POLICY, 99), decided(POLICY, 100)] == [None, Action("stop", "1", "idle")]
    assert decided(Policy(0, None), 10**6) is None


PORTS = {"a": 1, "b": 1, "c": 1, "d": 2, "e": 2, "broken": 1}
STAY_S = 4
LONGEST_ACTION_S = 3


@dataclass
class Request:
    variant: str
    since: int
    action: Action | None = None
    is_met: bool = False


class Simulation:
    """Two ports, one step a second. A switch replaces the stack on its variant's port."""

    def __init__(self):
        self.policy = Policy(STAY_S, idle_s=3)
        self.now = 0
        self.stacks = {}  # by port
        self.requests = []
        self.outcomes = {}
        self.under_way = []  # actions, each with its start and end
        self.held = set()  # the variants that are stopped by hand

    def step(self, event, variant, takes_s):
        self.now += 1
        self._happen(event, variant)
        self._finish_actions()
        self.requests = [request for request in self.requests if self._still_waits(request)]
        demand = [Demand(each.action, each.since, each.is_met) for each in self.requests]
        stacks = list(self.stacks.values())
        situation = Situation(stacks, demand, list(self.outcomes.values()), is_changing=bool(self.under_way))
        if action := self.policy.next_action(situation, self.now):
            self.under_way.append((action, self.now, self.now + takes_s))
        self.stacks = {port: replace(stack, unused_s=stack.unused_s + 1) for port, stack in self.stacks.items()}

    def _happen(self, event, variant):
        stack = self.stacks.get(PORTS[variant])
        if event == "request":
            self.requests.append(Request(variant, self.now))
        elif event in ("stop", "start") and stack and not self.under_way:  # a command waits for the lock
            self.stacks[stack.port] = CurrentStack(stack.variant, stack.port, STOPPED if event == "stop" else SERVING)
            (self.held.add if event == "stop" else self.held.discard)(stack.variant)
        elif event == "crash" and stack and stack.state.can_answer and not self.under_way:
            self.stacks[stack.port] = replace(stack, state=CRASHED)

    def _finish_actions(self):
        for action, began_at, ended_at in [each for each in self.under_way if each[2] <= self.now]:
            self.under_way.remove((action, began_at, ended_at))
            self.outcomes.pop(action, None)
            self.outcomes[action] = Outcome(action, began_at, ended_at, self._take_effect(action))
            for request in self.requests:
                request.is_met |= request.action == action

    def _take_effect(self, action):
        port = PORTS[action.target] if action.verb == "switch" else int(action.target)
        old = self.stacks.get(port)
        if action.verb != "switch":
            self.stacks[port] = CurrentStack(old.variant, port, SERVING if action.verb == "start" else IDLE)
        elif old and old.state == STOPPED and old.variant != action.target:  # only the switch knows what it replaces
            return Failure("stopped_by_user", "", is_refusal=True)
        elif action.target == "broken":
            return Failure("boot_crashed", "")
        else:
            self.stacks[port] = CurrentStack(action.target, port, SERVING)
        return None

    def _still_waits(self, request):
        """If not, it was answered or refused. It asks even for what is stopped by hand, until the next step."""
        stack = self.stacks.get(PORTS[request.variant])
        is_its_own = stack is not None and stack.variant == request.variant
        if is_its_own and stack.state.can_answer and not self.under_way:
            self.stacks[stack.port] = replace(stack, unused_s=0)
            return False
        if is_its_own and stack.state.can_answer:
            request.action = Action("switch", request.variant, "request")
            return True
        is_new = request.action is None
        is_idle = is_its_own and stack.state.is_idle
        verb, target = ("start", str(stack.port)) if is_idle else ("switch", request.variant)
        request.action = Action(verb, target, "request")
        request.is_met = False
        has_failed = recent_failure(request.action, list(self.outcomes.values()), self.now)
        return not has_failed and (is_new or is_possible(request.action, list(self.stacks.values())))


EVENTS = ["request"] * 20 + ["stop", "start", "start", "crash", "nothing"]
# Ahead of a request are at most one action for each other variant, and the one that is under way.
LONGEST_WAIT_S = (len(PORTS) + 1) * (LONGEST_ACTION_S + STAY_S + 1)


@pytest.mark.parametrize("seed", range(20))
def test_no_request_starves_a_stop_by_hand_holds_and_no_two_actions_overlap(seed):
    chance = random.Random(seed)
    popularity = [chance.random() ** 3 for _ in PORTS]
    rig = Simulation()
    for _ in range(400):
        [variant] = chance.choices(list(PORTS), popularity)
        rig.step(chance.choice(EVENTS), variant, takes_s=chance.randint(1, LONGEST_ACTION_S))
        assert len(rig.under_way) <= 1
        assert rig.held <= {stack.variant for stack in rig.stacks.values() if stack.state == STOPPED}
        assert max((rig.now - request.since for request in rig.requests), default=0) <= LONGEST_WAIT_S
