"""Reads request bodies, within limits on each one and on all together."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from club.gateway.refusal import Refusal

SILENCE_S = 30
_BODIES_AT_ONCE = 4  # of the largest size
_SMALL_BYTES = 256 * 1024  # so that stalled uploads cannot lock everybody out
_PIECE_BYTES = 64 * 1024


class Bodies:
    def __init__(self, max_mib: int) -> None:
        self._max_mib = max_mib
        self._held_bytes = 0

    @asynccontextmanager
    async def read(self, request: web.Request) -> AsyncIterator[bytes]:
        """The body counts against the limit until the block ends."""
        pieces: list[bytes] = []
        size = 0
        self._check(request.content_length or 0, 0)
        try:
            while piece := await _next_piece(request):
                pieces.append(piece)
                size += len(piece)
                self._held_bytes += len(piece)
                self._check(size, self._held_bytes)
            pieces = [b"".join(pieces)]
            yield pieces[0]
        finally:
            pieces.clear()
            self._held_bytes -= size

    def _check(self, size: int, total: int) -> None:
        if size > self._max_mib << 20:
            raise Refusal(413, "body_too_large", f"The body is over the limit of {self._max_mib} MiB.")
        limit_mib = _BODIES_AT_ONCE * self._max_mib
        if size > _SMALL_BYTES and total > limit_mib << 20:
            raise Refusal(503, "too_many_bytes", f"The requests under way already hold the limit of {limit_mib} MiB.")


async def _next_piece(request: web.Request) -> bytes:
    try:
        if request.content.is_eof():
            return await request.content.read(_PIECE_BYTES)
        return await asyncio.wait_for(request.content.read(_PIECE_BYTES), SILENCE_S)
    except asyncio.TimeoutError:
        raise Refusal(408, "upload_stalled", f"No more of the body came for {SILENCE_S} s.") from None
    except web.RequestPayloadError:
        raise Refusal(400, "bad_request", "The body does not match its Content-Encoding.") from None
