"""Rewrites a conversation so that Qwen's template accepts it.

A message is only ever changed where it stands. A longer conversation therefore starts with the same prompt, which the
engine then reads from its cache.
"""

from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any

import msgspec

from club.engines.base import Json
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
_NO_IMAGE = {"type": "text", "text": "[An image was left out, because this model cannot see images.]"}


def normalised(messages: Sequence[Json], default_system: str | None) -> list[Json]:
    leading = list(takewhile(lambda message: message.get("role") in _SYSTEM_ROLES, messages))
    if len(leading) == 1:
        result = [leading[0] | {"role": "system"}]
    elif leading or default_system:
        system = "\n\n".join(text_of(message.get("content")) for message in leading) if leading else default_system
        result = [{"role": "system", "content": system}]
    else:
        result = []
    follows_system = False
    for message in messages[len(leading) :]:
        is_system = message.get("role") in _SYSTEM_ROLES
        if is_system:
            message = {"role": "user", "content": f"<system>\n{text_of(message.get('content'))}\n</system>"}
        elif message.get("role") == "assistant":
            message = _assistant(message)
        if (is_system or follows_system) and message.get("role") == result[-1].get(
            "role"
        ) == "user":  # keeps turns alternating
            result[-1]["content"] = [
                *_parts(result[-1].get("content")),
                *_parts("\n\n"),
                *_parts(message.get("content")),
            ]
        else:
            result.append(dict(message))
        follows_system = is_system
    return result


def without_tool_images(messages: list[Json]) -> list[Json]:
    """An agent that has opened an image would otherwise get an error on every later turn."""

    def blind(part: Any) -> Any:
        return _NO_IMAGE if isinstance(part, dict) and part.get("type") == "image_url" else part

    return [
        message | {"content": [blind(part) for part in message["content"]]}
        if message.get("role") == "tool" and isinstance(message.get("content"), list)
        else message
        for message in messages
    ]


def text_of(content: Any) -> str:
    if isinstance(content, list):
        return "\n".join(filter(None, map(text_of, content)))
    if isinstance(content, dict):
        texts = (content.get(key) for key in ("text", "thinking", "summary"))
        return next((text for text in texts if isinstance(text, str)), "")
    return content if isinstance(content, str) else ""


def _parts(content: Any) -> list[Any]:
    return content if isinstance(content, list) else [{"type": "text", "text": text_of(content)}]


def _assistant(message: Json) -> Json:
    """With its thinking under the one name that both engines read."""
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
    if isinstance(message.get("tool_calls"), list):
        result["tool_calls"] = [_with_valid_arguments(call) for call in message["tool_calls"]]
    return result


def _with_valid_arguments(call: Any) -> Any:
    """A call that was cut off at the token limit must not make the rest of the conversation fail."""
    function = call.get("function") if isinstance(call, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("arguments"), str):
        return call
    with suppress(msgspec.DecodeError, RecursionError):
        if isinstance(msgspec.json.decode(function["arguments"]), dict):
            return call
    return call | {"function": function | {"arguments": "{}"}}
