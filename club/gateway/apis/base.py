"""What the gateway needs from an API."""

from abc import ABC, abstractmethod
from typing import ClassVar

import msgspec

from club.engines.base import Json
from club.gateway.refusal import Refusal


class Api(ABC):
    """One instance serves one request."""

    continues_last_reply: ClassVar[bool] = False  # a last assistant message is the start of the answer
    counts_thinking: ClassVar[bool] = False  # its usage has the number of think tokens

    def __init__(self) -> None:
        self.ignored: list[str] = []  # parts of the request that have no effect

    @abstractmethod
    def read(self, body: Json) -> Json:
        """Returns a chat completions request. Raises Refusal."""

    @abstractmethod
    def whole(self, reply: Json) -> Json: ...

    @abstractmethod
    def events(self, chunk: Json) -> bytes: ...

    @abstractmethod
    def last_events(self) -> bytes: ...

    @abstractmethod
    def error_events(self, refusal: Refusal) -> bytes:
        """For a stream that has begun."""

    def error(self, refusal: Refusal) -> Json:
        return refusal.body

    def streams_error(self, refusal: Refusal) -> bool:
        """Whether clients understand this error only as an event, and not as an HTTP status."""
        return False


def named_event(data: Json) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (data["type"].encode(), msgspec.json.encode(data))


def streaming_fields(body: Json) -> Json:
    return {"stream": True, "stream_options": {"include_usage": True}} if body.get("stream") else {}


def simplest(parts: list[Json]) -> str | list[Json]:
    """Text alone becomes one string. Clients move between the two forms, and the prompt must not change with that."""
    if all(part["type"] == "text" for part in parts):
        return "\n".join(part["text"] for part in parts)
    return parts
