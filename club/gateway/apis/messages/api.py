"""Anthropic's Messages API, which Claude Code speaks."""

from collections.abc import Iterable
from contextlib import suppress

import msgspec

from club.engines.base import Json
from club.engines.replies import cached_tokens
from club.gateway.apis.base import Action, TranslatedApi, with_and_without_v1
from club.gateway.apis.blocks import Block, Blocks, Change, new_id
from club.gateway.apis.messages.request import chat_request
from club.gateway.apis.sse import data_of, named_event
from club.gateway.refusal import PromptTooLong, Refusal

_SIGNATURE = "club"  # clients drop thinking that has none
_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
}
_DELTAS = {
    "reasoning": ("thinking_delta", "thinking"),
    "content": ("text_delta", "text"),
    "call": ("input_json_delta", "partial_json"),
}


class MessagesApi(TranslatedApi):
    routes = with_and_without_v1({"/messages": Action.GENERATE, "/messages/count_tokens": Action.COUNT_TOKENS})
    continues_last_reply = True
    has_exact_answers = True

    def __init__(self) -> None:
        super().__init__()
        self._reply = Blocks()
        self._has_started = False

    def read(self, body: Json) -> Json:
        chat = chat_request(body, self.ignored)
        last = chat["messages"][-1]
        self._reply = Blocks(continues_text=last["role"] == "assistant" and bool(last["content"]))
        return chat

    def whole(self, reply: Json) -> Json:
        list(self._reply.feed(reply))
        content = [_content_block(block, block.text) for block in self._reply.blocks]
        return self._message(reply) | {"content": content, **self._ending(), "usage": self._usage()}

    def events(self, chunk: Json) -> bytes:
        start = b"" if self._has_started else named_event({"type": "message_start", "message": self._message(chunk)})
        self._has_started = True
        return start + _block_events(self._reply.feed(chunk))

    def last_events(self) -> bytes:
        ending = named_event({"type": "message_delta", "delta": self._ending(), "usage": self._usage()})
        return _block_events(self._reply.finish()) + ending + named_event({"type": "message_stop"})

    def keep_alive(self) -> bytes:
        return named_event({"type": "ping"})

    def may_end_with(self, event: bytes) -> bool:
        return data_of(event).get("type") in ("message_stop", "error")

    def error(self, refusal: Refusal) -> Json:
        kind = _ERROR_TYPES.get(refusal.status, "api_error" if refusal.status >= 500 else "invalid_request_error")
        message = str(refusal)
        if isinstance(refusal, PromptTooLong):  # Claude Code compacts its history on exactly these words
            message = f"prompt is too long: {refusal.tokens} tokens > {refusal.limit} maximum"
        return {"type": "error", "error": {"type": kind, "message": message, "code": refusal.code}}

    def error_events(self, refusal: Refusal) -> bytes:
        return named_event(self.error(refusal))

    @staticmethod
    def _message(reply: Json) -> Json:
        return {
            "id": new_id("msg"),
            "type": "message",
            "role": "assistant",
            "model": reply.get("model"),
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": {"input_tokens": 0, "output_tokens": 0},
        }

    def _ending(self) -> Json:
        reply = self._reply
        if reply.finish_reason == "length":
            reason = "max_tokens"
        elif reply.has_calls:
            reason = "tool_use"
        else:
            reason = "stop_sequence" if reply.stop_sequence else "end_turn"
        return {"stop_reason": reason, "stop_sequence": reply.stop_sequence}

    def _usage(self) -> Json:
        usage = self._reply.usage
        return {
            "input_tokens": usage.get("prompt_tokens", 0) - cached_tokens(usage),
            "cache_read_input_tokens": cached_tokens(usage),
            "cache_creation_input_tokens": 0,
            "output_tokens": usage.get("completion_tokens", 0),
        }


def _content_block(block: Block, text: str) -> Json:
    if block.kind == "reasoning":
        return {"type": "thinking", "thinking": text, "signature": _SIGNATURE if text else ""}
    if block.kind == "content":
        return {"type": "text", "text": text}
    arguments = {}
    with suppress(msgspec.DecodeError, RecursionError):  # it was cut off at the token limit
        arguments = msgspec.json.decode(text, type=dict)
    return {"type": "tool_use", "id": f"toolu_{block.token}", "name": block.name, "input": arguments}


def _block_events(changes: Iterable[Change]) -> bytes:
    events: list[Json] = []
    for what, block, text in changes:
        where = {"index": block.index}
        if what == "start":
            events.append({"type": "content_block_start", **where, "content_block": _content_block(block, "")})
        elif what == "delta":
            kind, key = _DELTAS[block.kind]
            events.append({"type": "content_block_delta", **where, "delta": {"type": kind, key: text}})
        else:
            if block.kind == "reasoning":
                signature = {"type": "signature_delta", "signature": _SIGNATURE}
                events.append({"type": "content_block_delta", **where, "delta": signature})
            events.append({"type": "content_block_stop", **where})
    return b"".join(map(named_event, events))
