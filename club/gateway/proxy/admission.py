"""Lets a request through to a stack, or makes it wait while a switch or a boot is under way."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial

from club.gateway.background import in_background
from club.gateway.chat.target import ModelSelector
from club.gateway.config import GatewayConfig
from club.gateway.guard import sent_keys
from club.gateway.proxy import unanswered
from club.gateway.proxy.peers import NO_WAIT
from club.gateway.refusal import Refusal
from club.gateway.supervisor.executor import Executor
from club.gateway.supervisor.policy import Action
from club.gateway.supervisor.supervisor import Supervisor, Ticket, refusal_for
from club.gateway.upstreams.stacks import Absent, Upstreams, UpstreamSnapshot
from club.gateway.upstreams.upstream import Upstream
from club.gateway.upstreams.variants import Variants
from club.stacks.session import Session
from club.stacks.traffic import TrafficLock

_POLL_S = 0.02


@dataclass(frozen=True)
class Admitted:
    upstream: Upstream


@dataclass(frozen=True)
class NoMatch:
    snapshot: UpstreamSnapshot


class Switching:
    pass


@dataclass
class _Waiter:
    selector: ModelSelector
    headers: Mapping[str, str]
    on_wait: Callable[[], None]
    since: float = field(default_factory=time.monotonic)
    ticket: Ticket | None = None


class Admission:
    def __init__(
        self,
        session: Session,
        config: GatewayConfig,
        variants: Variants,
        executor: Executor,
        log: Callable[[str], None],
    ) -> None:
        self.stacks = Upstreams(session)
        self.traffic_lock = TrafficLock(session.home)
        self.supervisor = Supervisor(session, config, variants, self.current, executor, log)
        self._config = config
        self._variants = variants
        self._waiting: Counter[tuple[str, ...]] = Counter()  # by tasks, so that chats cannot crowd the others out

    @asynccontextmanager
    async def admitted(
        self, selector: ModelSelector, headers: Mapping[str, str], on_wait: Callable[[], None] = lambda: None
    ) -> AsyncIterator[Upstream]:
        """No switch stops the stack until this ends, short of its drain_timeout. `on_wait` precedes each pause."""
        found = await self._enter(selector)
        upstream = (
            found.upstream
            if isinstance(found, Admitted)
            else await self._wait(_Waiter(selector, headers, on_wait), found)
        )
        try:
            yield upstream
        finally:
            self.traffic_lock.leave(upstream.key)

    async def current(self) -> UpstreamSnapshot:
        """During a switch, what was there before it."""
        if self.stacks.is_stale(generation := self.traffic_lock.generation) and self.traffic_lock.scope is None:
            await self.stacks.snapshot(generation)
        return self.stacks.last

    async def _enter(self, selector: ModelSelector) -> Admitted | NoMatch | Switching:
        generation = self.traffic_lock.generation
        scope = self.traffic_lock.scope if self.stacks.is_stale(generation) else None  # it is stale throughout a switch
        snapshot = await (
            self.stacks.snapshot(generation) if scope is None else self.stacks.snapshot_during_switch(scope, generation)
        )
        if upstream := snapshot.choose(selector, scope):
            return Admitted(upstream) if self.traffic_lock.enter(upstream.key, generation, scope) else Switching()
        is_settled = scope is None or not snapshot.depends_on(scope, selector)
        return NoMatch(snapshot) if is_settled and self.traffic_lock.is_still(generation, scope) else Switching()

    async def _wait(self, waiter: _Waiter, found: Admitted | NoMatch | Switching) -> Upstream:
        if NO_WAIT in waiter.headers:
            raise Refusal(503, "not_ready", "No stack here can answer at once.")
        tasks = waiter.selector.tasks
        if self._waiting[tasks] >= self._config.max_waiting:
            message = f"No stack is ready, and {self._waiting[tasks]} requests are waiting already."
            raise Refusal(503, "too_many_waiting", message)
        is_pending = False  # read before the stacks are, so that a finished action is never judged by an older look
        self._waiting[tasks] += 1
        try:
            while not isinstance(found, Admitted):
                if waiter.ticket and waiter.ticket.failure:
                    raise refusal_for(waiter.ticket.failure)
                if isinstance(found, NoMatch) and not is_pending:
                    self._hand_ticket(waiter, await self._refuse_or_ask(waiter, found.snapshot))
                if time.monotonic() - waiter.since > self._config.max_wait_s:
                    raise self._timeout(waiter.selector, found)
                waiter.on_wait()
                await asyncio.sleep(_POLL_S)
                is_pending = waiter.ticket is not None and not waiter.ticket.is_done
                found = await self._enter(waiter.selector)
            return found.upstream
        finally:
            self._waiting[tasks] -= 1
            self._hand_ticket(waiter, None)

    def _hand_ticket(self, waiter: _Waiter, ticket: Ticket | None) -> None:
        if waiter.ticket:
            self.supervisor.withdraw(waiter.ticket)
        waiter.ticket = ticket

    def _timeout(self, selector: ModelSelector, found: NoMatch | Switching) -> Refusal:
        if isinstance(found, NoMatch) and any(stack.state == "paused" for stack in found.snapshot.awaited(selector)):
            return unanswered.engine_paused()
        return Refusal(503, "still_switching", f"No stack was ready within {self._config.max_wait_s} s.")

    async def _refuse_or_ask(self, waiter: _Waiter, snapshot: UpstreamSnapshot) -> Ticket | None:
        """Refuses, unless a stack is on its way or the supervisor will bring one."""
        unanswered.check_task(waiter.selector, snapshot, self._variants)
        awaited = snapshot.awaited(waiter.selector)
        if any(stack.may_come for stack in awaited):
            return None
        self.stacks.refresh_soon()
        action = await self._action_for(waiter.selector, awaited) if snapshot.has_docker else None
        if action and (ticket := await self.supervisor.ask(action, sent_keys(waiter.headers), waiter.since)):
            return ticket
        if action and (await self.current()).states != snapshot.states:
            return None  # the rig changed while it asked
        raise unanswered.why(waiter.selector, awaited, snapshot)

    async def _action_for(self, selector: ModelSelector, awaited: list[Absent]) -> Action | None:
        idle = [stack for stack in awaited if stack.stack_state.is_idle]
        if idle and selector.may_wake:
            return Action("start", str(idle[-1].port), "request", idle[-1].spec.task)
        if not (self._config.on_demand and selector.may_switch):
            return None
        if selector.variant:
            return self._switch_to(selector.variant)
        variants = [
            variant
            for variant in selector.variants_with_name
            if self._variants.would_serve(variant, selector.base) and selector.suits(self._variants.tasks[variant])
        ]
        if awaited:  # no other variant with its name may stand in for a stack that was stopped
            variants = [stack.variant for stack in awaited if stack.variant in variants]
        elif variants:  # if none fits, the switch says why
            startable = partial(self._variants.startable, variants)
            if not (downloaded := await in_background(lambda: startable() or startable(must_fit=False))):
                raise unanswered.not_downloaded(selector, variants)
            variants = downloaded
        return self._switch_to(self.supervisor.prefer(variants)) if variants else None

    def _switch_to(self, variant: str) -> Action:
        return Action("switch", variant, "request", self._variants.tasks.get(variant, "chat"))
