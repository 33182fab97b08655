"""Lets a request through to a stack, or makes it wait while a switch is under way."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from club.gateway.config import Config
from club.gateway.models import Wanted
from club.gateway.on_demand import Attempt, OnDemand
from club.gateway.refusal import Refusal
from club.gateway.stacks import Sight, Stacks
from club.gateway.upstream import Upstream
from club.paths import Home
from club.switching.traffic import Passage

_POLL_S = 0.02


class _Way(NamedTuple):
    upstream: Upstream
    is_inside: bool  # of the passage; a request to a stack that a switch spares must not hold that switch up


class Admission:
    def __init__(self, home: Home, config: Config) -> None:
        self.stacks, self.passage = Stacks(home), Passage(home)
        self._config = config
        self._on_demand = OnDemand(config.switch_flags) if config.on_demand else None
        self._waiting = 0

    @asynccontextmanager
    async def admitted(self, wanted: Wanted) -> AsyncIterator[Upstream]:
        """No switch stops the stack until this ends, short of its drain_timeout."""
        found = await self._enter(wanted)
        way = found if isinstance(found, _Way) else await self._wait(wanted, found)
        try:
            yield way.upstream
        finally:
            self._leave(way)

    async def serving(self) -> list[Upstream]:
        """During a switch, what served before it."""
        if self.stacks.is_stale(self.passage.era) and isinstance(way := await self._enter(Wanted()), _Way):
            self._leave(way)
        return list(self.stacks.last.serving.values())

    async def _enter(self, wanted: Wanted) -> _Way | Sight | None:
        """The way to a stack; or what there is instead; or None during a switch."""
        if not self.passage.enter():
            spared = self.passage.spared
            beside = (await self.stacks.sight_of(spared, self.passage.era)).choose(wanted, among=spared)
            return _Way(beside, is_inside=False) if beside else None
        upstream = None
        try:
            sight = await self.stacks.sight(self.passage.era)
            upstream = sight.choose(wanted)
            return _Way(upstream, is_inside=True) if upstream else sight
        finally:
            if upstream is None:
                self.passage.leave()

    def _leave(self, way: _Way) -> None:
        if way.is_inside:
            self.passage.leave()

    async def _wait(self, wanted: Wanted, found: _Way | Sight | None) -> _Way:
        if self._waiting >= self._config.max_waiting:
            raise Refusal(
                503, "too_many_waiting", f"No stack is ready, and {self._waiting} requests are waiting already."
            )
        deadline, attempt = time.monotonic() + self._config.max_wait_s, None
        self._waiting += 1
        try:
            while not isinstance(found, _Way):
                if found is not None:
                    attempt = self._hope(wanted, found, attempt)
                if time.monotonic() > deadline:
                    raise Refusal(503, "still_switching", f"No stack was ready within {self._config.max_wait_s} s.")
                await asyncio.sleep(_POLL_S)
                found = await self._enter(wanted)
            return found
        finally:
            self._waiting -= 1

    def _hope(self, wanted: Wanted, sight: Sight, attempt: Attempt | None) -> Attempt | None:
        """Refuses, unless there is something to wait for."""
        if wanted.variant in sight.booting or (sight.booting and not wanted.variant):
            return attempt
        self.stacks.doubt()  # it may have been started by hand
        if not wanted.variant:
            raise Refusal(503, "nothing_running", f"No stack is serving. {sight.why_none}")
        if self._on_demand is None or not wanted.may_switch:
            message = f"{wanted.variant} is not running. Switch to it; with --on-demand, a request to generate does."
            raise Refusal(404, "model_not_found", message, "model")
        if attempt and attempt.ending.done() and (failure := attempt.ending.result()):
            raise Refusal(502, "switch_failed", failure, "model")
        return attempt if attempt and not attempt.ending.done() else self._on_demand.ask_for(wanted.variant)
