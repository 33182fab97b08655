"""HTTP to the engines."""

import errno
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager

import aiohttp
import msgspec
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from club.engines.base import Json
from club.gateway import guard
from club.gateway.config import PeerAddress
from club.gateway.refusal import EngineRefusal, Refusal
from club.gateway.upstreams.upstream import Upstream

Answer = AbstractAsyncContextManager[aiohttp.ClientResponse]  # raises EngineLost
IDLE_S = 2  # both engines close an idle connection after 5
_CONNECT_S = 5
_OF_ONE_HOP = {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "content-length"}
_NOT_FOR_ENGINES = _OF_ONE_HOP | {"host", "expect", "content-encoding", "origin", "proxy-authorization"}
_NOT_FOR_ENGINES |= {"authorization", "x-api-key", "x-club-sleep-token"}
_FOR_PEERS = ("Content-Type", "Accept", "Anthropic-Version", "Anthropic-Beta")
_OF_JSON = {"Content-Type": "application/json", "Accept-Encoding": "identity"}
# The engines allow every web page; the gateway decides that itself.
_NOT_FOR_CLIENTS = _OF_ONE_HOP | {
    f"access-control-allow-{what}" for what in ("origin", "credentials", "headers", "methods")
}


class EngineLost(Exception):
    """The connection ended before the reply was whole."""


class Relay:
    def __init__(self, has_own_key: bool) -> None:
        self._has_own_key = has_own_key
        self._http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_S),
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_S),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=("Accept", "Accept-Encoding", "User-Agent", "Content-Type"),
        )

    async def close(self) -> None:
        await self._http.close()

    def key_for(self, request: web.Request, upstream: Upstream) -> str | None:
        """A gateway without a key of its own lends nobody the stack's: the client must bring that."""
        key = upstream.client.api_key
        if self._has_own_key or upstream.is_peer or (key and guard.has_key(request.headers, [key])):
            return key
        return next((sent for sent in guard.sent_keys(request.headers) if sent.isascii()), None)

    async def post(self, path: str, request: web.Request, upstream: Upstream, body: Json) -> AsyncGenerator[Json, None]:
        """Yields the chunks of a stream, or one whole reply. Raises EngineRefusal or EngineLost."""
        headers = self._headers(request, upstream, may_reuse=not body.get("stream"))
        headers.update(_OF_JSON)
        async with self._open("POST", upstream.client.url + path, headers, msgspec.json.encode(body)) as engine:
            if engine.content_type != "text/event-stream":
                yield checked_json(await whole_json(engine), engine.status)
                return
            rest = b""
            is_whole = False
            async for piece in engine.content.iter_any():
                *lines, rest = (rest + piece).split(b"\n")
                for data in (line[5:].strip() for line in lines if line.startswith(b"data:")):
                    is_whole = data == b"[DONE]"
                    if not is_whole:
                        chunk = checked_json(data, engine.status)
                        is_whole = chunk.get("stop") is True  # how llama.cpp's own routes end
                        yield chunk
            if not is_whole:
                raise EngineLost

    def to_engine(
        self, request: web.Request, upstream: Upstream, body: bytes, *, is_read: bool, may_reuse: bool = False
    ) -> Answer:
        """`is_read` says that the gateway reads the reply on its way, which must then not be compressed."""
        headers = self._headers(request, upstream, may_reuse)
        if is_read:
            headers["Accept-Encoding"] = "identity"
        path = request.rel_url.raw_path if upstream.is_peer else request.rel_url.raw_path_qs
        return self._open(request.method, upstream.client.url + path, headers, body)

    def to_gateway(self, request: web.Request, peer: PeerAddress, body: bytes, marks: Mapping[str, str]) -> Answer:
        headers = _for_peer(request)
        headers.update({**marks, **({"Authorization": f"Bearer {peer.api_key}"} if peer.api_key else {})})
        return self._open(request.method, peer.url + request.rel_url.raw_path, headers, body)

    def _headers(self, request: web.Request, upstream: Upstream, may_reuse: bool) -> CIMultiDict[str]:
        headers = CIMultiDict(pair for pair in request.headers.items() if pair[0].lower() not in _NOT_FOR_ENGINES)
        headers = _for_peer(request) if upstream.is_peer else headers
        if key := self.key_for(request, upstream):
            headers["Authorization"] = f"Bearer {key}"
        if not may_reuse:  # llama-server may reset a connection that has carried a stream
            headers["Connection"] = "close"
        return headers

    @asynccontextmanager
    async def _open(
        self, method: str, url: str, headers: CIMultiDict[str], body: bytes
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Leaving early closes the connection, which is what ends a generation."""
        try:
            async with self._http.request(
                method, URL(url, encoded=True), headers=headers, data=body, allow_redirects=False
            ) as engine:
                yield engine
        except aiohttp.ClientError as error:
            if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
                raise Refusal(
                    503, "too_many_files", "The gateway has run out of file descriptors. Raise `ulimit -n`."
                ) from None
            raise EngineLost from None


def _for_peer(request: web.Request) -> CIMultiDict[str]:
    """Any other header, and the query, might hold the client's key."""
    return CIMultiDict((name, request.headers[name]) for name in _FOR_PEERS if name in request.headers)


async def whole_json(answer: aiohttp.ClientResponse) -> bytes:
    """Raises EngineLost. Where only a closed connection marks the end of the body, its JSON shows if it is whole."""
    raw = await answer.read()
    has_known_end = "Content-Length" in answer.headers or "Transfer-Encoding" in answer.headers
    if answer.ok and not has_known_end:
        try:
            msgspec.json.decode(raw, type=msgspec.Raw)
        except msgspec.DecodeError:
            raise EngineLost from None
    return raw


def headers_for_client(answer: aiohttp.ClientResponse) -> CIMultiDict[str]:
    return CIMultiDict(pair for pair in answer.headers.items() if pair[0].lower() not in _NOT_FOR_CLIENTS)


def checked_json(raw: bytes, status: int) -> Json:
    """Raises EngineRefusal for an error."""
    try:
        body = msgspec.json.decode(raw, type=dict)
    except msgspec.DecodeError:
        raise EngineRefusal(
            status if status >= 400 else 502, {"error": {"message": raw[:200].decode(errors="replace")}}
        ) from None
    if status < 400 and "error" not in body:
        return body
    code = body["error"].get("code") if isinstance(body.get("error"), dict) else None
    in_stream = code if isinstance(code, int) and 400 <= code < 600 else 502  # vLLM has sent its 200 by then
    raise EngineRefusal(status if status >= 400 else in_stream, body)
