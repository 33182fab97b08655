"""A chat reply, the same whichever engine wrote it and wherever it put the thinking."""

import re
from dataclasses import dataclass, field

from club.engines.base import Drafts, Engine, Json
from club.gbnf.nodes import CLOSE_TAG, OPEN_TAG

_TOO_LONG = re.compile(r"exceeds the available context size|maximum context length|maximum model length|max_model_len")


@dataclass(frozen=True)
class Reply:
    reasoning: str
    content: str
    finish_reason: str | None
    completion_tokens: int
    drafts: Drafts | None = None
    tool_calls: list[Json] = field(default_factory=list)
    usage: Json = field(default_factory=dict)
    was_inline: bool = False  # the thinking came between tags in the content
    timings: Json = field(default_factory=dict)  # llama-server's own, of a stream


def stream_with_usage(options: Json | None = None) -> Json:
    """The request fields for a stream that ends with its token counts. `options` are further `stream_options`."""
    return {"stream": True, "stream_options": (options or {}) | {"include_usage": True}}


def make_usage(prompt: int, completion: int, cached: int | None = None) -> Json:
    usage: Json = {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}
    return usage if cached is None else usage | {"prompt_tokens_details": {"cached_tokens": cached}}


def completion_usage(reply: Json) -> Json:
    """Of a reply or a chunk, in OpenAI's form or in that of llama.cpp's own routes."""
    if "tokens_predicted" in reply:
        return {"prompt_tokens": reply.get("tokens_evaluated"), "completion_tokens": reply["tokens_predicted"]}
    return reply.get("usage") or {}


def cached_tokens(usage: Json) -> int:
    return int((usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0)


def says_prompt_too_long(error_message: str) -> bool:
    return bool(_TOO_LONG.search(error_message))


def reasoning_in(message: Json) -> str:
    return str(message.get("reasoning") or message.get("reasoning_content") or "")


def read_reply(engine: Engine, body: Json) -> Reply:
    choice = body["choices"][0]
    message = choice["message"] if "message" in choice else {"content": choice["text"]}
    reasoning = reasoning_in(message)
    content = str(message.get("content") or "")
    was_inline = "message" in choice and not reasoning and content.lstrip().startswith(OPEN_TAG)
    if was_inline:
        reasoning, _, content = content.lstrip().removeprefix(OPEN_TAG).partition(CLOSE_TAG)
        reasoning = reasoning.lstrip("\n")
    usage = body.get("usage") or {}
    return Reply(
        reasoning=reasoning,
        content=content.lstrip("\n"),
        finish_reason=choice.get("finish_reason"),
        completion_tokens=int(usage.get("completion_tokens", 0)),
        drafts=engine.read_drafts(body),
        tool_calls=message.get("tool_calls") or [],
        usage=usage,
        was_inline=was_inline,
    )
