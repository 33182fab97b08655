"""One HTTP/1.1 connection to an engine, read by llhttp.

aiohttp's own client adds 0.7 ms to a request, for redirects, cookies and TLS that a local container has no use for.
"""

import asyncio
from collections.abc import Iterable
from typing import cast

import httptools

Headers = list[tuple[bytes, bytes]]
_READ_AHEAD_BYTES = 256 * 1024  # past this, a slow client slows the engine instead of filling our memory


class Lost(Exception):
    """The connection ended, or stopped speaking HTTP, before the reply was whole."""


class Connection(asyncio.Protocol):
    """Carries one exchange at a time: `ask`, then `read` until `is_whole`."""

    def __init__(self) -> None:
        self.is_open = True
        self._parser = httptools.HttpResponseParser(self)
        self._news: asyncio.Future[None] | None = None
        self._begin(expects_body=False)
        self._has_ended = True  # nothing has been asked yet

    def _begin(self, expects_body: bool) -> None:
        self.status = 0
        self.headers: Headers = []
        self.is_whole = False  # what `read` last returned was the end of the reply
        self.may_be_reused = False
        self._expects_body, self._has_ended = expects_body, False
        self._unread = bytearray()

    async def ask(self, method: str, target: bytes, headers: Iterable[tuple[bytes, bytes]], body: bytes) -> None:
        """Returns once `status` and `headers` are the reply's."""
        self._begin(expects_body=method != "HEAD")
        head = b"".join([b"%s: %s\r\n" % pair for pair in headers])
        if self.is_open:
            self._transport.write(
                b"%s %s HTTP/1.1\r\n%sContent-Length: %d\r\n\r\n%s" % (method.encode(), target, head, len(body), body)
            )
        while not self.status:
            await self._more()

    async def read(self) -> bytes:
        """All of the body that has come since the last call."""
        while not (self._unread or self._has_ended):
            await self._more()
        piece, self.is_whole = bytes(self._unread), self._has_ended
        self._unread.clear()
        if len(piece) > _READ_AHEAD_BYTES and self.is_open:
            self._transport.resume_reading()
        return piece

    async def read_all(self) -> bytes:
        pieces = []
        while not self.is_whole:
            pieces.append(await self.read())
        return b"".join(pieces)

    def header(self, lowercase_name: bytes) -> bytes:
        return next((value for name, value in self.headers if name.lower() == lowercase_name), b"")

    def close(self) -> None:
        self.is_open = False
        self._transport.abort()

    async def _more(self) -> None:
        if not self.is_open:
            raise Lost
        self._news = asyncio.get_running_loop().create_future()
        await self._news

    def _wake(self) -> None:
        if self._news and not self._news.done():
            self._news.set_result(None)

    # Called by asyncio.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self._has_ended:  # or it would pass for the start of the next reply
            self.close()
            return
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.close()
        if len(self._unread) > _READ_AHEAD_BYTES and self.is_open:
            self._transport.pause_reading()
        self._wake()

    def eof_received(self) -> None:
        """A reply that states no length ends with its connection."""
        if self.status and not (self.header(b"content-length") or self.header(b"transfer-encoding")):
            self._has_ended = True
        self.is_open = False
        self._wake()

    def connection_lost(self, exc: Exception | None) -> None:
        del self._parser  # it points back here, and such cycles would pile up until a full collection
        self.is_open = False
        self._wake()

    # Called by the parser.

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:  # else it is a trailer
            self.headers.append((name, value))

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:
            self.status, self._has_ended = status, not self._expects_body
        else:
            self.headers = []

    def on_body(self, piece: bytes) -> None:
        self._unread += piece

    def on_message_complete(self) -> None:
        if self.status:
            self._has_ended, self.may_be_reused = True, self._parser.should_keep_alive()
