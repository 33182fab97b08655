"""Lets a request through to a stack, or makes it wait while a switch is under way."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from club.gateway.chat.target import ModelSelector
from club.gateway.config import GatewayConfig
from club.gateway.proxy.on_demand import Attempt, OnDemand
from club.gateway.proxy.stacks import Upstreams, UpstreamSnapshot
from club.gateway.proxy.upstream import Upstream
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


class Admission:
    def __init__(self, session: Session, config: GatewayConfig) -> None:
        self.stacks = Upstreams(session)
        self.traffic_lock = TrafficLock(session.home)
        self._config = config
        self._on_demand = OnDemand(config.switch_flags) if config.on_demand else None
        self._waiting = 0

    @asynccontextmanager
    async def admitted(self, selector: ModelSelector) -> AsyncIterator[Upstream]:
        """No switch stops the stack until this ends, short of its drain_timeout."""
        found = await self._enter(selector)
        upstream = found.upstream if isinstance(found, Admitted) else await self._wait(selector, found)
        try:
            yield upstream
        finally:
            self.traffic_lock.leave(upstream.key)

    async def serving(self) -> list[Upstream]:
        """During a switch, what served before it."""
        if self.stacks.is_stale(generation := self.traffic_lock.generation) and self.traffic_lock.scope is None:
            await self.stacks.snapshot(generation)
        return list(self.stacks.last.serving.values())

    async def _enter(self, selector: ModelSelector) -> Admitted | NoMatch | Switching:
        generation = self.traffic_lock.generation
        scope = self.traffic_lock.scope if self.stacks.is_stale(generation) else None  # it is stale throughout a switch
        snapshot = await (
            self.stacks.snapshot(generation) if scope is None else self.stacks.snapshot_during_switch(scope, generation)
        )
        if upstream := snapshot.choose(selector, scope):
            return Admitted(upstream) if self.traffic_lock.enter(upstream.key, generation, scope) else Switching()
        return NoMatch(snapshot) if scope is None and self.traffic_lock.is_still(generation, scope) else Switching()

    async def _wait(self, selector: ModelSelector, found: Admitted | NoMatch | Switching) -> Upstream:
        if self._waiting >= self._config.max_waiting:
            raise Refusal(
                503, "too_many_waiting", f"No stack is ready, and {self._waiting} requests are waiting already."
            )
        deadline = time.monotonic() + self._config.max_wait_s
        attempt = None
        self._waiting += 1
        try:
            while not isinstance(found, Admitted):
                if isinstance(found, NoMatch):
                    attempt = self._refuse_or_start(selector, found.snapshot, attempt)
                if time.monotonic() > deadline:
                    raise Refusal(503, "still_switching", f"No stack was ready within {self._config.max_wait_s} s.")
                await asyncio.sleep(_POLL_S)
                found = await self._enter(selector)
            return found.upstream
        finally:
            self._waiting -= 1

    def _refuse_or_start(
        self, selector: ModelSelector, snapshot: UpstreamSnapshot, attempt: Attempt | None
    ) -> Attempt | None:
        """Refuses, unless there is something to wait for."""
        if selector.variant in snapshot.booting or (snapshot.booting and not selector.variant):
            return attempt
        self.stacks.refresh_soon()  # it may have been started by hand
        if not selector.variant:
            raise Refusal(503, "nothing_running", f"No stack is serving. {snapshot.why_none}")
        if self._on_demand is None or not selector.may_switch:
            message = f"{selector.variant} is not running. Switch to it; with --on-demand, a request to generate does."
            raise Refusal(404, "model_not_found", message, "model")
        if attempt and attempt.ending.done() and (failure := attempt.ending.result()):
            raise Refusal(502, "switch_failed", failure, "model")
        return attempt if attempt and not attempt.ending.done() else self._on_demand.ask_for(selector.variant)
