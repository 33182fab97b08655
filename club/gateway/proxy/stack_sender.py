"""Sends a request to one of this rig's stacks, and again if the engine goes away before the reply has begun."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial

from aiohttp import web

from club.gateway.apis.base import Action
from club.gateway.chat.target import ModelSelector
from club.gateway.guard import sent_keys
from club.gateway.proxy.admission import Admission
from club.gateway.proxy.exchange import Exchange
from club.gateway.proxy.forward import Forwarder
from club.gateway.proxy.in_flight import InFlight
from club.gateway.proxy.peers import FROM_PEER
from club.gateway.proxy.relay import EngineLost
from club.gateway.refusal import Refusal
from club.gateway.upstreams.upstream import Upstream


@dataclass(frozen=True)
class LocalNames:
    """In lower case."""

    known: dict[str, str]  # those of the current stacks, each with its task
    ready: set[str]  # those that can be answered without a wait
    incoming: set[str]  # those that a switch under way starts


class StackSender:
    def __init__(
        self, admission: Admission, forwarder: Forwarder, in_flight: InFlight, log: Callable[[str], None]
    ) -> None:
        self._admission = admission
        self._forwarder = forwarder
        self._in_flight = in_flight
        self._log = log

    async def names(self) -> LocalNames:
        snapshot = await self._admission.current()
        known = snapshot.names | {up.spec.variant: up.spec.task for up in snapshot.serving.values()}
        scope = self._admission.traffic_lock.scope
        ready = {
            name.lower()
            for upstream in snapshot.serving.values()
            if scope is None or upstream.key in scope.spared_stacks
            for name in (upstream.spec.variant, *upstream.names)
        }
        return LocalNames(known, ready, incoming=set(map(str.lower, scope.incoming_names if scope else ())))

    async def send(self, exchange: Exchange) -> web.StreamResponse:
        read = await self._forwarder.read(exchange, (await self._admission.current()).names)
        headers = exchange.request.headers
        traffic_lock = self._admission.traffic_lock
        idle_s = exchange.api.idle_s if exchange.api else None
        was_resent = False
        while True:
            async with self._admission.admitted(read.selector, headers, exchange.must_wait) as upstream:
                if FROM_PEER in headers:
                    _require_named_model(read.selector, upstream)
                generation = traffic_lock.generation
                self._in_flight.sent_to(upstream.container_id)
                exchange.on_content = partial(traffic_lock.note_flow, upstream.key)
                with suppress(EngineLost), self._in_use(exchange, upstream, idle_s):
                    return await read.send(read.selector, upstream)
            self._admission.stacks.invalidate()
            # Cut off by a switch, it can always go again. Otherwise only once: it may be what crashed the engine.
            was_switch = generation != traffic_lock.generation
            if exchange.has_begun or (was_resent and not was_switch):
                raise Refusal(502, "engine_lost", "The engine went away before it had finished. See `club status`.")
            was_resent |= not was_switch
            self._log(f"{upstream.spec.variant} dropped a request, so it is sent again")

    def _in_use(self, exchange: Exchange, upstream: Upstream, idle_s: float | None) -> AbstractContextManager[None]:
        """Neither a client's polling nor a request that the engine will refuse for its key keeps a stack loaded."""
        supervisor = self._admission.supervisor
        keys = sent_keys(exchange.request.headers)
        if exchange.api and idle_s is not None and not supervisor.keep_for(upstream, idle_s, keys):
            exchange.api.ignored.append(exchange.api.idle_field)
        is_work = exchange.action is Action.GENERATE and supervisor.may_use(upstream, keys)
        return upstream.use.request() if is_work else nullcontext()


def _require_named_model(selector: ModelSelector, upstream: Upstream) -> None:
    """A peer sends a request here because this rig listed its model, which may have been switched away since."""
    if selector.base and not selector.variant and selector.base not in map(str.lower, upstream.names):
        raise Refusal(503, "model_not_served", "The peer has switched to another model. See /v1/models.", "model")
