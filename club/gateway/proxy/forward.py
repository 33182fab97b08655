"""Reads a request, sends it to the engine that routing has chosen, and brings the reply back."""

import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import partial

import msgspec
from aiohttp import web

from club.engines.base import Json
from club.engines.client import CHAT_PATH, Client, ServerError
from club.engines.replies import reasoning_in, stream_with_usage
from club.gateway.apis.base import Action, NativeApi, TranslatedApi
from club.gateway.apis.converted import ConvertedApi
from club.gateway.background import in_background
from club.gateway.chat import other_routes
from club.gateway.chat.call_or_answer import Chunks, Send, as_one_reply
from club.gateway.chat.request import ChatRequest, read_chat_request
from club.gateway.chat.target import ModelSelector
from club.gateway.chat.translate import Translation, translate
from club.gateway.proxy import exact_answers
from club.gateway.proxy.converting import ChosenServer, send_converted
from club.gateway.proxy.exchange import THINKING_HEADER, Exchange, ignored_header
from club.gateway.proxy.generation import count_tokens, generate, slot_fields
from club.gateway.proxy.models import Models
from club.gateway.proxy.relay import Relay
from club.gateway.refusal import PromptTooLong, Refusal
from club.gateway.upstreams.stacks import Upstreams
from club.gateway.upstreams.upstream import Upstream
from club.gateway.usage import Usage
from club.thinking import effort

_NO_PRESET = "default"


@dataclass(frozen=True)
class ReadRequest:
    selector: ModelSelector
    send: Callable[[ModelSelector, Upstream], Awaitable[web.StreamResponse]]  # raises EngineLost


class Forwarder:
    def __init__(self, models: Models, stacks: Upstreams, relay: Relay, usage: Usage) -> None:
        self._models = models
        self._stacks = stacks
        self._relay = relay
        self._usage = usage

    async def read(self, exchange: Exchange, served_names: Collection[str]) -> ReadRequest:
        """Refuses what no engine could answer. `served_names` are in lower case."""
        api = exchange.api
        generates = exchange.action is Action.GENERATE
        if isinstance(api, TranslatedApi):
            chat = read_chat_request(api.read(exchange.body))
            selector = await self._select(chat.rest.get("model"), served_names, api.tasks, may_switch=generates)
            send = partial(self._generate if generates else self._count_tokens, exchange, api, chat)
            return ReadRequest(self._models.with_effort(selector, chat.thinking.effort), send)
        selector = await self._select(
            exchange.body.get("model"), served_names, exchange.tasks, may_switch=generates and bool(exchange.body)
        )
        if not isinstance(api, NativeApi | ConvertedApi):
            may_wake = exchange.request.method == "POST"
            return ReadRequest(replace(selector, may_wake=may_wake), partial(self._pass_through, exchange))
        if selector.preset and not (isinstance(api, ConvertedApi) and api.passes_over_presets):
            raise Refusal(400, "unsupported", "Presets work only on the routes that take a conversation.", "model")
        if isinstance(api, ConvertedApi):
            api.check()
            return ReadRequest(selector, partial(self._convert, exchange, api))
        return ReadRequest(selector, partial(self._complete, exchange, api))

    async def _select(
        self, model: object, served_names: Collection[str], tasks: tuple[str, ...], *, may_switch: bool
    ) -> ModelSelector:
        is_known = not isinstance(model, str) or model.lower().partition(":")[0] in served_names
        if not is_known and self._models.variants.is_due:
            await in_background(self._models.variants.refresh)
        return self._models.read(model, served_names, may_switch, tasks)

    async def _generate(
        self, exchange: Exchange, api: TranslatedApi, chat: ChatRequest, selector: ModelSelector, upstream: Upstream
    ) -> web.StreamResponse:
        chat = replace(chat, rest=chat.rest | api.engine_fields(upstream.engine))
        while True:
            try:
                return await self._generate_once(exchange, api, chat, selector, upstream)
            except PromptTooLong as too_long:
                if exchange.has_begun or (messages := api.shortened(chat.rest["messages"], too_long)) is None:
                    raise
                chat = replace(chat, rest=chat.rest | {"messages": messages})

    async def _generate_once(
        self, exchange: Exchange, api: TranslatedApi, chat: ChatRequest, selector: ModelSelector, upstream: Upstream
    ) -> web.StreamResponse:
        translation = await self._translate(api, chat, selector, upstream)
        exchange.set_headers(
            {THINKING_HEADER: translation.thinking} | ignored_header([*api.ignored, *translation.ignored])
        )
        if translation.body.get("stream"):  # a client that did not ask for the usage does not get it
            streaming = stream_with_usage(translation.body.get("stream_options"))
            translation = replace(translation, body=translation.body | streaming)
        send = partial(self._relay.post, CHAT_PATH, exchange.request, upstream)
        if api.has_exact_answers and exact_answers.is_needed(translation.body, upstream.engine):
            chunks = _exact_answer(send, upstream, translation)
        else:
            chunks = generate(send, upstream, translation)
        if api.counts_thinking:
            chunks = _counting_thinking(chunks, upstream)
        chunks = self._usage.counting(chunks, _counted_name(selector, upstream), selector.preset or _NO_PRESET)
        async with aclosing(api.received(chunks)) as chunks:
            if not api.is_streamed:
                [reply] = [chunk async for chunk in chunks]
                return exchange.whole(api.whole(reply))
            async for chunk in chunks:
                await exchange.write(api.events(chunk))
        return await exchange.end(api.last_events())

    async def _count_tokens(
        self, exchange: Exchange, api: TranslatedApi, chat: ChatRequest, selector: ModelSelector, upstream: Upstream
    ) -> web.StreamResponse:
        translation = await self._translate(api, chat, selector, upstream)
        client = Client(upstream.client.url, self._relay.key_for(exchange.request, upstream), upstream.engine)
        try:
            tokens = await in_background(partial(client.count_prompt, translation.body))
        except ServerError as error:
            raise Refusal(error.status or 502, error.problem.code, str(error)) from None
        return exchange.whole(api.token_count(tokens))

    async def _complete(
        self, exchange: Exchange, api: NativeApi, selector: ModelSelector, upstream: Upstream
    ) -> web.StreamResponse:
        body = exchange.body
        api.check_engine(upstream.engine)
        await self._check_untranslated(exchange, upstream)
        async with slot_fields(upstream, body) as on_slot:
            named = {"model": upstream.name_for(selector.base)} if "model" in body else {}  # vLLM checks it
            sent = msgspec.json.encode(on_slot | body | named | api.added_fields()) if body else exchange.raw
            began = time.time()
            try:
                async with self._relay.to_engine(
                    exchange.request, upstream, sent, is_read=True, may_reuse=not api.can_stream
                ) as answer:
                    response = await exchange.pass_on(answer)
                if answer.ok and isinstance(response, web.Response) and isinstance(response.body, bytes):
                    api.read_reply(response.body)
                return response
            finally:
                self._usage.add(api.usage, _counted_name(selector, upstream), _NO_PRESET, began)

    async def _convert(
        self, exchange: Exchange, api: ConvertedApi, selector: ModelSelector, upstream: Upstream
    ) -> web.StreamResponse:
        def count(usage: Json, began: float) -> None:
            self._usage.add(usage, _counted_name(selector, upstream), _NO_PRESET, began)

        server = ChosenServer(self._relay, exchange.request, upstream, upstream.name_for(selector.base), count)
        return await send_converted(exchange, api, server)

    async def _pass_through(self, exchange: Exchange, _: ModelSelector, upstream: Upstream) -> web.StreamResponse:
        await self._check_untranslated(exchange, upstream)
        async with self._relay.to_engine(exchange.request, upstream, exchange.raw, is_read=False) as answer:
            return await exchange.pass_on(answer)

    async def _check_untranslated(self, exchange: Exchange, upstream: Upstream) -> None:
        other_routes.check_schemas(exchange.body, upstream)
        other_routes.check_length(exchange.body, upstream)
        if other_routes.may_hold_grammar(exchange.body):
            await self._stacks.await_probe(upstream, is_needed=True)
            await in_background(partial(other_routes.check_grammar, exchange.body, upstream))

    async def _translate(
        self, api: TranslatedApi, chat: ChatRequest, selector: ModelSelector, upstream: Upstream
    ) -> Translation:
        preset = selector.mode and selector.mode.grammar
        is_constrained = bool(chat.grammar or preset or chat.schema is not None or chat.forces_tool or chat.other)
        await self._stacks.await_probe(upstream, is_needed=is_constrained)
        if chat.thinking.effort and upstream.effort_levels is None:
            upstream.effort_levels = await in_background(partial(effort.template_levels, upstream.client))
        if api.continues_last_reply and chat.rest["messages"][-1]["role"] == "assistant":
            chat = replace(chat, rest=chat.rest | upstream.engine.continuation_fields())
        return await in_background(partial(translate, chat, selector, upstream))


def _exact_answer(send: Send, upstream: Upstream, translation: Translation) -> Chunks:
    body = translation.body
    chunks = generate(send, upstream, replace(translation, body=exact_answers.engine_request(body)))
    chunks = exact_answers.until_stop(chunks, exact_answers.stop_sequences(body), upstream.engine.least_max_tokens)
    return chunks if body.get("stream") else as_one_reply(chunks)


def _counted_name(selector: ModelSelector, upstream: Upstream) -> str:
    """A stack's names all stand for one model, but a peer may serve several."""
    return upstream.name_for(selector.base) if upstream.is_peer else upstream.names[0]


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
                tokens = await count_tokens(upstream, "".join(thinking))
                usage["completion_tokens_details"] = {"reasoning_tokens": min(tokens, usage["completion_tokens"])}
            yield chunk
