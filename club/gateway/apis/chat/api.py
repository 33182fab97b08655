"""OpenAI's chat completions, which the engines speak themselves."""

from collections.abc import Sequence

from club.engines.base import Json
from club.engines.replies import reasoning_in
from club.gateway.apis import sse
from club.gateway.apis.base import Action, TranslatedApi, with_and_without_v1
from club.gateway.apis.chat import THINKING_NAMES
from club.gateway.chat.fields import objects, optional
from club.gateway.config import GatewayConfig
from club.gateway.refusal import Refusal

_DONE = b"data: [DONE]\n\n"


class ChatApi(TranslatedApi):
    routes = with_and_without_v1({"/chat/completions": Action.GENERATE})

    def __init__(self, thinking_names: Sequence[str] = THINKING_NAMES) -> None:
        super().__init__()
        self._thinking_names = thinking_names
        self._wants_usage = False

    @classmethod
    def for_gateway(cls, config: GatewayConfig) -> "ChatApi":
        return cls(config.thinking_names)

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
        return sse.event(self.whole(chunk))

    def last_events(self) -> bytes:
        return _DONE

    def may_end_with(self, event: bytes) -> bool:
        return event == _DONE or "error" in sse.data_of(event)
