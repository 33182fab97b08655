"""Carries one request to an engine, and its reply back as it comes."""

import json
from collections.abc import Mapping

import aiohttp
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from club.gateway.mirror import MirroredEvents, mirrored
from club.gateway.refusal import Refusal
from club.gateway.upstream import Upstream

THINKING_HEADER = "X-Club-Thinking"
_OF_ONE_HOP = {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "content-length"}
_NOT_FOR_ENGINES = _OF_ONE_HOP | {"host", "expect", "content-encoding", "origin", "proxy-authorization"}
# The engines allow every web page; the gateway decides that itself.
_NOT_FOR_CLIENTS = _OF_ONE_HOP | {
    f"access-control-allow-{what}" for what in ("origin", "credentials", "headers", "methods")
}
_IDLE_S = 2  # both engines close an idle connection after 5
_CUT = Refusal(502, "engine_lost", "The engine went away before it had finished. See `club status`.")


class Unanswered(Exception):
    """The engine went away, and the client has been sent nothing yet."""


class Relay:
    def __init__(self, has_own_key: bool) -> None:
        self._has_own_key = has_own_key
        self.session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_S, happy_eyeballs_delay=None),
            timeout=aiohttp.ClientTimeout(sock_connect=5),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=("Accept-Encoding", "Content-Type", "User-Agent"),
        )

    async def carry(
        self, request: web.Request, upstream: Upstream, body: bytes, thinking: str | None, may_reuse: bool
    ) -> web.StreamResponse:
        """`thinking` is None for a request that passes through unchanged."""
        url = URL(upstream.client.url + request.rel_url.raw_path_qs, encoded=True)
        headers = self._headers(request, upstream, thinking is not None)
        if not may_reuse:  # llama-server may reset a connection that has carried a stream
            headers["Connection"] = "close"
        try:
            async with self.session.request(
                request.method, url, data=body or None, headers=headers, allow_redirects=False
            ) as answer:
                kept = _without(answer.headers, _NOT_FOR_CLIENTS)
                if thinking:
                    kept[THINKING_HEADER] = thinking
                if thinking and answer.content_type != "text/event-stream":
                    return web.Response(status=answer.status, headers=kept, body=mirrored(await answer.read()))
                response = web.StreamResponse(status=answer.status, headers=kept)
                await _stream(request, answer, response, MirroredEvents() if thinking else None)
                return response
        except aiohttp.ClientError:
            raise Unanswered from None

    def _headers(self, request: web.Request, upstream: Upstream, is_chat: bool) -> CIMultiDict[str]:
        """A gateway without a key of its own lends nobody the stack's: the client must bring that."""
        headers = _without(
            request.headers, _NOT_FOR_ENGINES | ({"authorization", "x-api-key"} if self._has_own_key else set())
        )
        if self._has_own_key:
            headers.update(upstream.client.headers)
        if is_chat:
            headers.update({"Content-Type": "application/json", "Accept-Encoding": "identity"})
        return headers


def _without(headers: Mapping[str, str], names: set[str]) -> CIMultiDict[str]:
    kept = CIMultiDict(headers)
    for name in names:
        kept.popall(name, None)
    return kept


async def _stream(
    request: web.Request, answer: aiohttp.ClientResponse, response: web.StreamResponse, events: MirroredEvents | None
) -> None:
    try:
        await response.prepare(request)
        async for piece in answer.content.iter_any():
            await response.write(events.feed(piece) if events else piece)
        await response.write_eof(events.rest if events else b"")
    except ConnectionResetError:
        pass  # the client has hung up, and closing our own connection ends the generation
    except aiohttp.ClientError:
        if events:  # or the client would take half a reply for a whole one
            await response.write_eof(b"\ndata: " + json.dumps(_CUT.body).encode() + b"\n\n")
        elif request.transport:
            request.transport.abort()
