"""Sends a request to this rig or to a peer, and on to the next if that fails before any reply has begun."""

from collections.abc import Awaitable, Callable

from aiohttp import web

from club.gateway.chat.fields import looks_like_object, read_object
from club.gateway.proxy.admission import Admission
from club.gateway.proxy.forward import PEER_ENGINE, STREAM
from club.gateway.proxy.peers import FROM_PEER, NO_WAIT, Peer, Peers
from club.gateway.proxy.relay import EngineLost, Relay
from club.gateway.refusal import Refusal

_WORTH_ANOTHER_TRY = (502, 503, 504)
Here = Callable[[], Awaitable[web.StreamResponse]]


class Router:
    def __init__(self, peers: Peers, admission: Admission, relay: Relay) -> None:
        self._peers = peers
        self._admission = admission
        self._relay = relay

    async def route(self, request: web.Request, raw: bytes, here: Here) -> web.StreamResponse:
        if not self._peers.all or FROM_PEER in request.headers or not looks_like_object(raw):
            return await here()
        *first_choices, last = await self._candidates(raw)
        for peer in first_choices:
            try:
                return await self._send(request, raw, here, peer, is_last=False)
            except Refusal as refusal:
                if refusal.status not in _WORTH_ANOTHER_TRY or (STREAM in request and request[STREAM].prepared):
                    raise
        return await self._send(request, raw, here, last, is_last=True)

    async def _candidates(self, raw: bytes) -> list[Peer | None]:
        body = read_object(raw)
        snapshot = await self._admission.current()
        known = {*snapshot.names, *(upstream.spec.variant for upstream in snapshot.serving.values())}
        is_steady = self._admission.traffic_lock.scope is None
        ready = known - {name for stack in snapshot.absent for name in stack.names} if is_steady else set()
        model = str(body.get("model") or "").lower()
        is_new = model.partition(":")[0] not in known and not any(peer.serves(model) for peer in self._peers.all)
        await self._peers.refresh(wait=is_new)
        return self._peers.in_order(body, ready, known)

    async def _send(
        self, request: web.Request, raw: bytes, here: Here, peer: Peer | None, is_last: bool
    ) -> web.StreamResponse:
        request.pop(PEER_ENGINE, None)
        if peer is None:
            return await here()
        try:
            if peer.engine:
                request[PEER_ENGINE] = peer.engine
                return await here()
            response = request[STREAM] = web.StreamResponse()
            marks = {FROM_PEER: "1"} | ({} if is_last else {NO_WAIT: "1"})
            await self._relay.to_gateway(
                request, peer.address, raw, marks, response, () if is_last else _WORTH_ANOTHER_TRY
            )
            return response
        except EngineLost:
            raise Refusal(502, "peer_lost", f"The peer {peer.address.name} does not answer.") from None
