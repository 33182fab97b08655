"""What all of Ollama's routes share: JSON lines, plain errors, `keep_alive` and durations in nanoseconds."""

import math
import re
import time
from collections.abc import Collection
from contextlib import suppress
from datetime import datetime, timezone

import msgspec

from club.engines.base import Json
from club.gateway.apis.base import Api
from club.gateway.refusal import Refusal

_SECONDS_IN = {"ns": 1e-9, "us": 1e-6, "\u00b5s": 1e-6, "\u03bcs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_DURATION_PART = re.compile(rf"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_SECONDS_IN)})")
_DURATION = re.compile(rf"[-+]?(0|({_DURATION_PART.pattern})+)")
_MAX_DURATION_CHARS = 100
_HEADING = dict.fromkeys(("model", "created_at"))
FOREVER_S = 100 * 365 * 24 * 3600  # clients also write "forever" as a very long time


class OllamaApi(Api):
    stream_content_type = "application/x-ndjson"
    idle_field = "keep_alive"

    def __init__(self) -> None:
        super().__init__()
        self._received_at = self._loaded_at = time.monotonic()

    @property
    def is_streamed(self) -> bool:
        return self.can_stream and self.request.get("stream") is not False

    @property
    def idle_s(self) -> float | None:
        return keep_alive_s(self.request.get("keep_alive"))

    def text_fields(self, text: str) -> Json:
        """Where this route's replies have their text."""
        return {"response": text}

    def reply(self, text: str = "") -> Json:
        heading = {"model": self.request.get("model") or "", "created_at": timestamp(time.time())}
        return heading | self.text_fields(text) | {"done": False}

    def event(self, reply: Json) -> bytes:
        return msgspec.json.encode(reply) + b"\n"

    def keep_alive(self) -> bytes:
        """JSON lines have no comments, and Ollama's clients fail on an empty line."""
        return self.event(self.reply())

    def late_header(self, name: str, value: str) -> bytes:
        return self.event(self.reply() | {"headers": {name: value}})

    def error(self, refusal: Refusal) -> Json:
        return {"error": str(refusal)}

    def error_events(self, refusal: Refusal) -> bytes:
        return self.event(self.error(refusal))

    def split_events(self, received: bytes) -> list[bytes]:
        *lines, rest = received.split(b"\n")
        return [*(line + b"\n" for line in lines), rest]

    def relayed(self, event: bytes) -> bytes:
        return b"" if self.is_empty(_read_line(event)) else event

    def is_empty(self, reply: Json) -> bool:
        return reply | _HEADING == self.reply() | _HEADING

    def may_end_with(self, event: bytes) -> bool:
        line = _read_line(event)
        return bool(line.get("done")) or "error" in line

    def ignore_all_but(self, *known: str) -> None:
        self.ignored += unknown_keys(self.request, {"model", "keep_alive", "stream", *known})

    def note_loaded(self) -> None:
        self._loaded_at = time.monotonic()

    def durations(self) -> Json:
        """Loading is all the time until a stack was ready, as during a switch."""
        return {
            "total_duration": nanoseconds(time.monotonic() - self._received_at),
            "load_duration": nanoseconds(self._loaded_at - self._received_at),
        }


class GeneratingApi(OllamaApi):
    def __init__(self) -> None:
        super().__init__()
        self._first_piece_at: float | None = None
        self._timings: Json = {}

    def note_piece(self, chunk: Json) -> None:
        self._first_piece_at = self._first_piece_at or time.monotonic()
        self._timings = chunk.get("timings") or self._timings

    def ending(self, usage: Json, *, was_cut_off: bool) -> Json:
        """llama.cpp times its own work. For another engine, reading the prompt ends with the reply's first piece."""
        now = time.monotonic()
        first_piece_at = self._first_piece_at or now
        prompt_ms = self._timings.get("prompt_ms") or 1000 * (first_piece_at - self._loaded_at)
        writing_ms = self._timings.get("predicted_ms") or 1000 * (now - first_piece_at)
        return {
            "done": True,
            "done_reason": "length" if was_cut_off else "stop",
            **self.durations(),
            "prompt_eval_count": usage.get("prompt_tokens", 0),
            "prompt_eval_duration": nanoseconds(prompt_ms / 1000),
            "eval_count": usage.get("completion_tokens", 0),
            "eval_duration": nanoseconds(writing_ms / 1000),
        }


def keep_alive_s(given: object) -> float | None:
    """Seconds, or a duration as Go writes it, such as `1h30m`. A negative one means forever."""
    if given is None:
        return None
    if isinstance(given, int | float) and not isinstance(given, bool):
        seconds = given
    elif isinstance(given, str) and len(given) <= _MAX_DURATION_CHARS and _DURATION.fullmatch(given):
        length = sum(float(number) * _SECONDS_IN[unit] for number, unit in _DURATION_PART.findall(given))
        seconds = -length if given.startswith("-") else length
    else:
        message = '`keep_alive` must be a number of seconds, or a duration with units such as "10m" or "1h30m".'
        raise Refusal(400, "bad_request", message, "keep_alive")
    return math.inf if seconds < 0 or seconds >= FOREVER_S else seconds


def unknown_keys(holder: Json, known: Collection[str]) -> list[str]:
    """Go's clients send every field, empty if it was not set."""
    return [key for key, value in holder.items() if key not in known and value not in (None, "", [], {})]


def nanoseconds(seconds: float) -> int:
    """At least 1, since clients divide by it."""
    return max(1, round(seconds * 1e9))


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def _read_line(line: bytes) -> Json:
    with suppress(msgspec.DecodeError, UnicodeDecodeError):
        return msgspec.json.decode(line, type=dict)
    return {}
