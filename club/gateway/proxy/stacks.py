"""Which stacks the gateway can send to. Docker is asked only after an event, a switch or a failure."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from club.errors import ClubError
from club.gateway.chat.target import ModelSelector
from club.gateway.proxy.background import in_background
from club.gateway.proxy.upstream import Upstream
from club.gateway.proxy.variants import Stamp, stamp
from club.stacks.session import Session
from club.stacks.stack import Stack
from club.stacks.traffic import SwitchScope

_REFRESH_S = 0.25
_PROBE_AGAIN_S = 30
_PROBE_ALONE_S = 10  # other requests would queue in front of the gate's, so at first they wait
Version = tuple[int, int, Stamp]  # of the traffic lock, of Docker's events, and of state.json


@dataclass(frozen=True)
class Absent:
    """A current stack that does not serve."""

    variant: str
    names: list[str]  # in lower case
    state: Literal["starting", "paused", "stopped", "idle", "failed", "unhealthy"]
    port: int = 0
    engine: str = ""
    api_key: str | None = field(default=None, repr=False)

    @property
    def may_come(self) -> bool:
        return self.state in ("starting", "paused")


@dataclass(frozen=True)
class UpstreamSnapshot:
    version: Version | None = None
    at: float = float("-inf")
    serving: dict[tuple[str, float], Upstream] = field(default_factory=dict)  # by container and boot, the latest last
    absent: tuple[Absent, ...] = ()
    why_none: str = ""

    @property
    def names(self) -> set[str]:
        served = {name.lower() for upstream in self.serving.values() for name in upstream.names}
        return served.union(*(stack.names for stack in self.absent))

    def choose(self, selector: ModelSelector, among: SwitchScope | None = None) -> Upstream | None:
        """Only a name that belongs to no stack and no variant may go to any stack. It gets the latest."""
        upstreams = [up for up in reversed(self.serving.values()) if among is None or up.key in among.keys]
        if selector.variant:
            return next((upstream for upstream in upstreams if upstream.spec.variant == selector.variant), None)
        for upstream in upstreams:
            if selector.base in map(str.lower, upstream.names):
                return upstream
        is_being_switched = among and (not among.is_all or selector.base in map(str.lower, among.coming))
        if is_being_switched or selector.variants_with_name or selector.base in self.names:
            return None
        return next(iter(upstreams), None)

    def awaited(self, selector: ModelSelector) -> list[Absent]:
        """The absent stacks that would answer this request."""
        if selector.variant:
            return [stack for stack in self.absent if stack.variant == selector.variant]
        named = [stack for stack in self.absent if selector.base in stack.names]
        if named or selector.variants_with_name:
            return named
        return [stack for stack in self.absent if stack.may_come or stack.state == "idle"]


class Upstreams:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._state_file = session.home.state / "state.json"
        self.last = self._mid_switch = UpstreamSnapshot()
        self._changes = 0
        self._needs_refresh = False
        self._reading = asyncio.Lock()
        self._probes: dict[Upstream, tuple[asyncio.Future[None], float]] = {}

    def refresh_soon(self) -> None:
        self._needs_refresh = True

    def invalidate(self) -> None:
        self._changes += 1

    def _version(self, generation: int) -> Version:
        return generation, self._changes, stamp(self._state_file)

    def is_stale(self, generation: int) -> bool:
        last = self.last
        is_unsettled = (
            self._needs_refresh or not last.serving or any(stack.state == "starting" for stack in last.absent)
        )
        return self._version(generation) != last.version or (is_unsettled and time.monotonic() - last.at > _REFRESH_S)

    async def snapshot(self, generation: int) -> UpstreamSnapshot:
        if not self.is_stale(generation):
            return self.last
        async with self._reading:
            if self.is_stale(generation):
                self._needs_refresh = False
                version = self._version(generation)
                self.last = await in_background(lambda: self._read(version))
                serving = self.last.serving.values()
                self._probes = {up: probe for up, probe in self._probes.items() if up in serving or up.is_peer}
        return self.last

    async def snapshot_during_switch(self, scope: SwitchScope, generation: int) -> UpstreamSnapshot:
        """It is kept apart from `last`, because it lacks the old stack and the new one is not tested yet."""
        if not scope.keys:
            return UpstreamSnapshot()
        async with self._reading:
            version = self._version(generation)
            if self._mid_switch.version != version:
                self._mid_switch = await in_background(lambda: self._read(version))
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

    def _read(self, version: Version) -> UpstreamSnapshot:
        try:
            snapshot = self._session.read_stacks()
        except ClubError as error:
            return self._without_docker(version, error)
        serving = {}
        absent = []
        for stack in snapshot.stacks.values():
            entry = snapshot.state.current.get(stack.key)
            if entry is None or not stack.is_ours:
                continue
            has_failed = entry.phase == "failed"
            if not has_failed and (upstream := self._upstream(stack)):
                serving[stack.container.id, stack.container.started_at] = upstream
            else:
                absent.append(_absent(stack, has_failed, entry.stopped_by))
        why = (
            "A switch was interrupted: run `club rollback`."
            if snapshot.unfinished
            else "See `club status`, then run `club start` or `club switch VARIANT`."
        )
        return UpstreamSnapshot(version, time.monotonic(), serving, tuple(absent), why)

    def _upstream(self, stack: Stack) -> Upstream | None:
        container = stack.container
        known = (self._mid_switch.serving | self.last.serving).get((container.id, container.started_at))
        with suppress(ClubError):
            if container.status == "running" and stack.client().is_healthy():
                return known or Upstream(stack.client(), stack.spec, stack.key, container.id)
        return None

    def _without_docker(self, version: Version, error: ClubError) -> UpstreamSnapshot:
        """Containers can outlive their daemon."""
        serving = {key: upstream for key, upstream in self.last.serving.items() if upstream.client.is_healthy()}
        lost = [upstream for key, upstream in self.last.serving.items() if key not in serving]
        absent = [
            Absent(upstream.spec.variant, [name.lower() for name in upstream.names], "stopped") for upstream in lost
        ]
        why = f"{error} {error.problem.hint}"
        return UpstreamSnapshot(version, time.monotonic(), serving, (*self.last.absent, *absent), why)


def _absent(stack: Stack, has_failed: bool, stopped_by: str | None) -> Absent:
    container = stack.container
    names = [name.lower() for name in stack.served_names]
    if has_failed:
        return Absent(stack.variant, names, "failed")
    if container.status == "paused":
        return Absent(stack.variant, names, "paused")
    if not container.is_up and stopped_by == "idle":
        return Absent(stack.variant, names, "idle", stack.port, stack.engine.name, stack.api_key)
    if not container.is_up:
        return Absent(stack.variant, names, "stopped")
    is_starting = time.time() - max(container.started_at, container.finished_at) < stack.spec.boot_timeout
    return Absent(stack.variant, names, "starting" if is_starting else "unhealthy")
