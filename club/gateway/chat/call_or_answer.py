"""Tools and a schema in one request: the model either calls a tool or answers in the schema.

An engine that is given both enforces the schema alone. So the first request has only the tools. If the model starts an
answer instead of a call, that request is dropped, and a second one gets the answer under the schema.
"""

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass

from club.engines.base import Engine, Json
from club.engines.replies import cached_tokens, make_usage, reasoning_in, stream_with_usage
from club.engines.streams import InlineTags
from club.thinking.plan_then_answer import USUAL_HANDOVER, Handover, answer_request

Chunks = AsyncGenerator[Json, None]
Send = Callable[[Json], Chunks]
CountTokens = Callable[[str], Awaitable[int]]
MAX_PREAMBLE_CHARS = 1000  # models often announce a call in a sentence or two
_JSON_STARTS = ("{", "[", "```json")
_FOR_THE_ANSWER = ("logprobs", "top_logprobs")  # llama-server refuses them in a stream with tools
_FOR_THE_THINKING = ("structured_outputs", "thinking_budget_tokens", "thinking_token_budget")


@dataclass(frozen=True)
class SchemaStep:
    """How the second request differs from the first."""

    engine: Engine
    fields: Json
    resumes: bool  # it goes on after the first one's thinking; otherwise the model thinks again, if it does think
    handover: Handover = USUAL_HANDOVER


def call_or_answer(send: Send, step: SchemaStep, count_tokens: CountTokens, body: Json) -> Chunks:
    """Stands in for `send`. A request in which no tool can be called is a plan's, and goes through as it is."""
    if body.get("tool_choice") == "none":
        return send(body)
    chunks = _both_steps(send, step, count_tokens, body | stream_with_usage())
    return chunks if body.get("stream") else as_one_reply(chunks)


async def _both_steps(send: Send, step: SchemaStep, count_tokens: CountTokens, body: Json) -> Chunks:
    draft = _Draft()
    async with aclosing(send(_without(body, _FOR_THE_ANSWER))) as chunks:
        async for chunk in chunks:
            if shown := draft.add(chunk):
                yield shown
            if draft.is_an_answer:
                break
    if draft.has_calls:
        return
    thinking_tokens = await count_tokens(draft.thinking) if draft.thinking else 0
    request = None if draft.ran_out_while_thinking else _schema_request(body, step, draft, thinking_tokens)
    if request is None:
        yield draft.identity | {"choices": [{"index": 0, "delta": {}, "finish_reason": "length"}]}
        yield draft.identity | {"choices": [], "usage": draft.usage or make_usage(0, thinking_tokens)}
        return
    is_continued = len(request["messages"]) > len(body["messages"])
    async with aclosing(send(request)) as chunks:
        async for chunk in chunks:
            for choice in chunk["choices"]:
                choice["delta"] = _without(choice["delta"], ("role",))
                if draft.thinking:  # the client has had it
                    choice["delta"] = _without(choice["delta"], ("reasoning", "reasoning_content"))
            if is_continued and thinking_tokens and chunk.get("usage"):
                chunk["usage"] = _with_thinking_as_output(chunk["usage"], thinking_tokens)
            yield chunk | draft.identity


class _Draft:
    """The first reply, as it arrives. Its text is never shown: a client would read it as the JSON."""

    def __init__(self) -> None:
        self.thinking = ""
        self.has_calls = False
        self.identity: Json = {}
        self.usage: Json = {}
        self._pieces: list[str] = []
        self._finish_reason: str | None = None
        self._tags = InlineTags()

    def add(self, chunk: Json) -> Json | None:
        """Returns what the client gets of it."""
        self.identity = {key: chunk[key] for key in ("id", "object", "created", "model") if key in chunk}
        self.usage = chunk.get("usage") or self.usage
        if not chunk["choices"]:
            return chunk if self.has_calls else None
        choice = chunk["choices"][0]
        self._finish_reason = choice.get("finish_reason") or self._finish_reason
        delta = _without(choice["delta"], ("content",))
        if reasoning_in(delta):
            self._tags.skip()
        for channel, text in self._tags.feed(choice["delta"].get("content") or ""):
            if text and channel == "reasoning":
                delta["reasoning_content"] = text
            elif text:
                self._pieces.append(text)
        self.thinking += reasoning_in(delta)
        self.has_calls |= bool(delta.get("tool_calls"))
        if self.has_calls:
            return chunk | {"choices": [choice | {"delta": delta}]}
        if not any(delta.values()):
            return None
        return self.identity | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}

    @property
    def is_an_answer(self) -> bool:
        if self.has_calls or len(self._pieces) < 2:  # a reply that ends at its first token can crash llama-server
            return False
        text = "".join(self._pieces).lstrip()
        return text.startswith(_JSON_STARTS) or len(text) > MAX_PREAMBLE_CHARS

    @property
    def ran_out_while_thinking(self) -> bool:
        return self._finish_reason == "length" and bool(self.thinking) and not "".join(self._pieces).strip()


def _schema_request(body: Json, step: SchemaStep, draft: _Draft, thinking_tokens: int) -> Json | None:
    """None if the thinking has left no room under the request's token limit."""
    body = body | {"tool_choice": "none"}  # the tools stay in the prompt, so the engine reads that from its cache
    if "id_slot" in body and draft.usage.get("completion_tokens", 2) < step.engine.least_max_tokens:
        body |= step.engine.slot_fields(body["id_slot"], may_use_cache=False)
    if not step.resumes or body.get("continue_final_message"):  # after a plan, both requests go on from there
        return body | step.fields
    request = answer_request(
        _without(body, _FOR_THE_THINKING) | step.fields, draft.thinking, thinking_tokens, step.handover
    )
    return request and request | step.engine.continuation_fields()


def _without(holder: Json, keys: tuple[str, ...]) -> Json:
    return {key: value for key, value in holder.items() if key not in keys}


def _with_thinking_as_output(usage: Json, thinking_tokens: int) -> Json:
    """The second request has counted the thinking as part of its prompt."""
    prompt = usage["prompt_tokens"] - thinking_tokens
    counts = make_usage(prompt, usage["completion_tokens"] + thinking_tokens, min(cached_tokens(usage), prompt))
    return counts | {"completion_tokens_details": {"reasoning_tokens": thinking_tokens}}


async def as_one_reply(chunks: Chunks) -> Chunks:
    reply: Json = {}
    message: Json = {"role": "assistant", "content": None}
    choice: Json = {"index": 0, "message": message, "finish_reason": None}
    calls: dict[int, Json] = {}
    async with aclosing(chunks):
        async for chunk in chunks:
            reply |= {key: value for key, value in chunk.items() if value is not None}
            for piece in chunk["choices"]:
                choice |= {key: piece[key] for key in ("finish_reason", "stop_reason") if piece.get(key)}
                if logprobs := (piece.get("logprobs") or {}).get("content"):
                    choice.setdefault("logprobs", {"content": []})["content"] += logprobs
                _add_delta(message, calls, piece["delta"])
    if calls:
        message["tool_calls"] = list(calls.values())
    yield reply | {"object": "chat.completion", "choices": [choice]}


def _add_delta(message: Json, calls: dict[int, Json], delta: Json) -> None:
    for key, text in (("content", delta.get("content")), ("reasoning_content", reasoning_in(delta))):
        if text:
            message[key] = (message.get(key) or "") + text
    for piece in delta.get("tool_calls") or ():
        empty = {"id": piece.get("id"), "type": "function", "function": {"name": "", "arguments": ""}}
        function = calls.setdefault(piece.get("index", 0), empty)["function"]
        for key in function:
            function[key] += (piece.get("function") or {}).get(key) or ""
