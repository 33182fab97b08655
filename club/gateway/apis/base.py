"""What the gateway needs from an API."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum, auto
from typing import ClassVar

import msgspec

from club.engines.base import Engine, Json
from club.engines.replies import stream_with_usage
from club.gateway.apis import sse
from club.gateway.chat.call_or_answer import Chunks
from club.gateway.config import GatewayConfig
from club.gateway.refusal import EngineRefusal, PromptTooLong, Refusal

_KEEP_ALIVE = sse.comment("keep-alive")


class Action(Enum):
    GENERATE = auto()
    COUNT_TOKENS = auto()
    DESCRIBE = auto()


class Api:
    """One instance serves one request. The defaults are OpenAI's errors, and server-sent events."""

    routes: ClassVar[Mapping[str, Action]]  # by path, with the method in front unless that is POST
    refused_routes: ClassVar[Mapping[str, str]] = {}  # likewise, each with what to do instead
    tasks: ClassVar[tuple[str, ...]] = ("chat",)  # of the stacks that may answer, the best first; empty for any
    can_stream: ClassVar[bool] = True
    stream_content_type: ClassVar[str] = sse.CONTENT_TYPE
    idle_field: ClassVar[str] = ""  # the field of the request that `idle_s` reads

    def __init__(self) -> None:
        self.request: Json = {}  # its body, once that has been read
        self.ignored: list[str] = []  # parts of the request that have no effect

    @classmethod
    def for_gateway(cls, _config: GatewayConfig) -> "Api":
        return cls()

    @classmethod
    def is_meant(cls, _headers: Mapping[str, str]) -> bool:
        """If not, the request goes to the engine like one for any other route."""
        return True

    def for_body(self, _body: Json) -> "Api":
        """Who serves this request, on a route that has several jobs. Raises Refusal."""
        return self

    @property
    def is_streamed(self) -> bool:
        return self.can_stream and bool(self.request.get("stream"))

    @property
    def idle_s(self) -> float | None:
        """For how long the request wants its stack to stay loaded while unused. Raises Refusal."""
        return None

    def keep_alive(self) -> bytes:
        """What a silent stream carries, so that neither the client nor a proxy gives up on it."""
        return _KEEP_ALIVE

    def late_header(self, name: str, value: str) -> bytes:
        """For a header that is known only after the stream has been opened."""
        return sse.comment(f"{name}: {value}")

    def error(self, refusal: Refusal) -> Json:
        return refusal.original if isinstance(refusal, EngineRefusal) else refusal.body

    def error_events(self, refusal: Refusal) -> bytes:
        """For a stream that has been opened."""
        return sse.event(self.error(refusal))

    def streams_error(self, _refusal: Refusal) -> bool:
        """Whether clients understand this error only as an event, and not as an HTTP status."""
        return False

    def split_events(self, received: bytes) -> list[bytes]:
        """The whole events, and last what there is of the next."""
        return sse.split(received)

    def relayed(self, event: bytes) -> bytes:
        """Another server's event as part of this stream. That server's keep-alives are left out."""
        return b"" if event == self.keep_alive() or event.strip() == b":" else event

    def may_end_with(self, _event: bytes) -> bool:
        """Whether another server's stream is whole if this is its last event."""
        return True


class _Counted(msgspec.Struct):
    """Decoding only this passes over the rest of a reply, such as its vectors, at little cost."""

    usage: Json | None = None


class NativeApi(Api):
    """An API that the engines answer themselves, with no presets."""

    def __init__(self) -> None:
        super().__init__()
        self.usage: Json = {}  # of what has been relayed

    def check_engine(self, _engine: Engine) -> None:
        """Raises Refusal if the engine lacks this API."""

    def added_fields(self) -> Json:
        """What the engine is sent besides the request's own fields."""
        return {}

    def read_reply(self, whole_reply: bytes) -> None:
        """Of a request that has succeeded. Raises Refusal if the reply is not what was asked for."""
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            self.usage = msgspec.json.decode(whole_reply, type=_Counted).usage or {}


class TranslatedApi(Api, ABC):
    """An API whose requests become chat completions requests."""

    continues_last_reply: ClassVar[bool] = False  # a last assistant message is the start of the answer
    has_exact_answers: ClassVar[bool] = False  # it names the stop sequence, and never repeats that start
    counts_thinking: ClassVar[bool] = False  # its usage has the number of think tokens

    @abstractmethod
    def read(self, body: Json) -> Json:
        """Returns a chat completions request. Raises Refusal."""

    def engine_fields(self, _engine: Engine) -> Json:
        """Further fields of that request, which depend on the engine that is about to answer."""
        return {}

    def shortened(self, _messages: list[Json], _too_long: PromptTooLong) -> list[Json] | None:
        """The messages for another try. None if the client is to get the error."""
        return None

    def received(self, chunks: Chunks) -> Chunks:
        """The engine's reply, on its way to `whole` or `events`."""
        return chunks

    @abstractmethod
    def whole(self, reply: Json) -> Json: ...

    @abstractmethod
    def events(self, chunk: Json) -> bytes: ...

    @abstractmethod
    def last_events(self) -> bytes: ...

    def token_count(self, tokens: int) -> Json:
        return {"input_tokens": tokens}


def with_and_without_v1(routes: Mapping[str, Action]) -> Mapping[str, Action]:
    """Clients differ on whether the address that they are given ends in /v1."""
    return {prefix + path: action for prefix in ("/v1", "") for path, action in routes.items()}


def streaming_fields(body: Json) -> Json:
    return stream_with_usage() if body.get("stream") else {}
