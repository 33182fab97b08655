"""OpenAI's Responses API, which Codex speaks."""

import itertools
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress

import msgspec

from club.engines.base import Json
from club.engines.replies import cached_tokens
from club.gateway.apis.base import Action, TranslatedApi, with_and_without_v1
from club.gateway.apis.blocks import Block, Blocks, Change, new_id
from club.gateway.apis.responses.request import Tool, chat_request
from club.gateway.apis.sse import data_of, named_event
from club.gateway.refusal import PromptTooLong, Refusal

_ECHOED = ("instructions", "max_output_tokens", "metadata", "reasoning", "temperature", "text", "top_p")
_OPENING = ("response.created", "response.in_progress")
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
_ID_PREFIXES = {"reasoning": "rs", "content": "msg", "call": "fc"}


class ResponsesApi(TranslatedApi):
    routes = with_and_without_v1({"/responses": Action.GENERATE})
    counts_thinking = True

    def __init__(self) -> None:
        super().__init__()
        self._reply = Blocks()
        self._tools: dict[str, Tool] = {}
        self._head: Json = {"id": new_id("resp"), "object": "response", "created_at": int(time.time())}
        self._numbers = itertools.count()
        self._has_started = False
        self._has_output = False

    def read(self, body: Json) -> Json:
        self.request = body
        chat, self._tools = chat_request(body, self.ignored)
        return chat

    def whole(self, reply: Json) -> Json:
        self._head["model"] = reply.get("model")
        list(self._reply.feed(reply))
        return self._finished()

    def events(self, chunk: Json) -> bytes:
        self._head["model"] = chunk.get("model")
        self._has_output = True
        return self._written([*self._opening(), *self._item_events(self._reply.feed(chunk))])

    def last_events(self) -> bytes:
        response = self._finished()
        ending = {"type": f"response.{response['status']}", "response": response}
        return self._written([*self._item_events(self._reply.finish()), ending])

    def keep_alive(self) -> bytes:
        """Codex counts only events as signs of life, and no comments."""
        if self._has_output:  # at `response.in_progress`, OpenAI's JavaScript SDK would drop what it has received
            return self._written([{"type": "keepalive"}])
        in_progress = {"type": "response.in_progress", "response": self._response("in_progress")}
        return self._written(self._opening() or [in_progress])

    def relayed(self, event: bytes) -> bytes:
        """This gateway may have opened the stream already, so the id and the numbers are its own."""
        data = data_of(event)
        if "type" not in data:
            return event
        if data["type"] in (*_OPENING, "keepalive"):
            return b""
        self._has_output = True
        if "response" in data:
            data["response"] |= self._head
        return self._written([*self._opening(), data])

    def may_end_with(self, event: bytes) -> bool:
        return data_of(event).get("type") in _ENDINGS

    def error_events(self, refusal: Refusal) -> bytes:
        failed = self._response("failed") | {"error": {"code": refusal.code, "message": str(refusal)}}
        return self._written([*self._opening(), {"type": "response.failed", "response": failed}])

    def streams_error(self, refusal: Refusal) -> bool:
        return isinstance(refusal, PromptTooLong) and self.is_streamed  # as Codex expects it

    def _written(self, events: Iterable[Json]) -> bytes:
        return b"".join(named_event(event | {"sequence_number": next(self._numbers)}) for event in events)

    def _opening(self) -> list[Json]:
        kinds = () if self._has_started else _OPENING
        self._has_started = True
        return [{"type": kind, "response": self._response("in_progress")} for kind in kinds]

    def _response(self, status: str) -> Json:
        request = self.request
        return {
            "model": request.get("model"),
            **self._head,
            **{key: request.get(key) for key in _ECHOED},
            "status": status,
            "output": [],
            "error": None,
            "incomplete_details": {"reason": "max_output_tokens"} if status == "incomplete" else None,
            "parallel_tool_calls": request.get("parallel_tool_calls") is not False,
            "tool_choice": request.get("tool_choice") or "auto",
            "tools": request.get("tools") or [],
            "store": False,
        }

    def _finished(self) -> Json:
        usage = self._reply.usage
        thinking = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0
        return self._response("incomplete" if self._reply.finish_reason == "length" else "completed") | {
            "output": [self._item(block, is_done=True) for block in self._reply.blocks],
            "usage": {
                "input_tokens": usage.get("prompt_tokens", 0),
                "input_tokens_details": {"cached_tokens": cached_tokens(usage), "cache_write_tokens": 0},
                "output_tokens": usage.get("completion_tokens", 0),
                "output_tokens_details": {"reasoning_tokens": thinking},
                "total_tokens": usage.get("total_tokens", 0),
            },
        }

    def _is_summary(self, block: Block) -> bool:
        """Thinking comes in one place only: as the summary if the client asked for one, and otherwise as content."""
        reasoning = self.request.get("reasoning")
        return (
            block.kind == "reasoning" and isinstance(reasoning, dict) and reasoning.get("summary") not in (None, "none")
        )

    def _part(self, block: Block, text: str) -> Json:
        if block.kind == "content":
            return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
        return {"type": "summary_text" if self._is_summary(block) else "reasoning_text", "text": text}

    def _item(self, block: Block, is_done: bool) -> Json:
        status = "completed" if is_done else "in_progress"
        if is_done and self._reply.finish_reason == "length" and block is self._reply.blocks[-1]:
            status = "incomplete"
        item: Json = {"id": _item_id(block), "status": status}
        text = block.text if is_done else ""
        parts = [self._part(block, text)] if is_done else []
        if block.kind == "content":
            return item | {"type": "message", "role": "assistant", "content": parts}
        if block.kind == "reasoning":
            return item | {
                "type": "reasoning",
                "summary": [],
                "summary" if self._is_summary(block) else "content": parts,
            }
        tool = self._tools.get(block.name, Tool(block.name))
        item |= {"call_id": f"call_{block.token}", "name": tool.name}
        if tool.namespace:
            item["namespace"] = tool.namespace
        if tool.takes_text:
            return item | {"type": "custom_tool_call", "input": _text_argument(text)}
        return item | {"type": "function_call", "arguments": text}

    def _item_events(self, changes: Iterable[Change]) -> Iterator[Json]:
        for change in changes:
            block = change.block
            index = {"output_index": block.index}
            if change.what == "start":
                yield {"type": "response.output_item.added", **index, "item": self._item(block, is_done=False)}
            inner = self._call_events(change) if block.kind == "call" else self._text_events(change)
            for event in inner:
                yield event | index | {"item_id": _item_id(block)}
            if change.what == "stop":
                yield {"type": "response.output_item.done", **index, "item": self._item(block, is_done=True)}

    def _text_events(self, change: Change) -> Iterator[Json]:
        block = change.block
        where: Json
        if self._is_summary(block):
            where = {"summary_index": 0}
            part_event = "response.reasoning_summary_part"
            text_event = "response.reasoning_summary_text"
        else:
            where = {"content_index": 0}
            part_event = "response.content_part"
            text_event = "response.output_text" if block.kind == "content" else "response.reasoning_text"
        logprobs: Json = {"logprobs": []} if block.kind == "content" else {}
        if change.what == "start":
            yield {"type": f"{part_event}.added", **where, "part": self._part(block, "")}
        elif change.what == "delta":
            yield {"type": f"{text_event}.delta", **where, "delta": change.text, **logprobs}
        else:
            yield {"type": f"{text_event}.done", **where, "text": block.text, **logprobs}
            yield {"type": f"{part_event}.done", **where, "part": self._part(block, block.text)}

    def _call_events(self, change: Change) -> Iterator[Json]:
        block = change.block
        tool = self._tools.get(block.name, Tool(block.name))
        if tool.takes_text:  # its text is known only once the JSON around it is whole
            if change.what == "stop":
                yield {"type": "response.custom_tool_call_input.delta", "delta": _text_argument(block.text)}
                yield {"type": "response.custom_tool_call_input.done", "input": _text_argument(block.text)}
        elif change.what == "delta":
            yield {"type": "response.function_call_arguments.delta", "delta": change.text}
        elif change.what == "stop":
            yield {"type": "response.function_call_arguments.done", "name": tool.name, "arguments": block.text}


def _item_id(block: Block) -> str:
    return f"{_ID_PREFIXES[block.kind]}_{block.token}"


def _text_argument(arguments: str) -> str:
    with suppress(msgspec.DecodeError, KeyError):
        return msgspec.json.decode(arguments, type=dict[str, str])["input"]
    return arguments
