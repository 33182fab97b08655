"""Brings each message of a conversation into the one form that both engines read.

A message is only ever changed where it stands. A longer conversation therefore starts with the same prompt, which the
engine then reads from its cache.
"""

from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any

import msgspec

from club.engines.base import Json
from club.gateway.chat.notes import file_as_text, note_for, note_for_image, text_part
from club.gateway.chat.template import TemplateRules, Turn
from club.gbnf.nodes import CLOSE_TAG, OPEN_TAG

_SYSTEM_ROLES = ("system", "developer")
_THINKING_KEYS = (
    "reasoning_content",
    "reasoning",
    "reasoning_text",
    "thinking",
    "reasoning_details",
    "thinking_blocks",
)
_THINKING_PARTS = ("thinking", "reasoning", "redacted_thinking")
_OLD_KEYS = ("function_call", "refusal", "audio")  # of an assistant message; neither engine reads them
# OpenAI's, and the engines' own.
_MEDIA_PARTS = (
    *("image_url", "image_embeds"),
    *("input_audio", "audio_url", "audio_embeds"),
    *("input_video", "video_url", "video_embeds"),
)
_TURNS = {"system": Turn.SYSTEM, "assistant": Turn.REPLY, "tool": Turn.RESULT}


def normalised(messages: Sequence[Json], default_system: str | None, ignored: list[str]) -> list[Json]:
    """Has at most one system message, at the start, and no parts but text and media."""
    messages = [_readable(message, position, ignored) for position, message in enumerate(messages)]
    leading = list(takewhile(lambda message: message.get("role") in _SYSTEM_ROLES, messages))
    if len(leading) == 1:
        result = [leading[0] | {"role": "system"}]
    elif leading or default_system:
        system = joined(*(message["content"] for message in leading)) if leading else default_system
        result = [{"role": "system", "content": system}]
    else:
        result = []
    turns: list[list[Json]] = []
    follows_system = False
    for message in messages[len(leading) :]:
        is_system = message.get("role") in _SYSTEM_ROLES
        if is_system:  # templates refuse it here, or move it to the front
            message = {"role": "user", "content": joined("<system>", message["content"], "</system>", between="\n")}
        if (is_system or follows_system) and message.get("role") == turns[-1][0].get("role") == "user":
            turns[-1].append(message)
        else:
            turns.append([message])
        follows_system = is_system
    return [*result, *map(merged, turns)]


def without_unreadable_media(
    messages: list[Json], rules: TemplateRules, has_vision: bool | None, ignored: list[str]
) -> list[Json]:
    """A conversation that once held an image would otherwise get an error on every later turn."""

    def readable(part: Json, turn: Turn) -> Json:
        is_image = part["type"] == "image_url"
        if part["type"] == "text" or (has_vision and is_image and turn is Turn.USER):
            return part
        if not (is_image and has_vision is False) and rules.allows_media(turn, part):
            return part
        return note_for_image(ignored) if is_image else note_for(part, ignored)

    result = []
    for message in messages:
        if isinstance(content := message["content"], list):
            parts = [readable(part, _TURNS.get(str(message.get("role")), Turn.USER)) for part in content]
            message = message if parts == content else message | {"content": simplest(parts)}
        result.append(message)
    return result


def text_of(content: Any) -> str:
    if isinstance(content, list):
        return "\n".join(filter(None, map(text_of, content)))
    if isinstance(content, dict):
        texts = (content.get(key) for key in ("text", "thinking", "summary"))
        return next((text for text in texts if isinstance(text, str)), "")
    return content if isinstance(content, str) else ""


def simplest(parts: list[Json]) -> str | list[Json]:
    """Text alone becomes one string. Clients move between the two forms, and the prompt must not change with that."""
    if all(part["type"] == "text" for part in parts):
        return "\n".join(part["text"] for part in parts)
    return parts


def joined(*contents: str | list[Json] | None, between: str = "\n\n") -> str | list[Json]:
    """The contents of several messages, as that of one."""
    simple = [simplest(content) if isinstance(content, list) else content for content in contents if content]
    texts = [content for content in simple if isinstance(content, str)]
    if len(texts) == len(simple):
        return between.join(texts)
    return [part for content in simple for part in ([text_part(content)] if isinstance(content, str) else content)]


def merged(messages: list[Json]) -> Json:
    """Normalised messages of one role, as one."""
    if len(messages) == 1:
        return messages[0]
    whole = messages[-1] | {"content": joined(*(message["content"] for message in messages))}
    thinking = joined(*(text_of(message.get("reasoning_content")) for message in messages))
    return whole | {"reasoning_content": thinking} if thinking else whole


def _readable(message: Json, position: int, ignored: list[str]) -> Json:
    if message.get("role") == "assistant":
        message = _with_current_keys(_with_one_thinking(message), position, ignored)
    else:
        message = {key: value for key, value in message.items() if key != "tool_calls"}
    if message.get("role") == "function":  # answers the `function_call` just before it
        message = message | {"role": "tool", "tool_call_id": _old_call_id(position - 1)}
    content = message.get("content")
    if isinstance(content, str) or (content is None and message.get("tool_calls")):
        return message | {"content": content}
    if content is None or content == []:
        return message | {"content": ""}
    return message | {
        "content": [_part(part, ignored) for part in (content if isinstance(content, list) else [content])]
    }


def _part(part: Any, ignored: list[str]) -> Json:
    if not isinstance(part, dict):
        return text_part(part if isinstance(part, str) else msgspec.json.encode(part).decode())
    kind = part.get("type")
    if kind in _MEDIA_PARTS or (kind == "text" and isinstance(part.get("text"), str)):
        return part
    if kind is None and (media := next((key for key in _MEDIA_PARTS if key in part), None)):  # as vLLM allows
        return part | {"type": media}
    if kind in (None, "input_text", "output_text") and isinstance(part.get("text"), str):
        return text_part(part["text"])
    if kind == "refusal" and isinstance(part.get("refusal"), str):
        return text_part(part["refusal"])
    if kind == "file" and isinstance(part.get("file"), dict):
        return file_as_text(kind, part["file"], ignored)
    return note_for(part, ignored)


def _with_one_thinking(message: Json) -> Json:
    """Under the one name that both engines read."""
    result = {key: value for key, value in message.items() if key not in _THINKING_KEYS}
    candidates = [message.get(key) for key in _THINKING_KEYS]
    content = message.get("content")
    if isinstance(content, list):
        is_thinking = [isinstance(part, dict) and part.get("type") in _THINKING_PARTS for part in content]
        candidates.append([part for part, is_it in zip(content, is_thinking, strict=True) if is_it])
        result["content"] = [part for part, is_it in zip(content, is_thinking, strict=True) if not is_it] or ""
    elif isinstance(content, str) and content.lstrip().startswith(OPEN_TAG) and CLOSE_TAG in content:
        inline, _, answer = content.lstrip().removeprefix(OPEN_TAG).partition(CLOSE_TAG)
        candidates.append(inline.strip())
        result["content"] = answer.lstrip("\n")
    if thinking := next(filter(None, map(text_of, candidates)), None):
        result["reasoning_content"] = thinking
    return result


def _with_current_keys(message: Json, position: int, ignored: list[str]) -> Json:
    """Says all that it has to say in `content`, and in calls of functions."""
    result = {key: value for key, value in message.items() if key not in (*_OLD_KEYS, "tool_calls")}
    given = message.get("tool_calls")
    calls = list(given) if isinstance(given, list) else []
    if message.get("function_call"):
        calls.append({"id": _old_call_id(position), "function": message["function_call"]})
    added = [text_part(message["refusal"])] if isinstance(message.get("refusal"), str) else []
    if message.get("audio"):
        added.append(note_for({"type": "audio"}, ignored))
    for call in calls:
        if function_call := _function_call(call):
            result.setdefault("tool_calls", []).append(function_call)
        else:
            added.append(note_for({"type": "tool_call", "call": call}, ignored))
    if added:
        content = message.get("content") or []
        result["content"] = [*(content if isinstance(content, list) else [content]), *added]
    return result


def _old_call_id(position: int) -> str:
    return f"call{position:05}"


def _function_call(call: Any) -> Json | None:
    """A call that was cut off at the token limit must not make the rest of the conversation fail."""
    if not isinstance(call, dict):
        return None
    function = call.get("function")
    if isinstance(custom := call.get("custom"), dict):
        function = {"name": custom.get("name"), "arguments": {"input": custom.get("input")}}
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        return None
    rest = {key: value for key, value in call.items() if key != "custom"}
    return rest | {"type": "function", "function": function | {"arguments": _object_text(function.get("arguments"))}}


def _object_text(arguments: Any) -> str:
    if isinstance(arguments, dict):
        return msgspec.json.encode(arguments).decode()
    with suppress(msgspec.DecodeError, RecursionError):
        if isinstance(arguments, str) and isinstance(msgspec.json.decode(arguments), dict):
            return arguments
    return "{}"
