"""Turns a request to Anthropic's Messages API into a chat request."""

from collections.abc import Iterator

import msgspec

from club.engines.base import Json
from club.errors import shorten
from club.gateway.apis.base import streaming_fields
from club.gateway.chat.fields import objects, optional, required
from club.gateway.chat.history import simplest
from club.gateway.chat.notes import note_for, note_for_image, report, text_part
from club.gateway.refusal import Refusal

_TRANSLATED = {
    "system",
    "messages",
    "tools",
    "tool_choice",
    "stop_sequences",
    "output_config",
    "output_format",
    "stream",
}
_NEED_NO_ACTION = {"metadata", "service_tier", "cache_control", "speed", "inference_geo"}
_NOT_SUPPORTED = ("context_management", "container", "mcp_servers")
# Claude Code starts its system prompt with a line that differs between requests, which would defeat the cache.
_BILLING_LINE = "x-anthropic-billing-header:"


def chat_request(body: Json, ignored: list[str]) -> Json:
    """Other fields pass through, such as `temperature`, `thinking`, or an engine's own `grammar`."""
    known = {*_TRANSLATED, *_NEED_NO_ACTION, *_NOT_SUPPORTED}
    chat = {key: value for key, value in body.items() if key not in known} | streaming_fields(body)
    ignored += [key for key in _NOT_SUPPORTED if body.get(key)]
    system = [part for part in _content(body, "system", ignored) if not part.get("text", "").startswith(_BILLING_LINE)]
    chat["messages"] = [{"role": "system", "content": simplest(system)}] if system else []
    if not objects(body, "messages"):
        raise Refusal(400, "bad_request", "`messages` must be a list of one or more objects.", "messages")
    for message in body["messages"]:
        chat["messages"] += _messages(message, ignored)
    if not chat["messages"]:
        raise Refusal(400, "bad_request", "`messages` must hold a message with some content.", "messages")
    chat |= _tool_fields(body, ignored)
    if stop := optional(body, "stop_sequences", list):
        chat["stop"] = stop
    output = optional(body, "output_config", dict) or {}
    if output.get("effort"):
        chat["reasoning_effort"] = output["effort"]
    if answer := optional(output, "format", dict) or optional(body, "output_format", dict):
        chat["json_schema"] = required(answer, "schema", dict)
    return chat


def _messages(message: Json, ignored: list[str]) -> Iterator[Json]:
    role = required(message, "role", str)
    blocks = _blocks(message, "content")
    if role == "assistant":
        yield _assistant(blocks, ignored)
        return
    if role not in ("user", "system"):
        raise Refusal(400, "bad_request", f"A message's role cannot be {shorten(role)}.", "messages")
    if role == "system" and message.get("output_config"):
        report("output_config", ignored)
    results = [block for block in blocks if block.get("type") == "tool_result"]
    for result in results:
        error = [{"type": "text", "text": "Error:"}] if result.get("is_error") else []
        content = simplest(error + _content(result, "content", ignored))
        yield {"role": "tool", "tool_call_id": required(result, "tool_use_id", str), "content": content}
    parts = [part for block in blocks if block.get("type") != "tool_result" for part in _parts(block, ignored)]
    if parts or (role == "user" and not results):
        yield {"role": role, "content": simplest(parts)}


def _assistant(blocks: list[Json], ignored: list[str]) -> Json:
    thinking = []
    parts = []
    calls = []
    for block in blocks:
        if block.get("type") == "thinking":
            thinking.append(optional(block, "thinking", str) or "")
        elif block.get("type") == "redacted_thinking":
            report("redacted_thinking", ignored)
        elif block.get("type") == "tool_use":
            arguments = msgspec.json.encode(optional(block, "input", dict) or {}).decode()
            function = {"name": required(block, "name", str), "arguments": arguments}
            calls.append({"id": required(block, "id", str), "type": "function", "function": function})
        else:
            parts += _parts(block, ignored)
    message: Json = {"role": "assistant", "content": simplest(parts), "reasoning_content": "".join(thinking)}
    return message | {"tool_calls": calls} if calls else message


def _blocks(holder: Json, key: str) -> list[Json]:
    return [{"type": "text", "text": holder[key]}] if isinstance(holder.get(key), str) else objects(holder, key)


def _content(holder: Json, key: str, ignored: list[str]) -> list[Json]:
    return [part for block in _blocks(holder, key) for part in _parts(block, ignored)]


def _parts(block: Json, ignored: list[str]) -> list[Json]:
    kind = block.get("type")
    if kind == "text":
        return [text_part(required(block, "text", str))]
    if kind == "tool_reference":
        return [text_part(f"The tool {required(block, 'tool_name', str)} is available.")]
    if kind == "image":
        return [_image(required(block, "source", dict), ignored)]
    if kind == "document":
        return _document(block, ignored)
    if kind == "search_result":
        heading = f"{required(block, 'title', str)} ({required(block, 'source', str)}):"
        return [text_part(heading), *_plain_content(block, ignored)]
    if kind == "compaction" and (summary := optional(block, "content", str)):
        return [text_part(f"A summary of the conversation so far:\n{summary}")]
    return [note_for(block, ignored)]


def _image(source: Json, ignored: list[str]) -> Json:
    if source.get("type") == "base64":
        url = f"data:{required(source, 'media_type', str)};base64,{required(source, 'data', str)}"
    elif source.get("type") == "url":
        url = required(source, "url", str)
    else:  # a file on Anthropic's servers
        return note_for_image(ignored)
    return {"type": "image_url", "image_url": {"url": url}}


def _document(block: Json, ignored: list[str]) -> list[Json]:
    source = required(block, "source", dict)
    if source.get("type") not in ("text", "content"):
        return [note_for(block, ignored)]
    about = [text_part(text) for key in ("title", "context") if (text := optional(block, key, str))]
    if source["type"] == "text":
        return [*about, text_part(required(source, "data", str))]
    return [*about, *_plain_content(source, ignored)]


def _plain_content(holder: Json, ignored: list[str]) -> list[Json]:
    """Of a block inside which no other may nest."""
    parts = []
    for block in _blocks(holder, "content"):
        parts += _parts(block, ignored) if block.get("type") in ("text", "image") else [note_for(block, ignored)]
    return parts


def _tool_fields(body: Json, ignored: list[str]) -> Json:
    tools = []
    for tool in objects(body, "tools"):
        if tool.get("type") not in (None, "custom"):  # one that Anthropic's servers define or run
            ignored.append(f"tools.{tool.get('name') or tool['type']}")
            continue
        function = {"name": required(tool, "name", str), "description": optional(tool, "description", str) or ""}
        function_fields = {"parameters": tool.get("input_schema") or {}} | (
            {"strict": True} if tool.get("strict") else {}
        )
        tools.append({"type": "function", "function": function | function_fields})
    if not tools:
        return {}
    choice = optional(body, "tool_choice", dict) or {"type": "auto"}
    fields: Json = {"tools": tools, "parallel_tool_calls": not choice.get("disable_parallel_tool_use")}
    if choice.get("type") == "tool":
        return fields | {"tool_choice": {"type": "function", "function": {"name": required(choice, "name", str)}}}
    if choice.get("type") not in ("auto", "any", "none"):
        raise Refusal(400, "bad_request", "`tool_choice.type` must be auto, any, tool or none.", "tool_choice")
    return fields | {"tool_choice": "required" if choice["type"] == "any" else choice["type"]}
