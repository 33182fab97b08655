"""Which stacks the gateway can send to. Docker is asked only after a switch or a failure."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TypeVar

from club.errors import ClubError
from club.gateway.chat.target import ModelSelector
from club.gateway.proxy.upstream import Upstream
from club.stacks.session import Session
from club.stacks.traffic import SwitchScope

T = TypeVar("T")
_REFRESH_S = 0.25
_PROBE_AGAIN_S = 30
_PROBE_ALONE_S = 10  # other requests would queue in front of the gate's, so at first they wait


def in_background(work: Callable[[], T]) -> "asyncio.Future[T]":
    """Unlike asyncio's own threads, this one cannot hold up the gateway's exit."""
    result: Future[T] = Future()

    def run() -> None:
        try:
            result.set_result(work())
        except Exception as error:  # noqa: BLE001 - whoever awaits it gets it
            result.set_exception(error)

    result.set_running_or_notify_cancel()
    threading.Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(result)


@dataclass(frozen=True)
class UpstreamSnapshot:
    generation: int | None = None
    at: float = float("-inf")
    serving: dict[tuple[str, float], Upstream] = field(default_factory=dict)  # by container and boot, the latest last
    booting: tuple[str, ...] = ()
    why_none: str = ""

    def choose(self, selector: ModelSelector, among: SwitchScope | None = None) -> Upstream | None:
        """A name that nobody serves gets the latest stack, unless it may be that of one which is being switched."""
        upstreams = [up for up in reversed(self.serving.values()) if among is None or up.key in among.keys]
        if selector.variant:
            return next((upstream for upstream in upstreams if upstream.spec.variant == selector.variant), None)
        any_will_do = among is None or (among.is_all and selector.base not in among.coming)
        latest = upstreams[0] if upstreams and any_will_do else None
        return next((upstream for upstream in upstreams if selector.base in upstream.names), latest)


class Upstreams:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.last = self._mid_switch = UpstreamSnapshot()
        self._needs_refresh = False
        self._reading = asyncio.Lock()
        self._probes: dict[Upstream, tuple[asyncio.Future[None], float]] = {}

    def refresh_soon(self) -> None:
        self._needs_refresh = True

    def invalidate(self) -> None:
        self.last = replace(self.last, generation=None)

    def is_stale(self, generation: int) -> bool:
        is_unsettled = self._needs_refresh or bool(self.last.booting) or not self.last.serving
        return generation != self.last.generation or (is_unsettled and time.monotonic() - self.last.at > _REFRESH_S)

    async def snapshot(self, generation: int) -> UpstreamSnapshot:
        if not self.is_stale(generation):
            return self.last
        async with self._reading:
            if self.is_stale(generation):
                self.last = await in_background(lambda: self._read(generation))
                self._needs_refresh = False
                self._probes = {up: probe for up, probe in self._probes.items() if up in self.last.serving.values()}
        return self.last

    async def snapshot_during_switch(self, scope: SwitchScope, generation: int) -> UpstreamSnapshot:
        """What is seen during a switch is kept apart: it lacks the old stack, and the new one is not tested yet."""
        if {upstream.key for upstream in self.last.serving.values()}.issuperset(scope.keys):
            return self.last
        async with self._reading:
            if self._mid_switch.generation != generation:
                self._mid_switch = await in_background(lambda: self._read(generation))
        return self._mid_switch

    async def await_probe(self, upstream: Upstream, is_needed: bool) -> None:
        is_due = (
            upstream.fires is None and upstream.probed_at and time.monotonic() - upstream.probed_at > _PROBE_AGAIN_S
        )
        if upstream not in self._probes or (is_due and self._probes[upstream][0].done()):
            self._probes[upstream] = in_background(upstream.probe), time.monotonic()
        probe, began = self._probes[upstream]
        if upstream.probed_at is None:
            await asyncio.wait(
                [probe], timeout=None if is_needed else max(0, began + _PROBE_ALONE_S - time.monotonic())
            )

    def _read(self, generation: int) -> UpstreamSnapshot:
        try:
            stacks = self._session.read_stacks().usable
            cut_short = self._session.journal.is_open
        except ClubError as error:  # containers can outlive their daemon
            known = {key: upstream for key, upstream in self.last.serving.items() if upstream.client.is_healthy()}
            return UpstreamSnapshot(generation, time.monotonic(), known, why_none=f"{error} {error.problem.hint}")
        serving = {}
        booting = []
        met = self._mid_switch.serving | self.last.serving
        for stack in stacks:
            key = stack.container.id, stack.container.started_at
            with suppress(ClubError):
                if stack.client().is_healthy():
                    serving[key] = met.get(key) or Upstream(stack.client(), stack.spec, stack.key)
            if key not in serving and time.time() - stack.container.started_at < stack.spec.boot_timeout:
                booting.append(stack.variant)
        why = (
            "A switch was cut short: run `club rollback`."
            if cut_short
            else "See `club status`, or run `club switch VARIANT`."
        )
        return UpstreamSnapshot(generation, time.monotonic(), serving, tuple(booting), why)
