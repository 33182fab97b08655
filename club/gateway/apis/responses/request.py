"""Turns a request to OpenAI's Responses API into a chat request."""

from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from club.engines.base import Json
from club.gateway.apis.base import streaming_fields
from club.gateway.chat.fields import objects, optional, required
from club.gateway.chat.history import simplest, text_of
from club.gateway.chat.notes import file_as_text, note_for, note_for_image, text_part
from club.gateway.chat.turns import GO_ON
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
_REPLY_ITEMS = ("message", "reasoning", "function_call", "custom_tool_call")
_OUTPUT_ITEMS = ("function_call_output", "custom_tool_call_output")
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
    chat["messages"] = _messages(body, ignored)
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


def _messages(body: Json, ignored: list[str]) -> list[Json]:
    items = (
        [{"role": "user", "content": body["input"]}] if isinstance(body.get("input"), str) else objects(body, "input")
    )
    instructions = optional(body, "instructions", str)
    if not items and not instructions:
        raise Refusal(400, "bad_request", "`input` must be a string, or a list of one or more objects.", "input")
    messages: list[Json] = [{"role": "system", "content": [text_part(instructions)]}] if instructions else []
    kind = ""
    for item in items:
        kind = optional(item, "type", str) or ("item_reference" if item.keys() <= {"id", "type"} else "message")
        if kind == "message" and item.get("role") != "assistant":
            messages.append({"role": required(item, "role", str), "content": _content(item, "content", ignored)})
        elif kind in _OUTPUT_ITEMS:
            call_id = optional(item, "call_id", str) or ""
            messages.append({"role": "tool", "tool_call_id": call_id, "content": _content(item, "output", ignored)})
        elif kind in _REPLY_ITEMS or kind.endswith("_call"):
            _add_to_reply(messages, kind, item, ignored)
        else:
            _add_note(messages, note_for(item | {"type": kind}, ignored))
    if kind not in _REPLY_ITEMS and messages[-1]["role"] == "assistant" and "tool_calls" not in messages[-1]:
        messages.append(GO_ON | {"content": [text_part(GO_ON["content"])]})  # a note is not the start of an answer
    return [message | {"content": simplest(message["content"])} for message in messages]


def _add_to_reply(messages: list[Json], kind: str, item: Json, ignored: list[str]) -> None:
    """The items of one turn become one message, as the model wrote it."""
    is_in_reply = bool(messages) and messages[-1]["role"] == "assistant"
    if not is_in_reply or (kind == "reasoning" and "tool_calls" not in messages[-1]):
        messages.append({"role": "assistant", "content": []})
    reply = messages[-1]
    if kind == "reasoning":
        thinking = text_of(item.get("content")) or text_of(item.get("summary"))
        reply["reasoning_content"] = "\n\n".join(filter(None, (reply.get("reasoning_content"), thinking)))
    elif kind == "message":
        reply["content"] += _content(item, "content", ignored)
    elif kind in _REPLY_ITEMS:
        reply.setdefault("tool_calls", []).append(_call(kind, item))
    else:  # of a tool that OpenAI defines
        reply["content"].append(note_for(item, ignored))


def _call(kind: str, item: Json) -> Json:
    if kind == "custom_tool_call":
        arguments = msgspec.json.encode({"input": required(item, "input", str)}).decode()
    else:
        arguments = required(item, "arguments", str)
    tool = Tool(required(item, "name", str), optional(item, "namespace", str))
    function = {"name": tool.flat_name, "arguments": arguments}
    return {"id": required(item, "call_id", str), "type": "function", "function": function}


def _add_note(messages: list[Json], note: Json) -> None:
    """As the user's, unless it would then come between a call and its result."""
    if messages and ("tool_calls" in messages[-1] or messages[-1]["role"] == "tool"):
        messages[-1]["content"].append(note)
    else:
        messages.append({"role": "user", "content": [note]})


def _content(item: Json, key: str, ignored: list[str]) -> list[Json]:
    if isinstance(item.get(key), str):
        return [text_part(item[key])]
    return [_part(part, ignored) for part in objects(item, key)]


def _part(part: Json, ignored: list[str]) -> Json:
    kind = part.get("type")
    if kind in _TEXT_PARTS:
        return text_part(required(part, "text", str))
    if kind == "refusal":
        return text_part(required(part, "refusal", str))
    if kind == "input_image":
        url = optional(part, "image_url", str)  # otherwise it is a file on OpenAI's servers
        return {"type": "image_url", "image_url": {"url": url}} if url else note_for_image(ignored)
    if kind == "input_file":
        return file_as_text(kind, part, ignored)
    return note_for(part, ignored)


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
