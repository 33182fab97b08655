"""What the gateway does with a request."""

import asyncio
import codecs
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import msgspec
from aiohttp import ClientError, web
from aiohttp.typedefs import Handler

from club.engines.base import Json
from club.gateway.chat import other_routes
from club.gateway.chat.request import ChatRequest, read_chat_request
from club.gateway.chat.target import ModelSelector
from club.gateway.chat.translate import translate
from club.gateway.config import GatewayConfig
from club.gateway.proxy import guard
from club.gateway.proxy.admission import Admission
from club.gateway.proxy.models import Models
from club.gateway.proxy.relay import THINKING_HEADER, Relay
from club.gateway.proxy.stacks import in_background
from club.gateway.proxy.upstream import Upstream
from club.gateway.refusal import Refusal
from club.stacks.session import Session

_BEGUN = web.RequestKey("begun", str)
_GENERATING = ("/v1/completions", "/v1/responses", "/v1/messages")
_LOG_DELAY_S = 0.002  # so that the reply goes out first


class Gateway:
    def __init__(self, session: Session, config: GatewayConfig, log: Callable[[str], None]) -> None:
        self._config = config
        self._log = log
        self._models = Models(session.home)
        self._admission = Admission(session, config)
        self._relay = Relay(bool(config.api_key))

    def application(self) -> web.Application:
        app = web.Application(client_max_size=(self._config.max_body_mib << 20) + 1, middlewares=[self._logged])
        for prefix in ("/v1", ""):
            app.router.add_post(prefix + "/chat/completions{slash:/*}", self._chat)
            app.router.add_get(prefix + "/models{slash:/*}", self._list, allow_head=False)
        app.router.add_get("/v1/models/{name:.+}", self._list, allow_head=False)
        app.router.add_route("*", "/{path:.*}", self._pass_through)
        app.on_response_prepare.append(self.on_prepare)
        app.on_cleanup.append(lambda _: self._relay.close())
        return app

    @web.middleware
    async def _logged(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """The log gets no body, no query and no error text, any of which can hold a prompt."""
        began = time.monotonic()
        outcome = None
        try:
            response = await self._guarded(request, handler)
            outcome = _summary(response)
        except Refusal as refusal:
            outcome = f"{refusal.status} {refusal.code}"
            response = web.json_response(refusal.body, status=refusal.status, headers=refusal.headers)
        except Exception as bug:  # noqa: BLE001 - one request must not print a traceback with its prompt in it
            outcome = f"500 internal_error ({type(bug).__name__})"
            response = web.json_response(
                Refusal(500, "internal_error", f"club itself failed: {bug!r}").body, status=500
            )
        finally:
            outcome = outcome or request.get(_BEGUN, "hung up")  # clients close a stream as soon as it says [DONE]
            line = f"{request.method} {request.rel_url.raw_path[:80]} {outcome} {time.monotonic() - began:.2f} s"
            asyncio.get_running_loop().call_later(_LOG_DELAY_S, self._log, line)
        return response

    async def on_prepare(self, request: web.Request, response: web.StreamResponse) -> None:
        request[_BEGUN] = _summary(response)
        if request.headers.get("Origin", "").lower() in self._config.origins:
            response.headers["Access-Control-Allow-Origin"] = request.headers["Origin"]
            response.headers["Access-Control-Allow-Headers"] = request.headers.get("Access-Control-Request-Headers", "")
            response.headers["Access-Control-Expose-Headers"] = f"{THINKING_HEADER}, Retry-After"

    async def _guarded(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        guard.check_origin(self._config, request.headers)
        if request.method == "OPTIONS" and request.headers.get("Origin", "").lower() in self._config.origins:
            return web.Response(status=204)  # a browser asks this before it will send a key
        guard.check_key(self._config, request.headers)
        return await handler(request)

    async def _chat(self, request: web.Request) -> web.StreamResponse:
        raw = await self._read(request)
        return await self._forward(request, raw, _chat_body(raw), is_chat=True)

    async def _pass_through(self, request: web.Request) -> web.StreamResponse:
        raw = await self._read(request)
        return await self._forward(request, raw, _json_object(raw) or {}, is_chat=False)

    async def _read(self, request: web.Request) -> bytes:
        try:
            if (request.content_length or 0) <= self._config.max_body_mib << 20:
                return await request.read()
        except web.HTTPRequestEntityTooLarge:
            pass
        except web.RequestPayloadError:
            raise Refusal(400, "bad_request", "The body does not match its Content-Encoding.") from None
        raise Refusal(413, "body_too_large", f"The body is over the limit of {self._config.max_body_mib} MiB.")

    async def _forward(self, request: web.Request, raw: bytes, body: Json, is_chat: bool) -> web.StreamResponse:
        stacks = self._admission.stacks
        traffic_lock = self._admission.traffic_lock
        served = [name for upstream in await self._admission.serving() for name in upstream.names]
        may_switch = is_chat or (request.method == "POST" and request.path in _GENERATING)
        selector = self._models.read(body.get("model"), served, may_switch)
        if selector.preset and not is_chat:
            raise Refusal(400, "unsupported", "Presets work on /v1/chat/completions only.", "model")
        chat = read_chat_request(body) if is_chat else None
        was_tried = False
        while True:
            async with self._admission.admitted(selector) as upstream:
                generation = traffic_lock.generation
                thinking = None
                if chat:
                    is_shaped = bool(
                        chat.grammar or chat.schema is not None or (selector.mode and selector.mode.grammar)
                    )
                    await stacks.await_probe(upstream, is_needed=is_shaped or chat.forces_tool or bool(chat.other))
                    raw, thinking = await _translated(chat, selector, upstream)
                else:
                    other_routes.check_schemas(body, upstream)
                    other_routes.check_length(body, upstream)
                    if other_routes.may_hold_grammar(body):
                        await stacks.await_probe(upstream, is_needed=True)
                        await in_background(partial(other_routes.check_grammar, request.path, body, upstream))
                with suppress(ClientError):
                    return await self._relay.carry(request, upstream, raw, thinking, is_chat and not body.get("stream"))
            # Cut off by a switch, it can always go again. Otherwise only once: it may be what crashed the engine.
            if generation == traffic_lock.generation and was_tried:
                raise Refusal(502, "engine_lost", "The engine went away before it answered. See `club status`.")
            was_tried |= generation == traffic_lock.generation
            stacks.invalidate()

    async def _list(self, request: web.Request) -> web.Response:
        """It never waits for a switch, since clients give up on this route quickly."""
        self._admission.stacks.refresh_soon()
        upstreams = await self._admission.serving()
        contexts = {upstream.names[0]: upstream.context for upstream in upstreams}
        contexts |= {upstream.spec.variant: upstream.context for upstream in upstreams if upstreams[1:]}
        ids = {
            base + preset: context
            for base, context in contexts.items()
            for preset in ("", *(f":{name}" for name in self._models.presets))
        }
        ids |= {name: None for name in self._models.variants if self._config.on_demand and name not in ids}
        entries = [
            {"id": name, "object": "model", "created": 0, "owned_by": "club", "max_model_len": context}
            for name, context in ids.items()
        ]
        only = request.match_info.get("name", "").rstrip("/")
        if not only:
            return web.json_response({"object": "list", "data": entries})
        for entry in (entry for entry in entries if entry["id"] == only):
            return web.json_response(entry)
        raise Refusal(404, "model_not_found", "There is no such model. /v1/models lists them.", "model")


def _summary(response: web.StreamResponse) -> str:
    return f"{response.status} {response.headers.get(THINKING_HEADER, '')}".strip()


async def _translated(chat: ChatRequest, selector: ModelSelector, upstream: Upstream) -> tuple[bytes, str]:
    """Converting a grammar takes long enough to stall other streams, but a thread takes longer than all the rest."""
    file = selector.mode and selector.mode.grammar
    is_slow = chat.grammar or (file and (chat.schema is not None or file not in upstream.ready))
    work = partial(translate, chat, selector, upstream)
    body, thinking = await in_background(work) if is_slow else work()
    return msgspec.json.encode(body), thinking


def _json_object(raw: bytes) -> Json | None:
    with suppress(msgspec.DecodeError, ValueError, RecursionError):
        body = msgspec.json.decode(raw.removeprefix(codecs.BOM_UTF8))
        return body if isinstance(body, dict) else None
    return None


def _chat_body(raw: bytes) -> Json:
    body = _json_object(raw)
    if body is None:
        raise Refusal(400, "bad_request", "The body is not a JSON object.")
    messages = body.get("messages")
    if not (isinstance(messages, list) and messages and all(isinstance(message, dict) for message in messages)):
        raise Refusal(400, "bad_request", "`messages` must be a list of one or more objects.", "messages")
    return body
