"""A request with nothing to answer loads its model, or with a `keep_alive` of 0 unloads it."""

from club.engines.base import Json
from club.gateway.apis.base import Api
from club.gateway.apis.catalog import Catalog, CatalogApi
from club.gateway.apis.converted import ConvertedApi, Server
from club.gateway.apis.ollama.base import OllamaApi, keep_alive_s
from club.gateway.apis.ollama.options import read_options
from club.gateway.chat.call_or_answer import Chunks
from club.gateway.chat.fields import required


def loading_api(body: Json, empty_text: Json) -> Api:
    """`empty_text` has the fields in which the route's replies have their text."""
    required(body, "model", str)
    return _UnloadApi(empty_text) if keep_alive_s(body.get("keep_alive")) == 0 else _LoadApi(empty_text)


class _EmptyApi(OllamaApi):
    can_stream = False

    def __init__(self, empty_text: Json) -> None:
        super().__init__()
        self._empty_text = empty_text

    def text_fields(self, text: str) -> Json:
        return self._empty_text


class _LoadApi(_EmptyApi, ConvertedApi):
    tasks = ()
    passes_over_presets = True

    def check(self) -> None:
        self.ignored += [f"options.{name}" for name in read_options(self.request)]

    async def replies(self, server: Server) -> Chunks:
        yield self.reply() | {"done": True, "done_reason": "load"}


class _UnloadApi(_EmptyApi, CatalogApi):
    async def answer(self, catalog: Catalog) -> Json:
        await catalog.unload(self.request["model"])
        return self.reply() | {"done": True, "done_reason": "unload"}
