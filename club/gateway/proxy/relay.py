"""Carries one request to an engine, and its reply back as it comes."""

import json
from contextlib import suppress

import aiohttp
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from club.engines.client import CHAT_PATH
from club.gateway.chat.mirror import MirroredEvents, mirrored
from club.gateway.proxy.upstream import Upstream
from club.gateway.refusal import Refusal

THINKING_HEADER = "X-Club-Thinking"
IDLE_S = 2  # both engines close an idle connection after 5
_CONNECT_S = 5
_OF_ONE_HOP = {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "content-length"}
_NOT_FOR_ENGINES = _OF_ONE_HOP | {"host", "expect", "content-encoding", "origin", "proxy-authorization"}
_KEYS = {"authorization", "x-api-key"}
_OF_A_CHAT = {"Content-Type": "application/json", "Accept-Encoding": "identity"}
# The engines allow every web page; the gateway decides that itself.
_NOT_FOR_CLIENTS = _OF_ONE_HOP | {
    f"access-control-allow-{what}" for what in ("origin", "credentials", "headers", "methods")
}
_CUT = Refusal(502, "engine_lost", "The engine went away before it had finished. See `club status`.")


class Relay:
    def __init__(self, has_own_key: bool) -> None:
        self._has_own_key = has_own_key
        self._withheld = _NOT_FOR_ENGINES | _KEYS if has_own_key else _NOT_FOR_ENGINES
        self._http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_S),
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_S),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=("Accept", "Accept-Encoding", "User-Agent", "Content-Type"),
        )

    async def close(self) -> None:
        await self._http.close()

    async def carry(
        self, request: web.Request, upstream: Upstream, body: bytes, thinking: str | None, may_reuse: bool
    ) -> web.StreamResponse:
        """`thinking` is None for a request that passes through. After a ClientError, the client has got nothing."""
        url = URL(upstream.client.url + (CHAT_PATH if thinking else request.rel_url.raw_path_qs), encoded=True)
        headers = CIMultiDict(
            (name, value) for name, value in request.headers.items() if name.lower() not in self._withheld
        )
        if thinking:
            headers.update(_OF_A_CHAT)
        if self._has_own_key:  # a gateway without a key lends nobody the stack's: the client must bring that
            headers.update(upstream.client.headers)
        if not may_reuse:  # llama-server may reset a connection that has carried a stream
            headers["Connection"] = "close"
        async with self._http.request(request.method, url, headers=headers, data=body, allow_redirects=False) as engine:
            return await _pass_on(request, engine, thinking)


async def _pass_on(request: web.Request, engine: aiohttp.ClientResponse, thinking: str | None) -> web.StreamResponse:
    headers = [(name, value) for name, value in engine.headers.items() if name.lower() not in _NOT_FOR_CLIENTS]
    if thinking:
        headers.append((THINKING_HEADER, thinking))
    if thinking and engine.content_type != "text/event-stream":
        return web.Response(status=engine.status, headers=headers, body=mirrored(await engine.read()))
    response = web.StreamResponse(status=engine.status, headers=headers)
    with suppress(ConnectionError):  # the client has hung up
        await _stream(request, engine, response, MirroredEvents() if thinking else None)
    return response


async def _stream(
    request: web.Request, engine: aiohttp.ClientResponse, response: web.StreamResponse, events: MirroredEvents | None
) -> None:
    await response.prepare(request)
    try:
        async for piece in engine.content.iter_any():
            await response.write(events.feed(piece) if events else piece)
        await response.write_eof(events.rest if events else b"")
    except aiohttp.ClientError:
        if events:  # or the client would take half a reply for a whole one
            await response.write_eof(b"\ndata: " + json.dumps(_CUT.body).encode() + b"\n\n")
        elif request.transport:
            request.transport.abort()
