"""Makes llama-server's answer exact where an API tells why it stopped, and leaves out what the client prefilled.

llama-server does not name the stop sequence that it met, and repeats the prefill in a whole reply, though not in a
stream. So it is always asked for a stream, and the stop sequences are looked for here, in the answer alone.
"""

from collections.abc import Sequence
from contextlib import aclosing

from club.engines.base import Engine, Json
from club.engines.llamacpp.engine import LlamaCpp
from club.engines.replies import make_usage, stream_with_usage
from club.gateway.chat.call_or_answer import Chunks


def is_needed(body: Json, engine: Engine) -> bool:
    return isinstance(engine, LlamaCpp) and (bool(body.get("stop")) or body["messages"][-1]["role"] == "assistant")


def engine_request(body: Json) -> Json:
    without_stop = {key: value for key, value in body.items() if key != "stop"}
    return without_stop | stream_with_usage() | {"timings_per_token": True}


def stop_sequences(body: Json) -> list[str]:
    given = body.get("stop")
    return [each for each in (given if isinstance(given, list) else [given]) if each and isinstance(each, str)]


async def until_stop(chunks: Chunks, sequences: Sequence[str], least_tokens: int) -> Chunks:
    """Names the sequence as vLLM does. The engine writes `least_tokens` first, since a shorter reply can crash it."""
    held = ""  # it may be the start of a sequence
    met: str | None = None
    last: Json = {}
    timings: Json = {}
    async with aclosing(chunks):
        async for chunk in chunks:
            last = chunk
            timings = chunk.get("timings") or timings
            if met is None:
                for choice in chunk["choices"]:
                    delta = choice["delta"]
                    is_text_over = bool(choice.get("finish_reason") or delta.get("tool_calls"))
                    text = held + (delta.get("content") or "")
                    delta["content"], held, met = _split(text, sequences, is_text_over=is_text_over)
                    if met is not None:
                        choice["finish_reason"] = None
                yield chunk
            if met is not None and timings.get("predicted_n", least_tokens) >= least_tokens:
                break
    if met is not None:
        ending = {"index": 0, "delta": {}, "finish_reason": "stop", "stop_reason": met}
        yield last | {"choices": [ending], "usage": _usage(timings)}


def _split(text: str, sequences: Sequence[str], *, is_text_over: bool) -> tuple[str, str, str | None]:
    """What can be shown, what must be held back, and the sequence that ends first."""
    if found := [sequence for sequence in sequences if sequence in text]:
        first = min(found, key=lambda sequence: text.index(sequence) + len(sequence))
        return text[: text.index(first)], "", first
    starts = () if is_text_over else range(len(text))
    start = next((at for at in starts if any(each.startswith(text[at:]) for each in sequences)), len(text))
    return text[:start], text[start:], None


def _usage(timings: Json) -> Json:
    cached = timings.get("cache_n", 0)
    return make_usage(cached + timings.get("prompt_n", 0), timings.get("predicted_n", 0), cached)
