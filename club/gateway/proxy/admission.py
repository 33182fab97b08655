"""Lets a request through to a stack, or makes it wait while a switch is under way."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from club.base.paths import Home
from club.gateway.config import Config
from club.gateway.proxy.models import Wanted
from club.gateway.proxy.on_demand import Attempt, OnDemand
from club.gateway.proxy.stacks import Sight, Stacks
from club.gateway.proxy.upstream import Upstream
from club.gateway.refusal import Refusal
from club.stacks.traffic import Passage

_POLL_S = 0.02


class Admission:
    def __init__(self, home: Home, config: Config) -> None:
        self.stacks, self.passage = Stacks(home), Passage(home)
        self._config = config
        self._on_demand = OnDemand(config.switch_flags) if config.on_demand else None
        self._waiting = 0

    @asynccontextmanager
    async def admitted(self, wanted: Wanted) -> AsyncIterator[Upstream]:
        """No switch stops the stack until this ends, short of its drain_timeout."""
        upstream = await self._enter(wanted)
        if not isinstance(upstream, Upstream):
            upstream = await self._wait(wanted, upstream)
        try:
            yield upstream
        finally:
            self.passage.leave(upstream.key)

    async def serving(self) -> list[Upstream]:
        """During a switch, what served before it."""
        if self.stacks.is_stale(era := self.passage.era) and self.passage.spared is None:
            await self.stacks.sight(era)
        return list(self.stacks.last.serving.values())

    async def _enter(self, wanted: Wanted) -> Upstream | Sight | None:
        """Inside with a stack; or outside, with what there is instead; or outside during a switch."""
        era = self.passage.era
        spared = self.passage.spared if self.stacks.is_stale(era) else None  # it is stale throughout a switch
        sight = await (self.stacks.sight(era) if spared is None else self.stacks.sight_of(spared, era))
        if upstream := sight.choose(wanted, spared):
            return upstream if self.passage.enter(upstream.key, era, spared) else None
        return sight if spared is None and self.passage.is_still(era, spared) else None

    async def _wait(self, wanted: Wanted, found: Upstream | Sight | None) -> Upstream:
        if self._waiting >= self._config.max_waiting:
            raise Refusal(
                503, "too_many_waiting", f"No stack is ready, and {self._waiting} requests are waiting already."
            )
        deadline, attempt = time.monotonic() + self._config.max_wait_s, None
        self._waiting += 1
        try:
            while not isinstance(found, Upstream):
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
