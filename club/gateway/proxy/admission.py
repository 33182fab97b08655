"""Lets a request through to a stack, or makes it wait while a switch or a boot is under way."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass

from club.gateway.chat.target import ModelSelector
from club.gateway.config import GatewayConfig
from club.gateway.proxy import guard
from club.gateway.proxy.background import in_background
from club.gateway.proxy.idle import Waker
from club.gateway.proxy.on_demand import Attempt, OnDemand
from club.gateway.proxy.peers import NO_WAIT
from club.gateway.proxy.stacks import Absent, Upstreams, UpstreamSnapshot
from club.gateway.proxy.upstream import Upstream
from club.gateway.proxy.variants import Variants
from club.gateway.refusal import Refusal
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
    attempt: Attempt | None = None

    def join(self, attempt: Attempt | None) -> None:
        if self.attempt:
            self.attempt.waiters -= 1
        self.attempt = attempt
        if attempt:
            attempt.waiters += 1


class Admission:
    def __init__(
        self, session: Session, config: GatewayConfig, variants: Variants, on_demand: OnDemand | None, waker: Waker
    ) -> None:
        self._waker = waker
        self.stacks = Upstreams(session)
        self.traffic_lock = TrafficLock(session.home)
        self._config = config
        self._variants = variants
        self._on_demand = on_demand
        self._waiting = 0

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
        return NoMatch(snapshot) if scope is None and self.traffic_lock.is_still(generation, scope) else Switching()

    async def _wait(self, waiter: _Waiter, found: Admitted | NoMatch | Switching) -> Upstream:
        if NO_WAIT in waiter.headers:
            raise Refusal(503, "not_ready", "No stack here can answer at once.")
        if self._waiting >= self._config.max_waiting:
            raise Refusal(
                503, "too_many_waiting", f"No stack is ready, and {self._waiting} requests are waiting already."
            )
        deadline = time.monotonic() + self._config.max_wait_s
        self._waiting += 1
        try:
            while not isinstance(found, Admitted):
                if waiter.attempt and waiter.attempt.failure:
                    raise Refusal(502, "switch_failed", waiter.attempt.failure, "model")
                if isinstance(found, NoMatch):
                    await self._refuse_or_start(waiter, found.snapshot)
                if time.monotonic() > deadline:
                    raise self._timeout(waiter.selector, found)
                waiter.on_wait()
                await asyncio.sleep(_POLL_S)
                found = await self._enter(waiter.selector)
            return found.upstream
        finally:
            self._waiting -= 1
            waiter.join(None)

    def _timeout(self, selector: ModelSelector, found: NoMatch | Switching) -> Refusal:
        if isinstance(found, NoMatch) and any(stack.state == "paused" for stack in found.snapshot.awaited(selector)):
            return engine_paused()
        return Refusal(503, "still_switching", f"No stack was ready within {self._config.max_wait_s} s.")

    async def _refuse_or_start(self, waiter: _Waiter, snapshot: UpstreamSnapshot) -> None:
        """Refuses, unless there is something to wait for."""
        selector = waiter.selector
        awaited = snapshot.awaited(selector)
        if any(stack.may_come for stack in awaited) or (waiter.attempt and waiter.attempt.ended_at is None):
            return
        self.stacks.refresh_soon()
        idle = [stack for stack in awaited if stack.state == "idle" and selector.may_wake]
        if idle:
            self._require_key(waiter.headers, list(filter(None, [idle[-1].api_key])))
            waiter.join(self._waker.wake(idle[-1]))
        elif self._on_demand and selector.may_switch and (variants := await self._candidates(selector)):
            variant = self._on_demand.prefer(variants)
            self._check_key(waiter.headers, variant, snapshot)
            waiter.join(self._on_demand.ask_for(variant))
        elif awaited:
            message = _why_absent(awaited[-1], snapshot)
            raise Refusal(503, "stack_not_serving" if snapshot.serving else "nothing_running", message, "model")
        elif selector.variant or snapshot.serving:
            serving = " or ".join(upstream.names[0] for upstream in snapshot.serving.values())
            instead = f", or ask for {serving}" if serving else ""
            raise Refusal(404, "model_not_found", f"{selector.base} is not running. Switch to it{instead}.", "model")
        else:
            raise Refusal(503, "nothing_running", f"No stack is serving. {snapshot.why_none}")

    async def _candidates(self, selector: ModelSelector) -> list[str]:
        if selector.variant:
            return [selector.variant]
        startable = await in_background(self._variants.startable) if selector.variants_with_name else []
        return [variant for variant in selector.variants_with_name if variant in startable]

    def _check_key(self, headers: Mapping[str, str], variant: str, snapshot: UpstreamSnapshot) -> None:
        """Without a key of the gateway's own, a client needs the new stack's key, or else that of a running one."""
        resolved = self._variants.resolved.get(variant)
        if resolved and resolved.settings.api_key:
            keys = [resolved.settings.api_key.value]
        else:
            keys = [key for upstream in snapshot.serving.values() if (key := upstream.client.api_key)]
        self._require_key(headers, keys)

    def _require_key(self, headers: Mapping[str, str], keys: list[str]) -> None:
        if keys and not self._config.api_key and not guard.has_key(headers, keys):
            raise Refusal(401, "invalid_api_key", "Send the stack's key as `Authorization: Bearer KEY`.")


def _why_absent(stack: Absent, snapshot: UpstreamSnapshot) -> str:
    if stack.state == "idle":
        return f"The stack {stack.variant} is idle. A POST to the gateway wakes it, as does `club start {stack.port}`."
    if stack.state == "restarting":
        return f"The stack {stack.variant} keeps crashing: its state is restarting. See `club logs {stack.port}`."
    return f"The stack {stack.variant} does not serve: its state is {stack.state}. {snapshot.why_none}"


def engine_paused() -> Refusal:
    return Refusal(503, "engine_paused", "The engine's container is paused. Run `docker unpause` on it.")
