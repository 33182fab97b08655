"""Gets one reply from an engine, in one request or as a plan and then an answer."""

import re
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial

from club.engines.base import Json
from club.engines.client import ServerError
from club.engines.replies import reasoning_in, says_prompt_too_long, stream_with_usage
from club.gateway.background import in_background
from club.gateway.chat.call_or_answer import Chunks, Send, call_or_answer
from club.gateway.chat.inline_thinking import separating_thinking
from club.gateway.chat.translate import Translation
from club.gateway.refusal import EngineRefusal, PromptTooLong
from club.gateway.upstreams.upstream import Upstream
from club.thinking.plan_then_answer import (
    LIMIT_FIELDS,
    Handover,
    answer_request,
    plan_request,
    total_timings,
    total_usage,
)

_PROMPT_TOKENS = re.compile(r"request \((\d+) tokens\)|(\d+) input tokens,")


@asynccontextmanager
async def slot_fields(upstream: Upstream, body: Json) -> AsyncIterator[Json]:
    """Waits for a slot, where the engine has them, and yields the fields that put the request there."""
    if upstream.slots is None:
        yield {}
        return
    async with upstream.slots.take(body) as turn:
        is_unsafe = turn.may_crash_on_cache and upstream.engine.crashes_on_short_reply(upstream.spec.drafter)
        yield upstream.engine.slot_fields(turn.slot, may_use_cache=not is_unsafe)


async def generate(send: Send, upstream: Upstream, translation: Translation) -> Chunks:
    send_one: Send = partial(_within_context, send, upstream)
    if upstream.leaves_tags_in and "reasoning_format" not in translation.body:
        send_one = partial(separating_thinking, send_one, upstream.thinking)
    if translation.schema_step:
        send_one = partial(call_or_answer, send_one, translation.schema_step, partial(count_tokens, upstream))
    async with slot_fields(upstream, translation.body) as on_slot:
        body = on_slot | translation.body
        if translation.plan_fields:
            chunks = _plan_then_answer(send_one, body, translation.plan_fields, upstream.handover)
        else:
            chunks = send_one(body)
        async with aclosing(chunks):
            async for chunk in chunks:
                yield _with_first_call_only(chunk) if translation.keeps_one_call else chunk


async def count_tokens(upstream: Upstream, text: str) -> int:
    """0 if the engine cannot tell."""
    with suppress(ServerError):
        tokens = await in_background(partial(upstream.client.tokens, text))
        return len(tokens or ())
    return 0


async def _within_context(send: Send, upstream: Upstream, body: Json) -> Chunks:
    """vLLM also refuses a prompt that fits, if `max_tokens` more would not. Agents always ask for very many."""
    try:
        async with aclosing(send(body)) as chunks:
            async for chunk in chunks:
                yield chunk
        return
    except EngineRefusal as refusal:
        if refusal.status != 400 or not says_prompt_too_long(str(refusal)):
            raise
        limit = upstream.context or 0
        counted = _PROMPT_TOKENS.search(str(refusal))
        tokens = int(counted[1] or counted[2]) if counted else 0
        unlimited = {key: value for key, value in body.items() if key not in LIMIT_FIELDS}
        if tokens >= limit or unlimited == body:
            raise PromptTooLong(max(tokens, limit + 1), limit) from None
    async with aclosing(_within_context(send, upstream, unlimited)) as chunks:
        async for chunk in chunks:
            yield chunk


async def _plan_then_answer(send: Send, body: Json, grammar_fields: Json, handover: Handover) -> Chunks:
    is_stream = bool(body.get("stream"))
    if is_stream:
        body = body | stream_with_usage()
    plan = _Step()
    async with aclosing(send(plan_request(body, grammar_fields))) as chunks:
        async for chunk in chunks:
            if not plan.add(chunk):
                yield chunk
    plan_tokens = plan.usage.get("completion_tokens", 0)
    request = None if plan.was_cut_off else answer_request(body, plan.thinking, plan_tokens, handover)
    if request is None:
        for chunk in plan.ending:
            yield chunk | {"choices": [choice | {"finish_reason": "length"} for choice in chunk["choices"]]}
        return
    async with aclosing(send(request)) as chunks:
        async for chunk in chunks:
            yield plan.continued_by(chunk)


class _Step:
    """The plan, as it arrives."""

    def __init__(self) -> None:
        self.thinking = ""
        self.usage: Json = {}
        self.was_cut_off = False
        self.ending: list[Json] = []  # the chunks that would tell a client that the reply is over
        self._timings: Json = {}
        self._identity: Json = {}

    def add(self, chunk: Json) -> bool:
        """Returns whether the chunk is held back."""
        self._identity = {key: chunk[key] for key in ("id", "created") if key in chunk}
        self.usage = chunk.get("usage") or self.usage
        self._timings = chunk.get("timings") or self._timings
        choice = next(iter(chunk["choices"]), None)
        if choice:
            self.thinking += reasoning_in(choice.get("delta") or choice.get("message") or {})
            self.was_cut_off |= choice.get("finish_reason") == "length"
        if choice and not choice.get("finish_reason"):
            return False
        self.ending.append(chunk)
        return True

    def continued_by(self, chunk: Json) -> Json:
        """A chunk of the answer, as part of the same reply."""
        chunk |= self._identity
        if chunk.get("usage"):
            chunk["usage"] = total_usage(self.usage, chunk["usage"])
        if chunk.get("timings"):
            chunk["timings"] = total_timings(self._timings, chunk["timings"])
        for choice in chunk["choices"]:
            if "message" in choice:
                choice["message"]["reasoning_content"] = self.thinking
            else:
                choice["delta"].pop("reasoning_content", None)
                choice["delta"].pop("role", None)
        return chunk


def _with_first_call_only(chunk: Json) -> Json:
    for choice in chunk.get("choices") or ():
        message = choice.get("delta") or choice.get("message") or {}
        if calls := message.get("tool_calls"):
            message["tool_calls"] = [call for position, call in enumerate(calls) if call.get("index", position) == 0]
    return chunk
