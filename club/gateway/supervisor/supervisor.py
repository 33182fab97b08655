"""Collects what clients want of the rig, asks the policy, and has one action at a time carried out."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from club.backend.options import GatewayTerms
from club.gateway.background import in_background
from club.gateway.config import GatewayConfig
from club.gateway.refusal import Refusal
from club.gateway.supervisor.executor import Executor
from club.gateway.supervisor.idle import IdleWatch
from club.gateway.supervisor.permission import may_start_or_stop, may_switch, may_use, variants_of_rollback
from club.gateway.supervisor.policy import (
    NO_ROOM,
    Action,
    CurrentStack,
    Demand,
    Failure,
    Outcome,
    Policy,
    Situation,
    Turn,
    is_possible,
    recent_failure,
)
from club.gateway.upstreams.stacks import UpstreamSnapshot
from club.gateway.upstreams.upstream import Upstream
from club.gateway.upstreams.variants import Variants
from club.stacks import lock
from club.stacks.session import Session

_POLL_S = 0.05
_KEPT_LINES = 60
_NEEDS_KEY = Failure("invalid_api_key", "Send the stack's key as `Authorization: Bearer KEY`.", is_refusal=True)
# The status and the code that a client gets, by the code of the failure. Any other failure is a 502.
_ANSWERS = {
    "invalid_api_key": (401, "invalid_api_key"),
    "stopped_by_user": (503, "stack_not_serving"),
    "still_busy": (503, "still_switching"),
    NO_ROOM: (503, NO_ROOM),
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
        self._tickets: list[Ticket] = []
        self._outcomes: dict[Action, Outcome] = {}  # the most recent last
        self._has_news = asyncio.Event()
        self._idle = IdleWatch(
            self._policy, read_stacks, self._is_changing, self._has_news.set, may_evict=config.on_demand
        )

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

    async def require_key_for(self, variant: str, keys: Sequence[str]) -> None:
        """The key that a switch to it would need. Raises Refusal."""
        ticket = Ticket(Action("switch", variant, "dashboard"), time.monotonic(), keys)
        if not await self._is_permitted(ticket, await self._read_stacks()):
            raise refusal_for(_NEEDS_KEY)

    async def task_of(self, variant: str) -> str:
        await in_background(self._variants.refresh)
        return self._variants.tasks.get(variant, "chat")

    def withdraw(self, ticket: Ticket) -> None:
        """An action that nobody waits for on its turn is dropped."""
        self._tickets.remove(ticket)

    def prefer(self, variants: Sequence[str]) -> str:
        """Of several that serve one model, the one that is coming, or that was used last."""
        coming = [ticket.action for ticket in self._tickets if not ticket.is_done]
        used = [outcome.action for outcome in reversed(self._outcomes.values()) if not outcome.failure]
        return next((action.target for action in (*coming, *used) if action.target in variants), variants[0])

    def may_use(self, upstream: Upstream, keys: Sequence[str]) -> bool:
        return bool(self._config.api_key) or may_use(upstream.client.api_key, keys)

    def keep_for(self, upstream: Upstream, idle_s: float, keys: Sequence[str]) -> bool:
        """Sets for how long the stack may be unused, until it stops. False if this client may not."""
        use = upstream.use
        if not self.may_use(upstream, keys):
            return False
        if use.must_stay:
            return idle_s == self._policy.idle_limit_s(use.idle_s)
        if use.asked_idle_s != idle_s:
            use.asked_idle_s = idle_s
            self.look_again()
        return True

    def unload_at(self, upstream: Upstream) -> float | None:
        """By the wall clock, if nobody uses it until then. None is never."""
        limit_s = self._policy.idle_limit_s(upstream.use.idle_s)
        return None if limit_s == math.inf else time.time() + limit_s - max(0, time.monotonic() - upstream.use.used_at)

    def look_again(self) -> None:
        """When the stacks may have changed."""
        self._idle.look_again()

    async def run(self) -> None:
        """Until it is cancelled."""
        await asyncio.gather(self._idle.run(), self._take_turns())

    async def _take_turns(self) -> None:
        while True:
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._has_news.wait(), _POLL_S if self._tickets else None)
            self._has_news.clear()
            try:
                await self._take_turn()
            except Exception as bug:  # noqa: BLE001 - it must outlive a full disk or a lack of file descriptors
                for ticket in self._open_tickets:
                    self._finish(ticket, Failure("internal_error", f"The gateway could not change the rig: {bug!r}"))

    @property
    def _open_tickets(self) -> list[Ticket]:
        return [ticket for ticket in self._tickets if not ticket.is_done]

    def _is_changing(self) -> bool:
        return lock.holder(self._session.home) is not None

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
            is_changing=self._is_changing(),
        )
        if turn := self._policy.next_turn(situation, time.monotonic()):
            await self._carry_out(turn, snapshot)

    async def _carry_out(self, turn: Turn, snapshot: UpstreamSnapshot) -> None:
        action = turn.action
        for ticket in self._tickets_for(action):  # again, since a stack with a key may have come meanwhile
            if not await self._is_permitted(ticket, snapshot):
                self._finish(ticket, _NEEDS_KEY)
        tickets = self._tickets_for(action)
        if not tickets and action.cause != "idle":
            return
        self._log(self._announcement(action, snapshot))
        began_at = time.monotonic()
        failure = await in_background(partial(self._execute, turn, tickets, snapshot))
        self.look_again()
        if action.cause == "idle":
            self._after_idle_stop(action, failure, snapshot)
        elif action.cause == "request" and failure and failure.code == "rig_changed":
            return  # it gets another turn, with the keys checked again
        self._outcomes.pop(action, None)
        outcome = self._outcomes[action] = turn.outcome(began_at, time.monotonic(), failure)
        if outcome.postponed_until:
            self._log(f"There is no room for {action.target} yet, so it waits for the end of a --min-stay")
            return
        for ticket in self._tickets_for(action):
            self._finish(ticket, failure)

    def _after_idle_stop(self, action: Action, failure: Failure | None, snapshot: UpstreamSnapshot) -> None:
        """The stack may have outlasted the attempt."""
        for upstream in snapshot.serving.values():
            if upstream.client.url.endswith(f":{action.target}"):
                upstream.use.start_over()
                if failure:  # with a limit of 0, it would be tried again without a pause
                    upstream.use.asked_idle_s = None
        if failure:
            self._log(failure.message)

    def _execute(self, turn: Turn, tickets: Sequence[Ticket], snapshot: UpstreamSnapshot) -> Failure | None:
        """Blocks."""
        action = turn.action
        is_on_demand = (action.verb, action.cause) == ("switch", "request")
        sent_keys = (key for ticket in tickets for key in ticket.keys)
        terms = GatewayTerms(
            current_stacks=tuple(snapshot.rig.state.current),
            known_keys=tuple(dict.fromkeys((*sent_keys, *snapshot.known_keys))),
            is_on_demand=is_on_demand,
            max_wait_s=self._config.max_wait_s,
            evictable=tuple(stack.key for stack in turn.evictable if stack.used_at < math.inf),
            evictable_busy=tuple(stack.key for stack in turn.evictable if stack.used_at == math.inf),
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
        action = ticket.action
        rig = snapshot.rig

        def may_switch_to(variant: str) -> bool:
            return may_switch(self._session, rig, variant, self._variants.configured_key(variant), ticket.keys)

        def check() -> bool:
            if action.verb == "switch":
                return may_switch_to(self._variants.canonical_name(action.target))
            if action.verb == "rollback" and (variants := variants_of_rollback(self._session, rig, action.target)):
                return all(map(may_switch_to, variants))
            return may_start_or_stop(rig, action.target, ticket.keys)

        return bool(self._config.api_key) or await in_background(check)  # the gateway's key was checked at the door

    def _announcement(self, action: Action, snapshot: UpstreamSnapshot) -> str:
        stack = next((stack for stack in self._current_stacks(snapshot) if str(stack.port) == action.target), None)
        verbs = {"switch": "Switching to", "start": "Starting", "stop": "Stopping", "rollback": "Rolling back"}
        doing = verbs[action.verb]
        why = {
            "request": " for a request",
            "idle": f", which has been idle for {self._policy.idle_limit_s(stack.idle_s if stack else None):.0f} s",
            "dashboard": " for the dashboard",
        }
        return f"{doing} {stack.variant if stack else action.target}{why[action.cause]}"

    def _current_stacks(self, snapshot: UpstreamSnapshot) -> list[CurrentStack]:
        uses = {upstream.key: upstream.use for upstream in snapshot.serving.values()}
        found = []
        for stack in snapshot.rig.existing(snapshot.states):
            current = CurrentStack(
                stack.variant,
                stack.port,
                snapshot.states[stack.key],
                task=stack.spec.task,
                is_pinned=stack.spec.pin,
                can_return=stack.variant in self._variants.names,
                key=stack.key,
            )
            if use := uses.get(stack.key):
                current = replace(current, unused_s=use.unused_s, idle_s=use.idle_s, used_at=use.used_at)
            elif current.state.name == "starting":  # somebody has just asked for it
                current = replace(current, used_at=math.inf)
            found.append(current)
        return found
