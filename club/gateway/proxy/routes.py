"""The gateway's routes, and what holds for all of them: the guards, the errors and the log."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from functools import partial

from aiohttp import web
from aiohttp.typedefs import Handler

from club.commands.context import Context
from club.gateway import guard
from club.gateway.apis.base import Action, Api
from club.gateway.apis.catalog import CatalogApi
from club.gateway.apis.registry import APIS
from club.gateway.chat.target import ModelSelector
from club.gateway.config import GatewayConfig
from club.gateway.dashboard.routes import OPEN_PATHS, Dashboard
from club.gateway.proxy.admission import Admission
from club.gateway.proxy.bodies import Bodies
from club.gateway.proxy.catalog import GatewayCatalog
from club.gateway.proxy.defaults import Defaults
from club.gateway.proxy.exchange import IGNORED_HEADER, THINKING_HEADER, Exchange
from club.gateway.proxy.forward import Forwarder
from club.gateway.proxy.in_flight import InFlight
from club.gateway.proxy.listing import Listing
from club.gateway.proxy.models import Models, Presets
from club.gateway.proxy.peers import FROM_PEER, Peers
from club.gateway.proxy.relay import Relay
from club.gateway.proxy.routing import Router
from club.gateway.proxy.stack_sender import StackSender
from club.gateway.proxy.unanswered import engine_paused
from club.gateway.refusal import Refusal
from club.gateway.supervisor.executor import Executor, ProcessExecutor
from club.gateway.upstreams.events import follow_events
from club.gateway.upstreams.variants import Variants
from club.gateway.usage import Usage

_EXCHANGE = web.RequestKey("exchange", Exchange)
_LOG_DELAY_S = 0.002  # so that the reply goes out first
_LAST_REPLIES_S = 5
_EVENT_WORDS = {"die": "has stopped", "start": "has started again", "pause": "is paused"}


class Gateway:
    def __init__(
        self, context: Context, config: GatewayConfig, log: Callable[[str], None], executor: Executor | None = None
    ) -> None:
        self._config = config
        self._log = log
        variants = Variants(context, config.settings, config.on_demand)
        executor = executor or ProcessExecutor(context.env_file)
        self._models = Models(Presets(context.home), variants, config.effort_presets)
        defaults = Defaults(config.defaults, variants, context.session(), has_peers=bool(config.peers))
        self._admission = Admission(context.session(), config, variants, executor, log)
        self._usage = Usage(context.home)
        self._relay = Relay(bool(config.api_key))
        self._in_flight = InFlight()
        self._bodies = Bodies(config.max_body_mib)
        peers = Peers(config.peers, context.home, log)
        forwarder = Forwarder(self._models, self._admission.stacks, self._relay, self._usage)
        stacks = StackSender(self._admission, forwarder, self._in_flight, log)
        self._router = Router(peers, stacks, forwarder, self._relay, self._models, defaults, on_demand=config.on_demand)
        self._listing = Listing(self._admission, self._models, peers, config)
        list_models = partial(self._listing.entries, with_peers=True)
        self._dashboard = Dashboard(context, config, self._usage, self._admission.supervisor, list_models)
        self._pause_timers: dict[str, asyncio.TimerHandle] = {}
        self._api_routes: dict[object, tuple[type[Api], Action | None]] = {}
        follow_events(context.session(), self._on_docker_event)

    def application(self) -> web.Application:
        app = web.Application(middlewares=[self._handle])
        for api in APIS:
            for route, action in api.routes.items():
                self._api_routes[_add_route(app, route, self._send_on)] = api, action
            for route, advice in api.refused_routes.items():
                self._api_routes[_add_route(app, route, partial(_refuse_unread, advice))] = api, None
        for prefix in ("/v1", ""):
            app.router.add_get(prefix + "/models{slash:/*}", self._list, allow_head=False)
        app.router.add_get("/v1/models/{name:.+}", self._list, allow_head=False)
        app.router.add_get("/health", self._health)
        self._dashboard.add_to(app)
        app.router.add_route("*", "/{path:/*(sleep|wake_up|checkpoint)(/.*)?}", _refuse_engine_control)
        app.router.add_route("*", "/{path:.*}", self._send_on)
        app.on_response_prepare.append(self._allow_origin)
        app.cleanup_ctx.append(self._background_work)
        app.on_shutdown.append(self._end_requests)
        app.on_cleanup.append(lambda _: self._relay.close())
        return app

    async def _background_work(self, _: web.Application) -> AsyncIterator[None]:
        tasks = [asyncio.create_task(self._usage.keep_saving()), asyncio.create_task(self._admission.supervisor.run())]
        yield
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)

    async def _health(self, request: web.Request) -> web.StreamResponse:
        """A stack that the next request would wake counts as healthy."""
        snapshot = await self._admission.current()
        selector = ModelSelector(tasks=())
        if not snapshot.choose(selector) and any(stack.stack_state.is_idle for stack in snapshot.awaited(selector)):
            return web.json_response({"status": "ok"})
        return await self._send_on(request)

    async def _send_on(self, request: web.Request) -> web.StreamResponse:
        exchange = request[_EXCHANGE]
        async with self._bodies.read(request) as raw:
            with exchange.answering(raw):
                if isinstance(exchange.api, CatalogApi):
                    answer = await exchange.api.answer(
                        GatewayCatalog(self._admission, self._models, self._listing, request)
                    )
                    return web.Response(text=answer) if isinstance(answer, str) else exchange.whole(answer)
                return await self._router.route(exchange)

    @web.middleware
    async def _handle(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """The log gets no body, no query and no error text, any of which can hold a prompt."""
        began = time.monotonic()
        outcome = None
        exchange = request[_EXCHANGE] = self._exchange(request)
        try:
            with self._in_flight.tracking():
                response = await self._guarded(request, handler)
            outcome = exchange.summary(response.status)
            return response
        except Refusal as refusal:
            outcome = f"{refusal.status} {refusal.code}"
            return await exchange.refuse(refusal)
        except ConnectionError:
            return web.Response(status=499)  # the client has hung up, and gets nothing
        except Exception as bug:  # noqa: BLE001 - one request must not print a traceback with its prompt in it
            outcome = f"500 internal_error ({type(bug).__name__})"
            return await exchange.refuse(Refusal(500, "internal_error", f"club itself failed: {bug!r}"))
        finally:
            del request[_EXCHANGE]  # they refer to each other, which would keep the body in memory
            # Clients close a stream as soon as it has said that it is done.
            outcome = outcome or (exchange.summary(200) if exchange.has_begun else "hung up")
            line = f"{request.method} {request.rel_url.raw_path[:80]} {outcome} {time.monotonic() - began:.2f} s"
            if not (
                request.method == "GET" and request.path.startswith("/club/") and outcome.startswith(("200", "304"))
            ):
                asyncio.get_running_loop().call_later(_LOG_DELAY_S, self._log, line)

    def _exchange(self, request: web.Request) -> Exchange:
        api, action = self._api_routes.get(request.match_info.route, (None, None))
        if api is None or not api.is_meant(request.headers):
            return Exchange(request)
        return Exchange(request, api.for_gateway(self._config), action)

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
        entries = await self._listing.entries(with_peers=FROM_PEER not in request.headers)
        only = request.match_info.get("name", "").rstrip("/")
        if only and only not in entries:
            raise Refusal(404, "model_not_found", "There is no such model. /v1/models lists them.", "model")
        return web.json_response(entries[only] if only else {"object": "list", "data": list(entries.values())})

    def _on_docker_event(self, container_id: str, action: str) -> None:
        self._admission.stacks.invalidate()
        self._admission.supervisor.look_again()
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


def _add_route(app: web.Application, route: str, handler: Handler) -> web.AbstractRoute:
    method, _, path = route.rpartition(" ")
    return app.router.add_route(method or "POST", path + "{slash:/*}", handler)


async def _refuse_unread(advice: str, _: web.Request) -> web.Response:
    """Its body may be a whole model."""
    raise Refusal(400, "unsupported", advice)


async def _refuse_engine_control(_: web.Request) -> web.Response:
    """An engine that a client had put to sleep would look healthy, and answer nobody."""
    raise Refusal(403, "not_forwarded", "The gateway does not pass this route on. Use `club stop` and `club start`.")
