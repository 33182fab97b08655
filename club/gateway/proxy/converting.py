"""Does the I/O for an API that converts a request into ones for an engine's other routes."""

import time
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass

from aiohttp import web

from club.engines.base import Engine, Json
from club.engines.replies import completion_usage
from club.gateway.apis.converted import ConvertedApi
from club.gateway.chat import other_routes
from club.gateway.chat.call_or_answer import Chunks
from club.gateway.proxy.exchange import Exchange, ignored_header
from club.gateway.proxy.generation import slot_fields
from club.gateway.proxy.relay import Relay
from club.gateway.upstreams.upstream import Upstream


@dataclass(frozen=True)
class ChosenServer:
    relay: Relay
    request: web.Request
    upstream: Upstream
    model: str
    count: Callable[[Json, float], None]  # takes a reply's usage, and when its request began

    @property
    def engine(self) -> Engine:
        return self.upstream.engine

    async def call(self, path: str, body: Json) -> Json:
        [reply] = [chunk async for chunk in self._send(path, body)]
        return reply

    async def generate(self, path: str, body: Json) -> Chunks:
        other_routes.check_schemas(body, self.upstream)
        async with slot_fields(self.upstream, body) as on_slot, aclosing(self._send(path, on_slot | body)) as chunks:
            async for chunk in chunks:
                yield chunk

    async def _send(self, path: str, body: Json) -> Chunks:
        began = time.time()
        usage: Json = {}
        try:
            async with aclosing(
                self.relay.post(path, self.request, self.upstream, body | {"model": self.model})
            ) as chunks:
                async for chunk in chunks:
                    usage = completion_usage(chunk) or usage
                    yield chunk
        finally:
            self.count(usage, began)


async def send_converted(exchange: Exchange, api: ConvertedApi, server: ChosenServer) -> web.StreamResponse:
    async with aclosing(api.replies(server)) as replies:
        async for reply in replies:
            if not exchange.has_begun:
                exchange.set_headers(ignored_header(api.ignored))
            if not api.is_streamed:
                return exchange.whole(reply)
            await exchange.write(api.event(reply))
    return await exchange.end()
