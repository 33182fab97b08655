"""/api/generate without a chat template, as editors use it: a `raw` prompt, or a gap in front of a `suffix`."""

from abc import abstractmethod
from contextlib import aclosing

from club.engines.base import Engine, Json
from club.engines.replies import completion_usage, stream_with_usage
from club.gateway.apis.converted import ConvertedApi, Server
from club.gateway.apis.ollama.base import GeneratingApi
from club.gateway.apis.ollama.options import answer_schema, read_options, sampling_fields
from club.gateway.chat.call_or_answer import Chunks
from club.gateway.chat.fields import optional
from club.gateway.refusal import Refusal


class _CompletionApi(GeneratingApi, ConvertedApi):
    @abstractmethod
    def _route(self, engine: Engine) -> tuple[str, Json]:
        """The engine's path, and the fields that hold the prompt."""

    def check(self) -> None:
        optional(self.request, "stream", bool)
        read_options(self.request)
        answer_schema(self.request)
        self.ignore_all_but("prompt", "suffix", "raw", "options", "format")

    async def replies(self, server: Server) -> Chunks:
        self.note_loaded()
        path, prompt = self._route(server.engine)
        pieces = []
        usage: Json = {}
        was_cut_off = False
        async with aclosing(server.generate(path, prompt | await self._sampling(server))) as chunks:
            async for chunk in chunks:
                self.note_piece(chunk)
                usage = completion_usage(chunk) or usage
                choice: Json = next(iter(chunk.get("choices") or ()), {})
                was_cut_off |= choice.get("finish_reason") == "length" or chunk.get("stop_type") == "limit"
                pieces.append(choice.get("text") or chunk.get("content") or "")
                if self.is_streamed and pieces[-1]:
                    yield self.reply(pieces[-1])
        yield self.reply("" if self.is_streamed else "".join(pieces)) | self.ending(usage, was_cut_off=was_cut_off)

    async def _sampling(self, server: Server) -> Json:
        engine = server.engine
        fields = sampling_fields(read_options(self.request), engine, self.ignored)
        if engine.name == "vllm":  # without a limit it stops at 16 tokens, and it may refuse one past the context
            counted = await server.call("/tokenize", {"prompt": self.request["prompt"]})
            room = max(1, counted["max_model_len"] - counted["count"])
            fields["max_tokens"] = min(fields.get("max_tokens", room), room)
        elif "max_tokens" in fields:
            fields["max_tokens"] = max(fields["max_tokens"], engine.least_max_tokens)
        schema = answer_schema(self.request)
        return fields | stream_with_usage() | ({} if schema is None else engine.answer_fields(schema))


class RawApi(_CompletionApi):
    tasks = ("chat", "complete")

    def _route(self, engine: Engine) -> tuple[str, Json]:
        return "/v1/completions", {"prompt": self.request["prompt"]}


class InfillApi(_CompletionApi):
    tasks = ("complete", "chat")

    def _route(self, engine: Engine) -> tuple[str, Json]:
        if engine.infill_path is None:
            message = f"{engine.title} takes no `suffix`. Run this model on llama.cpp, or send a `raw` prompt."
            raise Refusal(400, "unsupported", message, "suffix")
        around_gap = {"input_prefix": self.request.get("prompt") or "", "input_suffix": self.request["suffix"]}
        return engine.infill_path, around_gap
