"""Sends a request to this rig or to a peer, and on to the next if that fails before any reply has begun."""

import asyncio
import time
from collections.abc import Collection
from dataclasses import replace
from hashlib import sha256

import msgspec
from aiohttp import web

from club.engines.base import Json
from club.gateway.background import in_background
from club.gateway.chat.target import is_for_vectors
from club.gateway.proxy.defaults import Defaults
from club.gateway.proxy.exchange import Exchange
from club.gateway.proxy.forward import Forwarder
from club.gateway.proxy.models import MAX_NAME_CHARS, Models, exact_name
from club.gateway.proxy.peers import FROM_PEER, NO_WAIT, Peer, Peers, name_among
from club.gateway.proxy.relay import EngineLost, Relay
from club.gateway.proxy.stack_sender import LocalNames, StackSender
from club.gateway.refusal import Refusal

_WORTH_ANOTHER_TRY = (502, 503, 504)
FROZEN_S = 15.0  # without a piece of a reply, and without an answer to the question which models it has
_LOOKS_PER_FROZEN_S = 5
_THIS_RIG = None
Destination = Peer | None


class Router:
    def __init__(
        self,
        peers: Peers,
        stacks: StackSender,
        forwarder: Forwarder,
        relay: Relay,
        models: Models,
        defaults: Defaults,
        *,
        on_demand: bool,
    ) -> None:
        self._peers = peers
        self._stacks = stacks
        self._forwarder = forwarder
        self._relay = relay
        self._models = models
        self._defaults = defaults
        self._on_demand = models.variants if on_demand else None  # those that a request may start here

    async def route(self, exchange: Exchange) -> web.StreamResponse:
        if FROM_PEER in exchange.request.headers:
            return await self._stacks.send(exchange)
        if self._defaults and exchange.body:
            await self._apply_default(exchange)
        if not (self._peers.all and _model_of(exchange)):
            return await self._stacks.send(exchange)
        *first_choices, last = await self._destinations(exchange)
        for destination in first_choices:
            try:
                return await self._send(exchange, destination, is_last=False)
            except Refusal as refusal:
                if refusal.status not in _WORTH_ANOTHER_TRY or exchange.has_begun:
                    raise
        return await self._send(exchange, last, is_last=True)

    async def _apply_default(self, exchange: Exchange) -> None:
        """If nobody owns the request's name, that becomes the default's. Its preset stays."""
        if is_for_vectors(exchange.tasks) and _model_of(exchange):  # it may be an embedder that has gone
            return
        local = await self._stacks.names()
        variants = self._models.variants
        if self._name_in(exchange, local):
            return
        if variants.is_due:
            await in_background(variants.refresh)
        await self._refresh_peers(exchange, local)
        may_be_a_peers = _model_of(exchange) and any(peer.may_own(None) for peer in self._peers.all)
        if may_be_a_peers or self._name_in(exchange, local, variants.names, variants.by_model, local.incoming):
            return
        known = {name: task for peer in self._peers.all for name, task in peer.tasks.items()}
        if name := self._defaults.name_for(exchange.tasks, known | variants.tasks | local.known, local.known.values()):
            preset = self._models.read(_model_of(exchange), (), may_switch=False, tasks=exchange.tasks).preset
            exchange.rename_model(f"{name}:{preset}" if preset else name)

    async def _destinations(self, exchange: Exchange) -> list[Destination]:
        """Who to try. A conversation always gets the same order, for its prompt cache."""
        local = await self._stacks.names()
        await self._refresh_peers(exchange, local)
        name = self._name_in(exchange, local)
        found: list[Destination] = [peer for peer in self._peers.all if peer.serves(name)]
        if name in local.known:
            found.append(_THIS_RIG)
        if not found:
            self._refuse_if_a_peers(name, local)
            return [_THIS_RIG]
        opening = _opening(exchange.body) if found[1:] else b""

        def rank(destination: Destination) -> tuple[bool, bytes]:
            if destination is _THIS_RIG:
                return name not in local.ready, sha256(opening).digest()
            return False, sha256(destination.address.name.encode() + opening).digest()

        return sorted(found, key=rank)

    def _name_in(self, exchange: Exchange, local: LocalNames, *others: Collection[str]) -> str | None:
        variants = [*self._on_demand.names, *self._on_demand.by_model] if self._on_demand else []
        groups = (local.known, variants, *(peer.past_names for peer in self._peers.all), *others)
        model = _model_of(exchange)
        name = name_among(model, *groups)
        is_exact = name == exact_name(model, [name or ""])
        return name if is_exact or not is_for_vectors(exchange.tasks) else None

    async def _refresh_peers(self, exchange: Exchange, local: LocalNames) -> None:
        """Waits only for the lists that decide where this request goes."""
        self._peers.refresh_soon()
        await self._peers.wait_for([peer for peer in self._peers.all if peer.is_up is None])
        name = self._name_in(exchange, local)
        serving = [peer for peer in self._peers.all if peer.serves(name)]
        if serving or name in local.known:
            # Unlike a gateway, llama.cpp would answer to a name that it has lost since it was last asked.
            await self._peers.wait_for([peer for peer in serving if peer.engine])
            return
        owners = [peer for peer in self._peers.all if peer.may_own(name)]
        for peer in owners:
            self._peers.ask(peer)
        await self._peers.wait_for([peer for peer in self._peers.all if peer.is_up is not False], in_full=True)
        await self._peers.wait_for(owners)

    def _refuse_if_a_peers(self, name: str | None, local: LocalNames) -> None:
        """Nobody serves the name. Unless it is a peer's, this rig starts its model or gives it to the main stack."""
        if self._on_demand and (name in self._on_demand.names or name in self._on_demand.by_model):
            return
        peer = next((peer for peer in self._peers.all if peer.may_own(name)), None)
        if peer is None:
            return
        if name is None:
            message = f"No known model has this name, and the peer {peer.address.name} has never answered."
            message += " Start that peer, or ask for a model in /v1/models."
            raise Refusal(503, "peer_down" if local.known else "nothing_running", message, "model")
        if peer.is_up:
            message = f"The peer {peer.address.name} does not serve {name} at present."
            raise Refusal(503, "model_not_served", f"{message} Start it there, or see /v1/models.", "model")
        message = f"{name} is served by the peer {peer.address.name}, which does not answer."
        raise Refusal(503, "peer_down", message, "model")

    async def _send(self, exchange: Exchange, destination: Destination, *, is_last: bool) -> web.StreamResponse:
        exchange.set_headers({})
        exchange.on_content = lambda: None
        if destination is _THIS_RIG:
            return await self._stacks.send(exchange)
        sending = asyncio.create_task(self._send_to_peer(exchange, destination, is_last=is_last))
        try:
            await self._watch(destination, exchange, sending)
            return sending.result()
        except EngineLost:
            self._peers.ask(destination)
            name = destination.address.name
            if exchange.has_begun:
                raise Refusal(502, "peer_lost", f"The peer {name} went away before it had finished.") from None
            raise Refusal(503, "peer_down", f"The peer {name} does not answer.") from None
        finally:
            if sending.cancel():
                await asyncio.wait([sending])

    async def _watch(self, peer: Peer, exchange: Exchange, sending: asyncio.Task[web.StreamResponse]) -> None:
        """Raises EngineLost if the peer freezes. A reply may take any time, while the peer shows that it is alive."""
        silent_looks = 0  # counted and not timed, since this machine may be the one that stalls
        looked_at = time.monotonic()
        while not (await asyncio.wait([sending], timeout=FROZEN_S / _LOOKS_PER_FROZEN_S))[0]:
            peer.heard_at = max(peer.heard_at, exchange.last_content_at or peer.heard_at)
            silent_looks = 0 if peer.heard_at > looked_at else silent_looks + 1
            looked_at = time.monotonic()
            if silent_looks == _LOOKS_PER_FROZEN_S:
                self._peers.mark_down(peer, f"It has been silent for {FROZEN_S:g} s.")
                raise EngineLost
            if silent_looks:
                self._peers.ask(peer)

    async def _send_to_peer(self, exchange: Exchange, peer: Peer, *, is_last: bool) -> web.StreamResponse:
        if engine := peer.engine:
            if exchange.api and exchange.api.idle_s is not None:
                exchange.api.ignored.append(exchange.api.idle_field)
            names = peer.names
            read = await self._forwarder.read(exchange, names)
            selector = replace(read.selector, base=names.get(read.selector.base, read.selector.base))
            return await read.send(selector, engine)
        marks = {FROM_PEER: "1"} | ({} if is_last else {NO_WAIT: "1"})
        async with self._relay.to_gateway(exchange.request, peer.address, exchange.raw, marks) as answer:
            if not is_last and answer.status in _WORTH_ANOTHER_TRY:
                raise EngineLost
            return await exchange.pass_on(answer)


def _model_of(exchange: Exchange) -> str:
    model = exchange.body.get("model")
    return model[:MAX_NAME_CHARS].strip().lower() if isinstance(model, str) else ""


def _opening(body: Json) -> bytes:
    """The text of the first user message, which every turn of a conversation repeats."""
    turns = body.get("messages") or body.get("input") or body.get("prompt")
    if isinstance(turns, list):
        turns = next(
            (turn.get("content") for turn in turns if isinstance(turn, dict) and turn.get("role") == "user"), ""
        )
    if isinstance(turns, list):  # clients move their cache markers from turn to turn
        turns = "".join(str(part.get("text", "")) for part in turns if isinstance(part, dict))
    return sha256(msgspec.json.encode(turns)).digest()
