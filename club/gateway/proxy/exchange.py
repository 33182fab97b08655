"""One client's request, and the way back to that client: whole replies, streams, keep-alives and errors."""

import asyncio
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

import aiohttp
import msgspec
from aiohttp import web
from multidict import CIMultiDict

from club.engines.base import Json
from club.gateway.apis.base import Action, Api, TranslatedApi
from club.gateway.chat.fields import looks_like_object, read_object
from club.gateway.chat.target import is_for_vectors
from club.gateway.proxy.peers import NO_WAIT
from club.gateway.proxy.relay import EngineLost, checked_json, headers_for_client, whole_json
from club.gateway.refusal import Refusal

THINKING_HEADER = "X-Club-Thinking"
IGNORED_HEADER = "X-Club-Ignored"
STATUS_WAIT_S = 2.0  # how long a stream's headers are held back, so that a refusal can have its own status
KEEP_ALIVE_S = 5.0


class Exchange:
    def __init__(self, request: web.Request, api: Api | None = None, action: Action | None = None) -> None:
        """Without `api`, the route is one that the gateway does not know."""
        self.request = request
        self.api = api
        self.action = action
        self.raw = b""
        self.body: Json = {}
        self.last_content_at: float | None = None
        self.on_content: Callable[[], None] = lambda: None  # called as each piece of the reply goes out
        self._headers: CIMultiDict[str] = CIMultiDict()
        self._late_headers = b""
        self._stream: web.StreamResponse | None = None
        self._writing = asyncio.Lock()
        self._written_at = float("-inf")
        self._must_wait: asyncio.Future[None] = asyncio.Future()
        self._keeping_alive: asyncio.Task[None] | None = None

    @property
    def has_begun(self) -> bool:
        """Whether the client has some of the reply, so that no other engine can take over. Keep-alives do not count."""
        return self.last_content_at is not None

    @property
    def tasks(self) -> tuple[str, ...]:
        """Those of the stacks that may answer, the best first. Empty for any."""
        return self.api.tasks if self.api else ()

    def rename_model(self, name: str) -> None:
        self.body["model"] = name
        self.raw = msgspec.json.encode(self.body)

    @contextmanager
    def answering(self, raw: bytes) -> Iterator[None]:
        """Reads the body, and keeps a stream alive until the block ends."""
        self.raw = raw
        if isinstance(self.api, TranslatedApi) or is_for_vectors(self.tasks) or looks_like_object(raw):
            self.body = read_object(raw)
        if self.api:
            self.api = self.api.for_body(self.body)
            self.api.request = self.body
            # A gateway that has another rig to try needs the true status. It keeps its own client's stream alive.
            if self.action is Action.GENERATE and self.api.is_streamed and NO_WAIT not in self.request.headers:
                self._keeping_alive = asyncio.create_task(self._keep_alive(self.api))
        try:
            yield
        finally:
            self._stop_keeping_alive()

    def must_wait(self) -> None:
        """Opens a stream at once."""
        if not self._must_wait.done():
            self._must_wait.set_result(None)

    def set_headers(self, headers: Mapping[str, str]) -> None:
        self._headers = CIMultiDict(headers)
        if self._stream is not None and self.api:
            names = (name for name in (THINKING_HEADER, IGNORED_HEADER) if name in self._headers)
            self._late_headers = b"".join(self.api.late_header(name, self._headers[name]) for name in names)

    def whole(self, reply: Json) -> web.Response:
        return web.Response(body=msgspec.json.encode(reply), content_type="application/json", headers=self._headers)

    async def write(self, content: bytes) -> None:
        self.on_content()
        self.last_content_at = time.monotonic()
        late_headers = self._late_headers
        self._late_headers = b""
        await self._write(late_headers + content)

    async def end(self, content: bytes = b"") -> web.StreamResponse:
        self._stop_keeping_alive()
        return await self._write(content, is_last=True)

    async def pass_on(self, answer: aiohttp.ClientResponse) -> web.StreamResponse:
        """Sends another server's reply as it is. Raises EngineLost if that is cut off."""
        self.set_headers(headers_for_client(answer))
        if self.api and answer.ok and answer.content_type == self.api.stream_content_type:
            return await self._pass_on_events(answer, self.api)
        if self.api or answer.content_type == "application/json":
            return await self._pass_on_whole(answer)
        self._stream = web.StreamResponse(status=answer.status, headers=self._headers)
        await self.write(b"")
        async for piece in answer.content.iter_any():
            await self.write(piece)
        return await self.end()

    async def _pass_on_whole(self, answer: aiohttp.ClientResponse) -> web.Response:
        raw = await (whole_json(answer) if self.api else answer.read())
        self._stop_keeping_alive()
        if self._stream is not None:
            checked_json(raw, answer.status)
            raise Refusal(502, "engine_error", "The engine did not answer with a stream.")
        return web.Response(body=raw, status=answer.status, headers=self._headers)

    async def _pass_on_events(self, answer: aiohttp.ClientResponse, api: Api) -> web.StreamResponse:
        """Only whole events are sent, so that a keep-alive or an error can follow at any time."""
        rest = last = b""
        async for piece in answer.content.iter_any():
            *events, rest = api.split_events(rest + piece)
            last = events[-1] if events else last
            if content := b"".join(map(api.relayed, events)):
                await self.write(content)
        if rest.strip() or not api.may_end_with(last):
            raise EngineLost
        return await self.end()

    async def refuse(self, refusal: Refusal) -> web.StreamResponse:
        """In the shape of the request's API. Half a reply must never pass for a whole one."""
        api = self.api
        if self._stream is None and not (api and api.streams_error(refusal)):
            body = api.error(refusal) if api else refusal.body
            return web.json_response(body, status=refusal.status, headers=refusal.headers)
        if api:
            with suppress(ConnectionError):
                await self.end(api.error_events(refusal))
        elif self.request.transport:
            self.request.transport.abort()
        assert self._stream is not None
        return self._stream

    def summary(self, status: int) -> str:
        """For the log."""
        ignored = f"(ignored: {self._headers[IGNORED_HEADER]})" if IGNORED_HEADER in self._headers else ""
        return " ".join(filter(None, (str(status), self._headers.get(THINKING_HEADER), ignored)))

    async def _keep_alive(self, api: Api) -> None:
        await asyncio.wait([self._must_wait], timeout=STATUS_WAIT_S)
        with suppress(ConnectionError):
            while True:
                if time.monotonic() - self._written_at >= KEEP_ALIVE_S:
                    await self._write(api.keep_alive())
                await asyncio.sleep(self._written_at + KEEP_ALIVE_S - time.monotonic())

    def _stop_keeping_alive(self) -> None:
        if self._keeping_alive:
            self._keeping_alive.cancel()

    async def _write(self, data: bytes, is_last: bool = False) -> web.StreamResponse:
        if self._stream is None:
            assert self.api is not None
            self._stream = web.StreamResponse(headers=self._headers)
            self._stream.headers["Content-Type"] = self.api.stream_content_type
            self._stream.headers["Cache-Control"] = "no-cache"
            self._stream.headers["X-Accel-Buffering"] = "no"  # or nginx would hold the keep-alives back
        async with self._writing:
            try:
                await self._stream.prepare(self.request)
                await (self._stream.write_eof(data) if is_last else self._stream.write(data))
            except aiohttp.ClientConnectionResetError:  # which the relay would take for the engine's doing
                raise ConnectionResetError from None
        self._written_at = time.monotonic()
        return self._stream


def ignored_header(names: Sequence[str]) -> dict[str, str]:
    listed = ", ".join(dict.fromkeys(names))[:1000].encode("unicode_escape").decode()
    return {IGNORED_HEADER: listed} if listed else {}
