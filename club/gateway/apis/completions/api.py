"""The engines answer these routes themselves. The gateway only reads the token counts."""

from contextlib import suppress
from types import MappingProxyType

import msgspec

from club.engines.base import Engine, Json
from club.engines.replies import completion_usage, stream_with_usage
from club.gateway.apis import sse
from club.gateway.apis.base import Action, NativeApi
from club.gateway.refusal import Refusal


class CompletionsApi(NativeApi):
    routes = MappingProxyType(dict.fromkeys(("/v1/completions", "/completions", "/completion"), Action.GENERATE))
    tasks = ("chat", "complete")

    def __init__(self) -> None:
        super().__init__()
        self._hides_usage = False

    def added_fields(self) -> Json:
        """vLLM counts a stream's tokens only if it is asked to."""
        options = self.request.get("stream_options") or {}
        self._hides_usage = self.is_streamed and isinstance(options, dict) and not options.get("include_usage")
        return stream_with_usage(options) if self._hides_usage else {}

    def relayed(self, event: bytes) -> bytes:
        chunk = sse.data_of(event)
        self.usage = completion_usage(chunk) or self.usage
        return b"" if self._hides_usage and chunk.get("choices") == [] else super().relayed(event)

    def read_reply(self, whole_reply: bytes) -> None:
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            reply = msgspec.json.decode(whole_reply, type=dict | list[dict])  # type: ignore[type-arg]
            usages = [completion_usage(each) for each in (reply if isinstance(reply, list) else [reply])]
            if all(usages):  # llama.cpp's own routes answer several prompts with a list
                self.usage = {
                    key: sum(usage.get(key) or 0 for usage in usages) for key in ("prompt_tokens", "completion_tokens")
                }


class InfillApi(CompletionsApi):
    """Fill in the middle. Some chat models can do that too."""

    routes = MappingProxyType({"/infill": Action.GENERATE})
    tasks = ("complete", "chat")

    def check_engine(self, engine: Engine) -> None:
        if not engine.infill_path:
            hint = "Let the client use /v1/completions with the model's own tokens, or run the model on llama.cpp."
            raise Refusal(400, "unsupported", f"{engine.title} has no /infill. {hint}")
