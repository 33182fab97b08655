"""Turns Ollama's messages into chat messages, and shortens a conversation that does not fit, as Ollama does."""

import base64
import math

import msgspec

from club.engines.base import Json
from club.errors import shorten
from club.gateway.chat.fields import objects, optional, required
from club.gateway.chat.history import text_of
from club.gateway.chat.notes import text_part
from club.gateway.refusal import PromptTooLong, Refusal

_IMAGE_STARTS = {b"\xff\xd8": "jpeg", b"GIF8": "gif", b"RIFF": "webp", b"BM": "bmp"}
_CONTEXT_MARK = b"club"
_USUAL_TOKEN_CHARS = 4
_TEMPLATE_CHARS = 20  # about what a chat template adds to a message


def chat_messages(given: list[Json]) -> list[Json]:
    messages = []
    open_calls: list[Json] = []
    for position, message in enumerate(given):
        role = required(message, "role", str).lower()
        converted = {"role": role, "content": content_of(optional(message, "content", str) or "", message)}
        if role == "assistant":
            open_calls = [_call(call, f"call{position}_{n}") for n, call in enumerate(objects(message, "tool_calls"))]
            converted["reasoning_content"] = optional(message, "thinking", str) or ""
            converted |= {"tool_calls": list(open_calls)} if open_calls else {}
        elif role == "tool":
            converted["tool_call_id"] = _take_call_id(open_calls, message)
        messages.append(converted)
    # Some apps end with the empty message that the reply will fill.
    is_placeholder = messages[-1] == {"role": "assistant", "content": "", "reasoning_content": ""}
    return messages[:-1] if is_placeholder and messages[1:] else messages


def content_of(text: str, holder: Json) -> str | list[Json]:
    """The images of `holder` come first, where Ollama puts them."""
    images = [_image(encoded) for encoded in optional(holder, "images", list) or ()]
    return [*images, text_part(text)] if images else text


def _image(encoded: object) -> Json:
    try:
        text = "".join(encoded.split()) if isinstance(encoded, str) else "?"
        data = base64.b64decode(text, validate=True)
    except ValueError:
        message = f"An image must be its file's content in base64, and not {shorten(str(encoded)[:100], 30)}."
        raise Refusal(400, "bad_request", message, "images") from None
    kind = next((kind for start, kind in _IMAGE_STARTS.items() if data.startswith(start)), "png")
    return {"type": "image_url", "image_url": {"url": f"data:image/{kind};base64,{text}"}}


def _call(call: Json, usual_id: str) -> Json:
    function = required(call, "function", dict)
    arguments = msgspec.json.encode(optional(function, "arguments", dict) or {}).decode()
    return {
        "id": optional(call, "id", str) or usual_id,
        "type": "function",
        "function": {"name": required(function, "name", str), "arguments": arguments},
    }


def _take_call_id(open_calls: list[Json], result: Json) -> str:
    """A result may give its call's id, its tool's name, or neither. Then it answers the first call still open."""
    by_id = (call for call in open_calls if call["id"] == result.get("tool_call_id"))
    by_name = (call for call in open_calls if call["function"]["name"] == result.get("tool_name"))
    call = next(by_id, None) or next(by_name, None) or next(iter(open_calls), None)
    if call is None:
        return "unknown"
    open_calls.remove(call)
    return str(call["id"])


def as_context(turns: list[tuple[str, str]]) -> list[int]:
    """Clients only hand a `context` back. In place of Ollama's tokens it holds the text, which any model can read."""
    return list(_CONTEXT_MARK + msgspec.json.encode(turns))


def turns_in(context: list[int]) -> list[tuple[str, str]] | None:
    """The prompts and their answers. None for a `context` that Ollama made."""
    try:
        raw = bytes(context)
        is_ours = raw.startswith(_CONTEXT_MARK)
        return msgspec.json.decode(raw.removeprefix(_CONTEXT_MARK), type=list[tuple[str, str]]) if is_ours else None
    except (ValueError, TypeError, msgspec.DecodeError):
        return None


def without_oldest(messages: list[Json], too_long: PromptTooLong) -> list[Json] | None:
    """Keeps the system messages, and all from the last user message on. None if nothing else is left.

    It cuts in steps of about an eighth of the context, counted from the start. So the next turns are cut at the same
    place, and the engine reads them from its cache. One step more than is needed leaves room for the reply.
    """
    sizes = [len(text_of(message["content"])) + _TEMPLATE_CHARS for message in messages]
    token_chars = min(sum(sizes) / too_long.tokens, _USUAL_TOKEN_CHARS)  # vLLM stops counting at its limit
    step_chars = max(1, too_long.limit / 8 * 2 ** round(math.log2(token_chars)))
    cut_chars = step_chars * (math.ceil((sum(sizes) - too_long.limit * token_chars) / step_chars) + 1)
    start = dropped_chars = 0
    for position, message in enumerate(messages):
        if message["role"] == "user":
            start = position
            if dropped_chars >= cut_chars:
                break
        dropped_chars += 0 if message["role"] == "system" else sizes[position]
    kept = [message for message in messages[:start] if message["role"] == "system"] + messages[start:]
    return kept if len(kept) < len(messages) else None
