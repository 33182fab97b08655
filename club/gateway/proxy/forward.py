"""Takes a request to the stack that it names, and brings the reply back."""

from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

import msgspec
from aiohttp import web

from club.engines.base import Json
from club.engines.client import Client, ServerError
from club.engines.replies import reasoning_in
from club.gateway.apis.base import Api
from club.gateway.chat import other_routes
from club.gateway.chat.fields import looks_like_object, read_object
from club.gateway.chat.request import ChatRequest, read_chat_request
from club.gateway.chat.target import ModelSelector
from club.gateway.chat.translate import Translation, translate
from club.gateway.proxy.admission import Admission
from club.gateway.proxy.background import in_background
from club.gateway.proxy.generation import Chunks, generate, slot_fields
from club.gateway.proxy.in_flight import InFlight
from club.gateway.proxy.models import Models
from club.gateway.proxy.relay import EngineLost, Relay
from club.gateway.proxy.upstream import Upstream
from club.gateway.proxy.usage import Usage
from club.gateway.refusal import Refusal
from club.thinking import effort

T = TypeVar("T")
THINKING_HEADER = "X-Club-Thinking"
IGNORED_HEADER = "X-Club-Ignored"
STREAM = web.RequestKey("stream", web.StreamResponse)  # set before a reply is sent piece by piece
PEER_ENGINE = web.RequestKey("peer_engine", Upstream)  # set if it goes there, and not to a stack of this rig
_COMPLETION_PATHS = ("/v1/completions", "/completions", "/completion", "/infill")
_QUICK_BYTES = 256 * 1024  # a larger request is translated in a thread, so that it stalls no other stream


class Forwarder:
    def __init__(
        self,
        models: Models,
        admission: Admission,
        relay: Relay,
        in_flight: InFlight,
        usage: Usage,
        log: Callable[[str], None],
    ) -> None:
        self._usage = usage
        self._models = models
        self._admission = admission
        self._relay = relay
        self._in_flight = in_flight
        self._log = log

    async def generate(self, request: web.Request, api: Api, raw: bytes) -> web.StreamResponse:
        chat, selector = await self._read(api, raw, may_switch=True)

        async def attempt(upstream: Upstream) -> web.StreamResponse:
            translation = await self._translate(api, chat, selector, upstream, len(raw))
            return await self._reply(request, api, upstream, translation, selector.preset or "default")

        return await self._with_stack(request, selector, attempt)

    async def count_tokens(self, request: web.Request, api: Api, raw: bytes) -> web.StreamResponse:
        chat, selector = await self._read(api, raw, may_switch=False)

        async def attempt(upstream: Upstream) -> int:
            translation = await self._translate(api, chat, selector, upstream, len(raw))
            client = Client(upstream.client.url, self._relay.key_for(request, upstream), upstream.engine)
            try:
                return await in_background(partial(client.count_prompt, translation.body))
            except ServerError as error:
                raise Refusal(error.status or 502, error.problem.code, str(error)) from None

        return web.json_response({"input_tokens": await self._with_stack(request, selector, attempt)})

    async def pass_through(self, request: web.Request, raw: bytes) -> web.StreamResponse:
        body = read_object(raw) if looks_like_object(raw) else {}
        generates = bool(body) and request.method == "POST" and request.path in _COMPLETION_PATHS
        selector = replace(await self._select(body, may_switch=generates), may_wake=request.method == "POST")
        if selector.preset and generates:
            message = "Presets work on /v1/chat/completions, /v1/messages and /v1/responses only."
            raise Refusal(400, "unsupported", message, "model")

        async def attempt(upstream: Upstream) -> web.StreamResponse:
            other_routes.check_schemas(body, upstream)
            other_routes.check_length(body, upstream)
            if other_routes.may_hold_grammar(body):
                await self._admission.stacks.await_probe(upstream, is_needed=True)
                await in_background(partial(other_routes.check_grammar, body, upstream))
            response = request[STREAM] = web.StreamResponse()
            if not generates:
                await self._relay.pass_through(request, upstream, raw, response)
                return response
            async with slot_fields(upstream, body) as on_slot:
                await self._relay.pass_through(
                    request, upstream, msgspec.json.encode(on_slot | body) if on_slot else raw, response
                )
            return response

        return await self._with_stack(request, selector, attempt)

    async def _read(self, api: Api, raw: bytes, may_switch: bool) -> tuple[ChatRequest, ModelSelector]:
        chat = read_chat_request(api.read(read_object(raw)))
        selector = await self._select(chat.rest, may_switch)
        return chat, self._models.with_effort(selector, chat.thinking.effort)

    async def _select(self, body: Json, may_switch: bool) -> ModelSelector:
        stack_names = (await self._admission.current()).names
        model = body.get("model")
        is_known = not isinstance(model, str) or model.lower().partition(":")[0] in stack_names
        if not is_known and self._models.variants.is_due:
            await in_background(self._models.variants.refresh)
        return self._models.read(model, stack_names, may_switch)

    async def _with_stack(
        self, request: web.Request, selector: ModelSelector, attempt: Callable[[Upstream], Awaitable[T]]
    ) -> T:
        """Sends the request again if the engine goes away before the client has got anything."""
        if PEER_ENGINE in request:
            return await attempt(request[PEER_ENGINE])
        traffic_lock = self._admission.traffic_lock
        was_resent = False
        while True:
            async with self._admission.admitted(selector, request.headers) as upstream:
                generation = traffic_lock.generation
                self._in_flight.sent_to(upstream.container_id)
                with suppress(EngineLost):
                    return await attempt(upstream)
            self._admission.stacks.invalidate()
            # Cut off by a switch, it can always go again. Otherwise only once: it may be what crashed the engine.
            was_switch = generation != traffic_lock.generation
            if (STREAM in request and request[STREAM].prepared) or (was_resent and not was_switch):
                raise Refusal(502, "engine_lost", "The engine went away before it had finished. See `club status`.")
            was_resent |= not was_switch
            self._log(f"{upstream.spec.variant} dropped a request, so it is sent again")

    async def _translate(
        self, api: Api, chat: ChatRequest, selector: ModelSelector, upstream: Upstream, size: int
    ) -> Translation:
        preset = selector.mode and selector.mode.grammar
        is_constrained = bool(chat.grammar or preset or chat.schema is not None or chat.forces_tool or chat.other)
        await self._admission.stacks.await_probe(upstream, is_needed=is_constrained)
        if chat.thinking.effort and upstream.effort_levels is None:
            upstream.effort_levels = await in_background(partial(effort.template_levels, upstream.client))
        if api.continues_last_reply and chat.rest["messages"][-1]["role"] == "assistant":
            chat = replace(chat, rest=chat.rest | upstream.engine.continuation_fields())
        work = partial(translate, chat, selector, upstream)
        is_slow = chat.grammar or (preset and preset not in upstream.ready) or size > _QUICK_BYTES
        return await in_background(work) if is_slow else work()

    async def _reply(
        self, request: web.Request, api: Api, upstream: Upstream, translation: Translation, preset: str
    ) -> web.StreamResponse:
        headers = {THINKING_HEADER: translation.thinking}
        if ignored := [*api.ignored, *translation.ignored]:
            headers[IGNORED_HEADER] = ", ".join(dict.fromkeys(ignored))[:1000].encode("unicode_escape").decode()
        if translation.body.get("stream"):  # a client that did not ask for the usage does not get it
            options = (translation.body.get("stream_options") or {}) | {"include_usage": True}
            translation = replace(translation, body=translation.body | {"stream_options": options})
        chunks = generate(partial(self._relay.chat, request, upstream), upstream, translation)
        if api.counts_thinking:
            chunks = _counting_thinking(chunks, upstream)
        chunks = self._usage.counting(chunks, upstream.names[0], preset)
        async with aclosing(chunks):
            if not translation.body.get("stream"):
                [reply] = [chunk async for chunk in chunks]
                return web.Response(
                    body=msgspec.json.encode(api.whole(reply)), content_type="application/json", headers=headers
                )
            response = request[STREAM] = event_stream(headers)
            async for chunk in chunks:
                if not response.prepared:  # until now, an error could still have its own status
                    await response.prepare(request)
                await response.write(api.events(chunk))
        await response.write_eof(api.last_events())
        return response


def event_stream(headers: dict[str, str]) -> web.StreamResponse:
    return web.StreamResponse(headers={"Content-Type": "text/event-stream", "Cache-Control": "no-cache", **headers})


async def _counting_thinking(chunks: Chunks, upstream: Upstream) -> Chunks:
    """llama-server's usage has no count of think tokens."""
    thinking = []
    async with aclosing(chunks):
        async for chunk in chunks:
            thinking += [
                reasoning_in(choice.get("delta") or choice.get("message") or {}) for choice in chunk["choices"]
            ]
            usage = chunk.get("usage")
            if usage and any(thinking) and not usage.get("completion_tokens_details"):
                with suppress(ServerError):
                    tokens = await in_background(partial(upstream.client.tokens, "".join(thinking)))
                    usage["completion_tokens_details"] = {
                        "reasoning_tokens": min(len(tokens or ()), usage["completion_tokens"])
                    }
            yield chunk
