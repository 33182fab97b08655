"""Turns a request to Anthropic's Messages API into a chat request."""

from collections.abc import Iterator

import msgspec

from club.engines.base import Json
from club.errors import shorten
from club.gateway.apis.base import simplest, streaming_fields
from club.gateway.chat.fields import objects, optional, required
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
    system = [part for part in _content(body, "system") if not part.get("text", "").startswith(_BILLING_LINE)]
    chat["messages"] = [{"role": "system", "content": simplest(system)}] if system else []
    if not objects(body, "messages"):
        raise Refusal(400, "bad_request", "`messages` must be a list of one or more objects.", "messages")
    for message in body["messages"]:
        chat["messages"] += _messages(message)
    chat |= _tool_fields(body, ignored)
    if stop := optional(body, "stop_sequences", list):
        chat["stop"] = stop
    output = optional(body, "output_config", dict) or {}
    if output.get("effort"):
        chat["reasoning_effort"] = output["effort"]
    if answer := optional(output, "format", dict) or optional(body, "output_format", dict):
        chat["json_schema"] = required(answer, "schema", dict)
    return chat


def _messages(message: Json) -> Iterator[Json]:
    role = required(message, "role", str)
    blocks = _blocks(message, "content")
    if role == "assistant":
        yield _assistant(blocks)
        return
    if role not in ("user", "system"):
        raise Refusal(400, "bad_request", f"A message's role cannot be {shorten(role)}.", "messages")
    results = [block for block in blocks if block.get("type") == "tool_result"]
    for result in results:
        error = [{"type": "text", "text": "Error:"}] if result.get("is_error") else []
        content = simplest(error + _content(result, "content"))
        yield {"role": "tool", "tool_call_id": required(result, "tool_use_id", str), "content": content}
    parts = [_part(block) for block in blocks if block.get("type") != "tool_result"]
    if parts or not results:
        yield {"role": role, "content": simplest(parts)}


def _assistant(blocks: list[Json]) -> Json:
    thinking = []
    parts = []
    calls = []
    for block in blocks:
        if block.get("type") in ("thinking", "redacted_thinking"):
            thinking.append(optional(block, "thinking", str) or "")
        elif block.get("type") == "tool_use":
            arguments = msgspec.json.encode(optional(block, "input", dict) or {}).decode()
            function = {"name": required(block, "name", str), "arguments": arguments}
            calls.append({"id": required(block, "id", str), "type": "function", "function": function})
        else:
            parts.append(_part(block))
    message: Json = {"role": "assistant", "content": simplest(parts), "reasoning_content": "".join(thinking)}
    return message | {"tool_calls": calls} if calls else message


def _blocks(holder: Json, key: str) -> list[Json]:
    return [{"type": "text", "text": holder[key]}] if isinstance(holder.get(key), str) else objects(holder, key)


def _content(holder: Json, key: str) -> list[Json]:
    return [_part(block) for block in _blocks(holder, key)]


def _part(block: Json) -> Json:
    kind = block.get("type")
    source = optional(block, "source", dict) or {} if kind in ("image", "document") else {}
    if kind == "text":
        return {"type": "text", "text": required(block, "text", str)}
    if kind == "tool_reference":
        return {"type": "text", "text": f"The tool {required(block, 'tool_name', str)} is available."}
    if kind == "document" and source.get("type") == "text":
        return {"type": "text", "text": required(source, "data", str)}
    if kind == "image" and source.get("type") == "base64":
        url = f"data:{required(source, 'media_type', str)};base64,{required(source, 'data', str)}"
        return {"type": "image_url", "image_url": {"url": url}}
    if kind == "image" and source.get("type") == "url":
        return {"type": "image_url", "image_url": {"url": required(source, "url", str)}}
    message = f"This model cannot read a content block of type {shorten(str(kind))}. Send text or an image."
    raise Refusal(400, "unsupported", message, "messages")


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
