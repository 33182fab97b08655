"""OpenAI's chat completions, which the engines speak themselves."""

from collections.abc import Sequence

import msgspec

from club.engines.base import Json
from club.engines.replies import reasoning_in
from club.gateway.apis.base import Api
from club.gateway.apis.chat import THINKING_NAMES
from club.gateway.chat.fields import objects, optional
from club.gateway.refusal import EngineRefusal, Refusal


class ChatApi(Api):
    def __init__(self, thinking_names: Sequence[str] = THINKING_NAMES) -> None:
        super().__init__()
        self._thinking_names = thinking_names
        self._wants_usage = False

    def read(self, body: Json) -> Json:
        if not objects(body, "messages"):
            raise Refusal(400, "bad_request", "`messages` must be a list of one or more objects.", "messages")
        self._wants_usage = bool((optional(body, "stream_options", dict) or {}).get("include_usage"))
        if isinstance(body.get("reasoning"), dict) and body["reasoning"].get("exclude") is True:
            self._thinking_names = ()
        return body

    def whole(self, reply: Json) -> Json:
        for choice in reply.get("choices") or ():
            message = choice.get("delta") or choice.get("message") or {}
            if thinking := reasoning_in(message):
                for name in THINKING_NAMES:
                    message.pop(name, None)
                message |= dict.fromkeys(self._thinking_names, thinking)
        return reply

    def events(self, chunk: Json) -> bytes:
        if chunk.get("choices") == [] and not self._wants_usage:
            return b""
        return _event(self.whole(chunk))

    def last_events(self) -> bytes:
        return b"data: [DONE]\n\n"

    def error(self, refusal: Refusal) -> Json:
        return refusal.original if isinstance(refusal, EngineRefusal) else refusal.body

    def error_events(self, refusal: Refusal) -> bytes:
        return _event(self.error(refusal))


def _event(data: Json) -> bytes:
    return b"data: %s\n\n" % msgspec.json.encode(data)
