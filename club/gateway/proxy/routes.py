"""The gateway's routes, and what holds for all of them: the guards, the errors and the log."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial

from aiohttp import web
from aiohttp.typedefs import Handler

from club.api.context import Context
from club.engines.base import Json
from club.engines.client import GATEWAY_OWNER
from club.gateway.apis.base import Api
from club.gateway.apis.chat.api import ChatApi
from club.gateway.apis.messages.api import MessagesApi
from club.gateway.apis.responses.api import ResponsesApi
from club.gateway.config import GatewayConfig
from club.gateway.dashboard.routes import OPEN_PATHS, Dashboard
from club.gateway.proxy import guard
from club.gateway.proxy.admission import Admission, engine_paused
from club.gateway.proxy.background import in_background
from club.gateway.proxy.bodies import Bodies
from club.gateway.proxy.events import follow_events
from club.gateway.proxy.forward import IGNORED_HEADER, STREAM, THINKING_HEADER, Forwarder, event_stream
from club.gateway.proxy.idle import Waker, stop_when_idle
from club.gateway.proxy.in_flight import InFlight
from club.gateway.proxy.models import Models, Presets
from club.gateway.proxy.on_demand import OnDemand
from club.gateway.proxy.peers import FROM_PEER, Peers
from club.gateway.proxy.relay import Relay
from club.gateway.proxy.routing import Router
from club.gateway.proxy.upstream import Upstream
from club.gateway.proxy.usage import Usage
from club.gateway.proxy.variants import Variants
from club.gateway.refusal import Refusal

_API = web.RequestKey("api", Api)
_LOG_DELAY_S = 0.002  # so that the reply goes out first
_LAST_REPLIES_S = 5
_EVENT_WORDS = {"die": "has stopped", "start": "has started again", "pause": "is paused"}


class Gateway:
    def __init__(self, context: Context, config: GatewayConfig, log: Callable[[str], None]) -> None:
        self._config = config
        self._log = log
        variants = Variants(context, config.settings)
        on_demand = OnDemand(variants, context.env_file, config.min_stay_s, log) if config.on_demand else None
        self._models = Models(Presets(context.home), variants, config.effort_presets)
        self._admission = Admission(context.session(), config, variants, on_demand, Waker(log))
        self._usage = Usage(context.home)
        self._dashboard = Dashboard(context, self._usage, config.allows_actions)
        self._relay = Relay(bool(config.api_key))
        self._in_flight = InFlight()
        self._bodies = Bodies(config.max_body_mib)
        self._forwarder = Forwarder(self._models, self._admission, self._relay, self._in_flight, self._usage, log)
        self._peers = Peers(config.peers, log)
        self._router = Router(self._peers, self._admission, self._relay)
        self._pause_timers: dict[str, asyncio.TimerHandle] = {}
        self._apis: dict[object, Callable[[], Api]] = {}  # by route
        follow_events(context.session(), self._on_docker_event)

    def application(self) -> web.Application:
        app = web.Application(middlewares=[self._handle])
        forwarder = self._forwarder
        for prefix in ("/v1", ""):
            for path, api, action in (
                ("/chat/completions", partial(ChatApi, self._config.thinking_names), forwarder.generate),
                ("/messages", MessagesApi, forwarder.generate),
                ("/messages/count_tokens", MessagesApi, forwarder.count_tokens),
                ("/responses", ResponsesApi, forwarder.generate),
            ):
                self._apis[app.router.add_post(prefix + path + "{slash:/*}", self._translated(action))] = api
            app.router.add_get(prefix + "/models{slash:/*}", self._list, allow_head=False)
        app.router.add_get("/v1/models/{name:.+}", self._list, allow_head=False)
        app.router.add_get("/health", self._health)
        self._dashboard.add_routes(app.router)
        app.router.add_route("*", "/{path:.*}", self._pass_through)
        app.on_response_prepare.append(self._allow_origin)
        app.cleanup_ctx.append(self._background_work)
        app.on_shutdown.append(self._end_requests)
        app.on_cleanup.append(lambda _: self._relay.close())
        return app

    async def _background_work(self, _: web.Application) -> AsyncIterator[None]:
        tasks = [asyncio.create_task(self._usage.keep_saving())]
        if self._config.idle_s:
            tasks.append(asyncio.create_task(stop_when_idle(self._admission.current, self._config.idle_s, self._log)))
        yield
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)

    async def _health(self, request: web.Request) -> web.StreamResponse:
        """A stack that the next request would wake counts as healthy."""
        snapshot = await self._admission.current()
        if not snapshot.serving and any(stack.state == "idle" for stack in snapshot.absent):
            return web.json_response({"status": "ok"})
        return await self._pass_through(request)

    def _translated(self, action: Callable[[web.Request, Api, bytes], Awaitable[web.StreamResponse]]) -> Handler:
        async def handler(request: web.Request) -> web.StreamResponse:
            async with self._bodies.read(request) as raw:
                return await self._router.route(request, raw, lambda: action(request, request[_API], raw))

        return handler

    async def _pass_through(self, request: web.Request) -> web.StreamResponse:
        async with self._bodies.read(request) as raw:
            return await self._router.route(request, raw, lambda: self._forwarder.pass_through(request, raw))

    @web.middleware
    async def _handle(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """The log gets no body, no query and no error text, any of which can hold a prompt."""
        began = time.monotonic()
        outcome = None
        if make_api := self._apis.get(request.match_info.route):
            request[_API] = make_api()
        try:
            with self._in_flight.tracking():
                response = await self._guarded(request, handler)
            outcome = _summary(response)
            return response
        except Refusal as refusal:
            outcome = f"{refusal.status} {refusal.code}"
            return await _refuse(request, refusal)
        except ConnectionError:
            return web.Response(status=499)  # the client has hung up, and gets nothing
        except Exception as bug:  # noqa: BLE001 - one request must not print a traceback with its prompt in it
            outcome = f"500 internal_error ({type(bug).__name__})"
            return await _refuse(request, Refusal(500, "internal_error", f"club itself failed: {bug!r}"))
        finally:
            stream = request.get(STREAM)  # clients close one as soon as it has said that it is done
            outcome = outcome or (_summary(stream) if stream is not None and stream.prepared else "hung up")
            line = f"{request.method} {request.rel_url.raw_path[:80]} {outcome} {time.monotonic() - began:.2f} s"
            if not (
                request.method == "GET" and request.path.startswith("/club/") and outcome.startswith(("200", "304"))
            ):
                asyncio.get_running_loop().call_later(_LOG_DELAY_S, self._log, line)

    async def _guarded(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.method == "GET" and request.path in OPEN_PATHS:
            return await handler(request)
        guard.check_origin(self._config, request.headers)
        if request.method == "OPTIONS" and request.headers.get("Origin", "").lower() in self._config.origins:
            return web.Response(status=204)  # a browser asks this before it will send a key
        guard.check_key(self._config, request.headers)
        return await handler(request)

    async def _allow_origin(self, request: web.Request, response: web.StreamResponse) -> None:
        if request.headers.get("Origin", "").lower() in self._config.origins:
            response.headers["Access-Control-Allow-Origin"] = request.headers["Origin"]
            response.headers["Access-Control-Allow-Headers"] = request.headers.get("Access-Control-Request-Headers", "")
            response.headers["Access-Control-Expose-Headers"] = f"{THINKING_HEADER}, {IGNORED_HEADER}, Retry-After"

    async def _list(self, request: web.Request) -> web.Response:
        """It never waits for a switch, since clients give up on this route quickly."""
        self._admission.stacks.refresh_soon()
        snapshot = await self._admission.current()
        upstreams = list(reversed(snapshot.serving.values()))
        bases = {upstream.names[0]: upstream for upstream in upstreams}
        bases |= {upstream.spec.variant: upstream for upstream in upstreams if upstreams[1:]}
        suffixes = ("", *(f":{name}" for name in self._models.presets.names))
        entries = {
            base + suffix: _entry(base + suffix, upstream) for base, upstream in bases.items() for suffix in suffixes
        }
        for stack in (stack for stack in snapshot.absent if stack.state == "idle"):
            for name in (next(iter(stack.names), stack.variant) + suffix for suffix in suffixes):
                entries.setdefault(name, _entry(name, None) | {"engine": stack.engine})
        if self._config.on_demand:
            await in_background(self._models.variants.refresh)
            for variant in await in_background(self._models.variants.startable):
                entries.setdefault(variant, _entry(variant, None))
        if FROM_PEER not in request.headers:
            theirs = await self._peers_entries(suffixes)
            entries |= {name: entry for name, entry in theirs.items() if name not in entries}
        only = request.match_info.get("name", "").rstrip("/")
        if only and only not in entries:
            raise Refusal(404, "model_not_found", "There is no such model. /v1/models lists them.", "model")
        return web.json_response(entries[only] if only else {"object": "list", "data": list(entries.values())})

    async def _peers_entries(self, suffixes: Sequence[str]) -> dict[str, Json]:
        await self._peers.refresh(wait=True)
        entries: dict[str, Json] = {}
        for peer in (peer for peer in self._peers.all if peer.is_up):
            own = [_entry(peer.engine.names[0] + suffix, peer.engine) for suffix in suffixes] if peer.engine else []
            entries |= {entry["id"]: entry | {"peer": peer.address.name} for entry in own or peer.models}
        return entries

    def _on_docker_event(self, container_id: str, action: str) -> None:
        self._admission.stacks.invalidate()
        if timer := self._pause_timers.pop(container_id, None):
            timer.cancel()
        if action == "pause":
            cut = partial(self._in_flight.cut, engine_paused(), container_id)
            self._pause_timers[container_id] = asyncio.get_running_loop().call_later(self._config.max_wait_s, cut)
        if action in _EVENT_WORDS and self._admission.traffic_lock.scope is None:
            self._log(f"The engine in container {container_id[:12]} {_EVENT_WORDS[action]}, outside a switch")

    async def _end_requests(self, _: web.Application) -> None:
        deadline = time.monotonic() + _LAST_REPLIES_S
        while self._in_flight and time.monotonic() < deadline:
            await asyncio.sleep(0.02)
        self._in_flight.cut(
            Refusal(503, "gateway_stopping", "The gateway was told to stop before this reply had ended.")
        )


def _entry(name: str, upstream: Upstream | None) -> Json:
    entry = {"id": name, "object": "model", "created": 0, "owned_by": GATEWAY_OWNER, "max_model_len": None}
    if upstream is None:
        return entry
    return entry | {
        "engine": upstream.engine.name,
        "max_model_len": upstream.context,
        "meta": {"n_ctx": upstream.context},
    }


def _summary(response: web.StreamResponse) -> str:
    ignored = f"(ignored: {response.headers[IGNORED_HEADER]})" if IGNORED_HEADER in response.headers else ""
    return " ".join(filter(None, (str(response.status), response.headers.get(THINKING_HEADER), ignored)))


async def _refuse(request: web.Request, refusal: Refusal) -> web.StreamResponse:
    """In the shape of the request's API. Half a reply must never pass for a whole one."""
    api = request.get(_API)
    stream = request.get(STREAM)
    has_begun = stream is not None and stream.prepared
    if not has_begun and not (api and api.streams_error(refusal)):
        return web.json_response(
            api.error(refusal) if api else refusal.body, status=refusal.status, headers=refusal.headers
        )
    stream = stream if stream is not None else event_stream({})
    with suppress(ConnectionError):
        if api:
            await stream.prepare(request)
            await stream.write_eof(api.error_events(refusal))
        elif request.transport:
            request.transport.abort()
    return stream
