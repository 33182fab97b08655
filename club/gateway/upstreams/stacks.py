"""Which stacks the gateway can send to. Docker is asked only after an event, a switch or a failure."""

import asyncio
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar

from club.errors import ClubError
from club.gateway.background import in_background
from club.gateway.chat.target import ModelSelector
from club.gateway.upstreams.upstream import Upstream
from club.gateway.upstreams.variants import Stamp, stamp
from club.stacks.launch import Launch
from club.stacks.session import Session
from club.stacks.snapshot import Snapshot
from club.stacks.spec import StackSpec
from club.stacks.stack import Stack
from club.stacks.stack_state import StackState
from club.stacks.traffic import SwitchScope

_REFRESH_S = 0.25
_PROBE_AGAIN_S = 30
_PROBE_ALONE_S = 10  # other requests would queue in front of the gate's, so at first they wait
Version = tuple[int, int, Stamp]  # of the traffic lock, of Docker's events, and of state.json


@dataclass(frozen=True)
class Absent:
    """A current stack that does not serve."""

    key: str
    spec: StackSpec
    names: list[str]  # in lower case
    stack_state: StackState
    port: int = 0
    engine: str = ""
    added_by_keep: bool = False
    crashes: int = 0  # since it last served

    @property
    def variant(self) -> str:
        return self.spec.variant

    @property
    def state(self) -> str:
        return "idle" if self.stack_state.is_idle else self.stack_state.name

    @property
    def may_come(self) -> bool:
        """The boot after one crash is worth waiting for. If that crashes too, the stack is in a crash loop."""
        return self.state in ("starting", "paused") or (self.state == "restarting" and self.crashes <= 1)


_Stack = TypeVar("_Stack", bound=Upstream | Absent)


@dataclass(frozen=True)
class UpstreamSnapshot:
    version: Version | None = None
    at: float = float("-inf")
    serving: dict[tuple[str, float], Upstream] = field(default_factory=dict)  # by container and boot, the latest last
    absent: tuple[Absent, ...] = ()
    why_none: str = ""
    rig: Snapshot = field(default_factory=Snapshot)
    states: Mapping[str, StackState] = field(default_factory=dict)  # of the current stacks, by key
    known_keys: tuple[str, ...] = field(default=(), repr=False)  # of every stack that this gateway has seen
    has_docker: bool = True

    @cached_property
    def names(self) -> dict[str, str]:
        """The names that the stacks serve, in lower case, each with its task."""
        return {name.lower(): stack.spec.task for stack in self.stacks for name in stack.names}

    @property
    def stacks(self) -> list[Upstream | Absent]:
        return [*self.absent, *self.serving.values()]

    def choose(self, selector: ModelSelector, among: SwitchScope | None = None) -> Upstream | None:
        """A name that belongs to a stack or a variant is answered by no other."""
        upstreams = [
            upstream
            for upstream in reversed(self.serving.values())
            if selector.suits(upstream.spec.task) and (among is None or upstream.key in among.spared_stacks)
        ]
        if selector.variant:
            return next((upstream for upstream in upstreams if upstream.spec.variant == selector.variant), None)
        for upstream in upstreams:
            if selector.base in map(str.lower, upstream.names):
                return upstream
        if not self.is_unowned(selector) or (among and selector.base in map(str.lower, among.incoming_names)):
            return None
        changing = self.changing_tasks(among) if among else set()
        stand_ins = self.stand_ins(selector, changing)
        upstreams = [upstream for upstream in upstreams if upstream in stand_ins]
        if not upstreams:
            return None
        if is_ambiguous(selector, stand_ins) or (upstreams[0].spec.task in changing - {"chat"}):
            return None
        if main := next((upstream for upstream in upstreams if not upstream.added_by_keep), None):
            return main
        is_being_replaced = among and not among.stops_nothing and upstreams[0].spec.task in changing
        return None if is_being_replaced or _main_stacks(stand_ins) else upstreams[0]

    def is_unowned(self, selector: ModelSelector) -> bool:
        return not (selector.variant or selector.variants_with_name or selector.base in self.names)

    def stand_ins(self, selector: ModelSelector, changing: Collection[str] = ()) -> list[Upstream | Absent]:
        """The stacks that could answer a name that nobody owns: those with the best of the request's tasks."""
        if selector.needs_named_model:
            return []
        for task in selector.tasks or ("chat",):
            found = [stack for stack in self.stacks if stack.spec.task == task]
            if found or task in changing:
                return found
        return [] if selector.tasks else self.stacks

    def changing_tasks(self, scope: SwitchScope) -> set[str]:
        """Those of the stacks that the switch under way stops or starts."""
        incoming = self.rig.unfinished.incoming if self.rig.unfinished else ()
        keys = (*self.rig.state.others(scope.spared_stacks), *incoming)
        return {stack.spec.task for stack in self.rig.existing(keys)}

    def depends_on(self, scope: SwitchScope, selector: ModelSelector) -> bool:
        """Whether the switch under way could change who answers. Any switch can for a chat."""
        is_coming = selector.base in map(str.lower, scope.incoming_names)
        return selector.suits("chat") or is_coming or any(map(selector.suits, self.changing_tasks(scope)))

    def awaited(self, selector: ModelSelector) -> list[Absent]:
        """The absent stacks that would answer this request."""
        if self.is_unowned(selector):
            absent = [stack for stack in self.stand_ins(selector) if isinstance(stack, Absent)]
            return _main_stacks(absent) or absent
        absent = [stack for stack in self.absent if selector.suits(stack.spec.task)]
        if selector.variant:
            return [stack for stack in absent if stack.variant == selector.variant]
        return [stack for stack in absent if selector.base in stack.names]


def is_ambiguous(selector: ModelSelector, stand_ins: Sequence[Upstream | Absent]) -> bool:
    """Of several chat stacks, the latest that was not added by --keep is the main one. Other tasks have none."""
    return bool(selector.tasks) and len(stand_ins) > 1 and stand_ins[0].spec.task != "chat"


def _main_stacks(stacks: Sequence[_Stack]) -> list[_Stack]:
    return [stack for stack in stacks if not stack.added_by_keep]


class Upstreams:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._state_file = session.home.state / "state.json"
        self.last = self._mid_switch = UpstreamSnapshot()
        self._mid_switch_scope: SwitchScope | None = None
        self._changes = 0
        self._restarts_when_serving: dict[str, int] = {}  # by stack key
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
        is_booting = any(stack.state in ("starting", "restarting") for stack in last.absent)
        is_unsettled = self._needs_refresh or not last.serving or is_booting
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
        """It is kept apart from `last`, because it has only the stacks that the switch leaves alone."""
        async with self._reading:
            version = self._version(generation)
            if (self._mid_switch.version, self._mid_switch_scope) != (version, scope):
                self._mid_switch = await in_background(lambda: self._read(version, scope))
                self._mid_switch_scope = scope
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

    def _read(self, version: Version, scope: SwitchScope | None = None) -> UpstreamSnapshot:
        try:
            snapshot = self._session.read_stacks()
        except ClubError as error:
            return self._without_docker(version, error)
        serving = {}
        absent = []
        states = {}
        for stack in snapshot.stacks.values():
            if stack.key not in (scope.spared_stacks if scope else snapshot.state.current) or not stack.is_ours:
                continue
            state = snapshot.checked_state_of(stack.key)
            upstream = self._upstream(stack) if state.can_answer else None
            if state.can_answer and upstream is None:  # it has gone again
                state = snapshot.state_of(stack.key, is_healthy=False)
            states[stack.key] = state
            if upstream:
                serving[stack.container.id, stack.container.started_at] = upstream
                self._restarts_when_serving[stack.key] = stack.container.restarts
            else:
                absent.append(self._absent(stack, state))
        why = (
            "A switch was interrupted: run `club rollback`."
            if snapshot.unfinished
            else "See `club status`, then run `club start` or `club switch VARIANT`."
        )
        keys = (*self.last.known_keys, *(stack.api_key for stack in snapshot.stacks.values() if stack.api_key))
        return UpstreamSnapshot(
            version, time.monotonic(), serving, tuple(absent), why, snapshot, states, tuple(dict.fromkeys(keys))
        )

    def _upstream(self, stack: Stack) -> Upstream | None:
        container = stack.container
        known = (self._mid_switch.serving | self.last.serving).get((container.id, container.started_at))
        with suppress(ClubError):
            return known or Upstream(
                stack.client(), stack.spec, stack.key, container.id, added_by_keep=self._was_added_by_keep(stack)
            )
        return None

    def _absent(self, stack: Stack, state: StackState) -> Absent:
        return Absent(
            key=stack.key,
            spec=stack.spec,
            names=[name.lower() for name in stack.served_names],
            stack_state=state,
            port=stack.port,
            engine=stack.engine.name,
            added_by_keep=self._was_added_by_keep(stack),
            crashes=stack.container.restarts - self._restarts_when_serving.get(stack.key, 0),
        )

    def _was_added_by_keep(self, stack: Stack) -> bool:
        return Launch.load(self._session.folder(stack.key)).added_by_keep

    def _without_docker(self, version: Version, error: ClubError) -> UpstreamSnapshot:
        """Containers can outlive their daemon."""
        serving = {key: upstream for key, upstream in self.last.serving.items() if upstream.client.is_healthy()}
        lost = [upstream for key, upstream in self.last.serving.items() if key not in serving]
        absent = [
            Absent(upstream.key, upstream.spec, list(map(str.lower, upstream.names)), StackState("stopped"))
            for upstream in lost
        ]
        return replace(
            self.last,
            version=version,
            at=time.monotonic(),
            serving=serving,
            absent=(*self.last.absent, *absent),
            why_none=self._session.progress.secrets.hide(f"{error} {error.problem.hint}"),
            has_docker=False,
        )
