"""/api/embed, and the older /api/embeddings."""

import math
import re
from types import MappingProxyType

from club.engines.base import Json
from club.gateway.apis.base import Action
from club.gateway.apis.converted import ConvertedApi, Server
from club.gateway.apis.ollama.base import OllamaApi
from club.gateway.apis.ollama.options import read_options
from club.gateway.chat.call_or_answer import Chunks
from club.gateway.chat.fields import optional, required
from club.gateway.refusal import EngineRefusal, Refusal

_PATH = "/v1/embeddings"
# llama-server's words for an input that is too long, each with its limit in tokens.
_LIMIT = re.compile(r"current batch size: (\d+)|max context size \((\d+)|available context size \((\d+)")
_TRUNCATING = {"vllm": {"truncate_prompt_tokens": -1}}


class _VectorApi(OllamaApi, ConvertedApi):
    tasks = ("embed",)
    can_stream = False

    def check(self) -> None:
        required(self.request, "model", str)
        self.ignored += [f"options.{name}" for name in read_options(self.request)]


class EmbedApi(_VectorApi):
    routes = MappingProxyType({"/api/embed": Action.GENERATE})

    @property
    def _texts(self) -> list[str]:
        given = self.request.get("input") or []
        texts = [given] if isinstance(given, str) else given
        if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
            raise Refusal(400, "bad_request", "`input` must be a string or a list of strings.", "input")
        return texts

    def check(self) -> None:
        super().check()
        self.ignore_all_but("input", "truncate", "dimensions", "options")
        optional(self.request, "truncate", bool)
        if self._texts and (optional(self.request, "dimensions", int) or 0) < 0:
            raise Refusal(400, "bad_request", "`dimensions` cannot be negative.", "dimensions")

    async def replies(self, server: Server) -> Chunks:
        self.note_loaded()
        reply = {"model": self.request["model"], "embeddings": []}
        if self._texts:
            embedded = await self._embed(server, self._texts)
            reply["embeddings"] = [self._resized(each["embedding"]) for each in embedded["data"]]
            reply |= self.durations() | {"prompt_eval_count": embedded["usage"]["prompt_tokens"]}
        yield reply

    async def _embed(self, server: Server, texts: list[str]) -> Json:
        truncates = self.request.get("truncate") is not False
        fields = _TRUNCATING.get(server.engine.name, {}) if truncates else {}
        inputs: list[str | list[int]] = list(texts)
        limit = math.inf
        while True:  # llama-server names its batch first, and then its context if that is smaller
            try:
                return await server.call(_PATH, {"input": inputs, **fields})
            except EngineRefusal as refusal:
                named = _limit_in(str(refusal))
                if named is None or named >= limit:
                    raise
                if not truncates:
                    message = f"An input is over this model's limit of {named} tokens, and `truncate` is off."
                    raise Refusal(400, "context_length_exceeded", message, "input") from None
                limit = named
                inputs = [await _truncated(server, text, named) for text in texts]

    def _resized(self, vector: list[float]) -> list[float]:
        """The engines have given it a length of 1."""
        dimensions = self.request.get("dimensions") or len(vector)
        if dimensions > len(vector):
            self.ignored.append("dimensions")
        if dimensions >= len(vector):
            return vector
        length = math.hypot(*vector[:dimensions]) or 1
        return [value / length for value in vector[:dimensions]]


class EmbeddingsApi(_VectorApi):
    routes = MappingProxyType({"/api/embeddings": Action.GENERATE})

    def check(self) -> None:
        super().check()
        self.ignore_all_but("prompt", "options")
        optional(self.request, "prompt", str)

    async def replies(self, server: Server) -> Chunks:
        if not self.request.get("prompt"):
            yield {"embedding": []}
            return
        embedded = await server.call(_PATH, {"input": self.request["prompt"]})
        yield {"embedding": embedded["data"][0]["embedding"]}


def _limit_in(error_message: str) -> int | None:
    found = _LIMIT.search(error_message)
    if found is None:
        return None
    return int(found[1] or found[2] or int(found[3]) - 1)  # a model that can also generate keeps one token free


async def _truncated(server: Server, text: str, limit: int) -> str | list[int]:
    """llama-server's tokens for the start of the text. A closing token stays, since the model may pool on it."""

    async def tokens_of(content: str) -> list[int]:
        return list((await server.call("/tokenize", {"content": content, "add_special": True}))["tokens"])

    if len(text.encode()) + 2 <= limit or len(tokens := await tokens_of(text)) <= limit:
        return text
    closing = tokens[-1:] if tokens[-1:] == (await tokens_of(""))[-1:] else []
    return tokens[: limit - len(closing)] + closing
