"""Carries one request to an engine, and its reply back as it comes."""

import json
from contextlib import suppress

from aiohttp import web

from club.engines.client import CHAT_PATH
from club.gateway.chat.mirror import MirroredEvents, mirrored
from club.gateway.proxy.connection import Connection, Headers, Lost
from club.gateway.proxy.upstream import Upstream
from club.gateway.refusal import Refusal

THINKING_HEADER = "X-Club-Thinking"
_OF_ONE_HOP = {b"connection", b"keep-alive", b"te", b"trailer", b"transfer-encoding", b"upgrade", b"content-length"}
_NOT_FOR_ENGINES = _OF_ONE_HOP | {b"host", b"expect", b"content-encoding", b"origin", b"proxy-authorization"}
_KEYS = {b"authorization", b"x-api-key"}
_OF_A_CHAT = {b"content-type": b"application/json", b"accept-encoding": b"identity"}
# The engines allow every web page; the gateway decides that itself.
_NOT_FOR_CLIENTS = _OF_ONE_HOP | {
    b"access-control-allow-" + what for what in (b"origin", b"credentials", b"headers", b"methods")
}
_CUT = Refusal(502, "engine_lost", "The engine went away before it had finished. See `club status`.")


class Relay:
    def __init__(self, has_own_key: bool) -> None:
        self._has_own_key = has_own_key
        self._withheld = _NOT_FOR_ENGINES | _KEYS if has_own_key else _NOT_FOR_ENGINES

    async def carry(
        self, request: web.Request, upstream: Upstream, body: bytes, thinking: str | None, may_reuse: bool
    ) -> web.StreamResponse:
        """`thinking` is None for a request that passes through unchanged. After Lost, the client has got nothing."""
        target = (CHAT_PATH if thinking else request.rel_url.raw_path_qs).encode(errors="surrogateescape")
        headers = self._headers(request, upstream, thinking is not None)
        if not may_reuse:  # llama-server may reset a connection that has carried a stream
            headers.append((b"Connection", b"close"))
        engine = await upstream.pool.take()
        try:
            await engine.ask(request.method, target, headers, body)
            return await _pass_on(request, engine, thinking)
        finally:
            upstream.pool.give_back(engine, may_reuse)

    def _headers(self, request: web.Request, upstream: Upstream, is_chat: bool) -> Headers:
        """A gateway without a key of its own lends nobody the stack's: the client must bring that."""
        ours = {b"host": upstream.pool.host_header, **(_OF_A_CHAT if is_chat else {})}
        if self._has_own_key:
            ours |= {name.encode(): value.encode() for name, value in upstream.client.headers.items()}
        theirs = [
            pair for pair in request.raw_headers if (name := pair[0].lower()) not in self._withheld and name not in ours
        ]
        return [*ours.items(), *theirs]


async def _pass_on(request: web.Request, engine: Connection, thinking: str | None) -> web.StreamResponse:
    headers = [
        (name.decode(), value.decode(errors="replace"))
        for name, value in engine.headers
        if name.lower() not in _NOT_FOR_CLIENTS
    ]
    if thinking:
        headers.append((THINKING_HEADER, thinking))
    if thinking and not engine.header(b"content-type").startswith(b"text/event-stream"):
        whole = web.Response(status=engine.status, headers=headers, body=mirrored(await engine.read_all()))
        with suppress(ConnectionError):  # sent from here, it does not wait for the tidying up
            await whole.prepare(request)
            await whole.write_eof()
        return whole
    response = web.StreamResponse(status=engine.status, headers=headers)
    with suppress(ConnectionError):  # the client has hung up
        await _stream(request, engine, response, MirroredEvents() if thinking else None)
    return response


async def _stream(
    request: web.Request, engine: Connection, response: web.StreamResponse, events: MirroredEvents | None
) -> None:
    await response.prepare(request)
    try:
        while True:
            piece = events.feed(await engine.read()) if events else await engine.read()
            if engine.is_whole:
                return await response.write_eof(piece + events.rest if events else piece)
            await response.write(piece)
    except Lost:
        if events:  # or the client would take half a reply for a whole one
            await response.write_eof(b"\ndata: " + json.dumps(_CUT.body).encode() + b"\n\n")
        elif request.transport:
            request.transport.abort()
