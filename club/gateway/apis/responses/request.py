"""Turns a request to OpenAI's Responses API into a chat request."""

from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from club.engines.base import Json
from club.errors import shorten
from club.gateway.apis.base import simplest, streaming_fields
from club.gateway.chat.fields import objects, optional, required
from club.gateway.chat.history import text_of
from club.gateway.refusal import Refusal

_TRANSLATED = {
    "instructions",
    "input",
    "tools",
    "tool_choice",
    "text",
    "max_output_tokens",
    "stream",
    "parallel_tool_calls",
}
_NEED_NO_ACTION = {"include", "metadata", "client_metadata", "service_tier", "safety_identifier", "stream_options"}
_NEED_NO_ACTION |= {"prompt_cache_key", "prompt_cache_retention"}
_NOT_SUPPORTED = ("store", "max_tool_calls", "top_logprobs", "context_management")
_NEED_STORAGE = ("previous_response_id", "conversation", "background", "prompt")
_TEXT_PARTS = ("input_text", "output_text", "text")
_ONE_TEXT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}


@dataclass(frozen=True)
class Tool:
    """As the client knows it. The model sees every tool as a function with one flat name."""

    name: str
    namespace: str | None = None
    takes_text: bool = False  # a `custom` tool

    @property
    def flat_name(self) -> str:
        return f"{self.namespace}__{self.name}" if self.namespace else self.name


def chat_request(body: Json, ignored: list[str]) -> tuple[Json, dict[str, Tool]]:
    """Also returns the tools by flat name. Other fields pass through, such as `temperature` and `reasoning`."""
    for key in _NEED_STORAGE:
        if body.get(key):
            message = (
                f"The gateway stores no responses, so `{key}` cannot work. Send the whole conversation as `input`."
            )
            raise Refusal(400, "unsupported", message, key)
    known = {*_TRANSLATED, *_NEED_NO_ACTION, *_NOT_SUPPORTED, *_NEED_STORAGE, "truncation"}
    chat = {key: value for key, value in body.items() if key not in known} | streaming_fields(body)
    ignored += [key for key in _NOT_SUPPORTED if body.get(key)]
    if body.get("truncation") == "auto":
        ignored.append("truncation")
    chat["messages"] = _messages(body)
    if (limit := optional(body, "max_output_tokens", int)) is not None:
        chat["max_tokens"] = limit
    answer = optional(optional(body, "text", dict) or {}, "format", dict) or {}
    if answer.get("type") == "json_schema":
        chat["json_schema"] = required(answer, "schema", dict)
    elif answer:
        chat["response_format"] = answer
    tools = dict(_tools(objects(body, "tools"), None, ignored))
    if tools:
        chat["tools"] = [{"type": "function", "function": function} for function in tools.values()]
        chat["tool_choice"] = _tool_choice(body.get("tool_choice") or "auto")
        chat["parallel_tool_calls"] = optional(body, "parallel_tool_calls", bool) is not False
    return chat, {tool.flat_name: tool for tool in tools}


def _messages(body: Json) -> list[Json]:
    instructions = optional(body, "instructions", str)
    messages: list[Json] = [{"role": "system", "content": instructions}] if instructions else []
    items = (
        [{"role": "user", "content": body["input"]}] if isinstance(body.get("input"), str) else objects(body, "input")
    )
    if not items:
        raise Refusal(400, "bad_request", "`input` must be a string, or a list of one or more objects.", "input")
    for item in items:
        kind = item.get("type") or "message"
        if kind == "message" and item.get("role") != "assistant":
            messages.append({"role": required(item, "role", str), "content": _content(item, "content")})
        elif kind in ("function_call_output", "custom_tool_call_output"):
            call_id = required(item, "call_id", str)
            messages.append({"role": "tool", "tool_call_id": call_id, "content": _content(item, "output")})
        elif kind in ("message", "reasoning", "function_call", "custom_tool_call"):
            _add_to_reply(messages, kind, item)
        else:
            raise Refusal(400, "unsupported", f"This model cannot read an item of type {shorten(str(kind))}.", "input")
    return messages


def _add_to_reply(messages: list[Json], kind: str, item: Json) -> None:
    """The items of one turn become one message, as the model wrote it."""
    if not messages or messages[-1]["role"] != "assistant" or kind == "reasoning":
        messages.append({"role": "assistant", "content": ""})
    reply = messages[-1]
    if kind == "reasoning":
        reply["reasoning_content"] = text_of(item.get("content")) or text_of(item.get("summary"))
    elif kind == "message":
        reply["content"] += text_of(item.get("content"))
    else:
        if kind == "custom_tool_call":
            arguments = msgspec.json.encode({"input": required(item, "input", str)}).decode()
        else:
            arguments = required(item, "arguments", str)
        tool = Tool(required(item, "name", str), optional(item, "namespace", str))
        function = {"name": tool.flat_name, "arguments": arguments}
        reply.setdefault("tool_calls", []).append(
            {"id": required(item, "call_id", str), "type": "function", "function": function}
        )


def _content(item: Json, key: str) -> str | list[Json]:
    if isinstance(item.get(key), str):
        return str(item[key])
    parts: list[Json] = []
    for part in objects(item, key):
        if part.get("type") in _TEXT_PARTS:
            parts.append({"type": "text", "text": required(part, "text", str)})
        elif part.get("type") == "input_image":
            parts.append({"type": "image_url", "image_url": {"url": required(part, "image_url", str)}})
        else:
            message = f"This model cannot read a part of type {shorten(str(part.get('type')))}. Send text or an image."
            raise Refusal(400, "unsupported", message, "input")
    return simplest(parts)


def _tools(given: list[Json], namespace: str | None, ignored: list[str]) -> Iterator[tuple[Tool, Json]]:
    for entry in given:
        kind = entry.get("type")
        if kind == "namespace" and namespace is None:
            yield from _tools(objects(entry, "tools"), required(entry, "name", str), ignored)
        elif kind in ("function", "custom"):
            tool = Tool(required(entry, "name", str), namespace, takes_text=kind == "custom")
            function: Json = {"name": tool.flat_name, "description": optional(entry, "description", str) or ""}
            function["parameters"] = _ONE_TEXT if tool.takes_text else entry.get("parameters") or {}
            yield tool, function | ({"strict": True} if entry.get("strict") else {})
        else:  # one that OpenAI's servers run, such as web_search
            ignored.append(f"tools.{kind}")


def _tool_choice(choice: object) -> object:
    if choice in ("auto", "none", "required"):
        return choice
    if isinstance(choice, dict) and choice.get("type") in ("function", "custom"):
        tool = Tool(required(choice, "name", str), optional(choice, "namespace", str))
        return {"type": "function", "function": {"name": tool.flat_name}}
    raise Refusal(400, "unsupported", "`tool_choice` must be auto, none, required, or name a function.", "tool_choice")
