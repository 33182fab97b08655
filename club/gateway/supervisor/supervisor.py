"""Collects what clients want of the rig, asks the policy, and has one action at a time carried out."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from club.backend.options import GatewayTerms
from club.gateway.background import in_background
from club.gateway.config import GatewayConfig
from club.gateway.refusal import Refusal
from club.gateway.supervisor.executor import Executor
from club.gateway.supervisor.idle import IdleWatch
from club.gateway.supervisor.permission import may_start_or_stop, may_switch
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
from club.gateway.upstreams.stacks import UpstreamSnapshot
from club.gateway.upstreams.variants import Variants
from club.stacks import lock
from club.stacks.session import Session

_POLL_S = 0.05
_LONGEST_IDLE_POLL_S = 10
_KEPT_LINES = 60
_NEEDS_KEY = Failure("invalid_api_key", "Send the stack's key as `Authorization: Bearer KEY`.", is_refusal=True)
# The status and the code that a client gets, by the code of the failure. Any other failure is a 502.
_ANSWERS = {
    "invalid_api_key": (401, "invalid_api_key"),
    "stopped_by_user": (503, "stack_not_serving"),
    "still_busy": (503, "still_switching"),
}


@dataclass(eq=False)
class Ticket:
    """A client's wish for an action. If it is done and has no failure, the client looks at the stacks again."""

    action: Action
    since: float
    keys: Sequence[str] = field(repr=False)  # those that the client sent
    is_done: bool = False
    failure: Failure | None = None
    lines: deque[str] = field(default_factory=lambda: deque(maxlen=_KEPT_LINES))  # the action's progress

    def finish(self, failure: Failure | None) -> None:
        self.is_done = True
        self.failure = failure


def refusal_for(failure: Failure) -> Refusal:
    status, code = _ANSWERS.get(failure.code, (502, "switch_failed"))
    return Refusal(status, code, failure.message, None if status == 401 else "model")


class Supervisor:
    def __init__(
        self,
        session: Session,
        config: GatewayConfig,
        variants: Variants,
        read_stacks: Callable[[], Awaitable[UpstreamSnapshot]],
        executor: Executor,
        log: Callable[[str], None],
    ) -> None:
        self._session = session
        self._config = config
        self._variants = variants
        self._read_stacks = read_stacks
        self._executor = executor
        self._log = log
        self._policy = Policy(config.min_stay_s, config.idle_s)
        self._idle = IdleWatch()
        self._tickets: list[Ticket] = []
        self._outcomes: dict[Action, Outcome] = {}  # the most recent last
        self._has_news = asyncio.Event()

    async def ask(self, action: Action, keys: Sequence[str], since: float) -> Ticket | None:
        """None if no request may cause this now. Raises Refusal. A request must `withdraw` its ticket."""
        snapshot = await self._read_stacks()
        ticket = Ticket(action, since, keys)
        if not await self._is_permitted(ticket, snapshot):
            raise refusal_for(_NEEDS_KEY)
        if not is_possible(action, self._current_stacks(snapshot)):
            return None
        if failure := recent_failure(action, list(self._outcomes.values()), time.monotonic()):
            raise refusal_for(failure)
        self._tickets.append(ticket)
        self._has_news.set()
        return ticket

    def withdraw(self, ticket: Ticket) -> None:
        """An action that nobody waits for on its turn is dropped."""
        self._tickets.remove(ticket)

    def prefer(self, variants: Sequence[str]) -> str:
        """Of several that serve one model, the one that is coming, or that was used last."""
        coming = [ticket.action for ticket in self._tickets if not ticket.is_done]
        used = [outcome.action for outcome in reversed(self._outcomes.values()) if not outcome.failure]
        return next((action.target for action in (*coming, *used) if action.target in variants), variants[0])

    async def run(self) -> None:
        """Until it is cancelled."""
        read_idle_at = time.monotonic()
        idle_poll_s = min(self._config.idle_s / 4, _LONGEST_IDLE_POLL_S) if self._config.idle_s else None
        while True:
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._has_news.wait(), _POLL_S if self._tickets else idle_poll_s)
            self._has_news.clear()
            try:
                if idle_poll_s and time.monotonic() - read_idle_at >= idle_poll_s:
                    read_idle_at = time.monotonic()
                    await self._idle.read((await self._read_stacks()).serving.values())
                await self._take_turn()
            except Exception as bug:  # noqa: BLE001 - it must outlive a full disk or a lack of file descriptors
                for ticket in self._open_tickets:
                    self._finish(ticket, Failure("internal_error", f"The gateway could not change the rig: {bug!r}"))

    @property
    def _open_tickets(self) -> list[Ticket]:
        return [ticket for ticket in self._tickets if not ticket.is_done]

    async def _take_turn(self) -> None:
        snapshot = await self._read_stacks()
        stacks = self._current_stacks(snapshot)
        for ticket in self._open_tickets:
            if not is_possible(ticket.action, stacks):  # the rig has changed, so its request needs something else
                self._finish(ticket, None)
        situation = Situation(
            stacks=stacks,
            demand=[Demand(ticket.action, ticket.since, is_met=ticket.is_done) for ticket in self._tickets],
            outcomes=list(self._outcomes.values()),
            is_changing=lock.holder(self._session.home) is not None,
        )
        if action := self._policy.next_action(situation, time.monotonic()):
            await self._carry_out(action, snapshot)

    async def _carry_out(self, action: Action, snapshot: UpstreamSnapshot) -> None:
        for ticket in self._tickets_for(action):  # again, since a stack with a key may have come meanwhile
            if not await self._is_permitted(ticket, snapshot):
                self._finish(ticket, _NEEDS_KEY)
        tickets = self._tickets_for(action)
        if not tickets and action.cause != "idle":
            return
        self._log(self._announcement(action, snapshot))
        began_at = time.monotonic()
        failure = await in_background(partial(self._execute, action, tickets, snapshot))
        if action.cause == "idle":
            self._idle.start_over(action.target)
            if failure:
                self._log(failure.message)
        elif action.cause == "request" and failure and failure.code == "rig_changed":
            return  # it gets another turn, with the keys checked again
        self._outcomes.pop(action, None)
        self._outcomes[action] = Outcome(action, began_at, time.monotonic(), failure)
        for ticket in self._tickets_for(action):
            self._finish(ticket, failure)

    def _execute(self, action: Action, tickets: Sequence[Ticket], snapshot: UpstreamSnapshot) -> Failure | None:
        """Blocks."""
        is_on_demand = (action.verb, action.cause) == ("switch", "request")
        sent_keys = (key for ticket in tickets for key in ticket.keys)
        terms = GatewayTerms(
            current_stacks=tuple(snapshot.rig.state.current),
            known_keys=tuple(dict.fromkeys((*sent_keys, *snapshot.known_keys))),
            is_on_demand=is_on_demand,
            max_wait_s=self._config.max_wait_s,
        )
        settings = self._variants.settings_for(action.target) if is_on_demand else []
        return self._executor.run(action, settings, terms, tickets[0].lines.append if tickets else lambda _: None)

    def _finish(self, ticket: Ticket, failure: Failure | None) -> None:
        ticket.finish(failure)
        if ticket.action.cause == "dashboard":  # no request waits for it
            self.withdraw(ticket)

    def _tickets_for(self, action: Action) -> list[Ticket]:
        return [ticket for ticket in self._open_tickets if ticket.action == action]

    async def _is_permitted(self, ticket: Ticket, snapshot: UpstreamSnapshot) -> bool:
        def check() -> bool:
            if ticket.action.verb != "switch":
                return may_start_or_stop(snapshot.rig, ticket.action.target, ticket.keys)
            variant = self._variants.canonical_name(ticket.action.target)
            return may_switch(self._session, snapshot.rig, variant, self._variants.configured_key(variant), ticket.keys)

        return bool(self._config.api_key) or await in_background(check)  # the gateway's key was checked at the door

    def _current_stacks(self, snapshot: UpstreamSnapshot) -> list[CurrentStack]:
        unused_s = {upstream.key: self._idle.unused_s.get(upstream, 0) for upstream in snapshot.serving.values()}
        return [
            CurrentStack(stack.variant, stack.port, snapshot.states[stack.key], unused_s.get(stack.key, 0))
            for stack in snapshot.rig.existing(snapshot.states)
        ]

    def _announcement(self, action: Action, snapshot: UpstreamSnapshot) -> str:
        on_port = (stack.variant for stack in self._current_stacks(snapshot) if str(stack.port) == action.target)
        variant = next(on_port, action.target)
        doing = {"switch": "Switching to", "start": "Starting", "stop": "Stopping"}[action.verb]
        why = {
            "request": " for a request",
            "idle": f", which has been idle for {self._config.idle_s} s",
            "dashboard": " for the dashboard",
        }
        return f"{doing} {variant}{why[action.cause]}"
