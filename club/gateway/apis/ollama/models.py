"""The routes about the models and the server."""

import time
from collections.abc import Mapping
from types import MappingProxyType

from club.engines.base import Json
from club.gateway.apis.base import Action
from club.gateway.apis.catalog import Catalog, CatalogApi, LoadedModel, Model
from club.gateway.apis.ollama import VERSION
from club.gateway.apis.ollama.base import FOREVER_S, OllamaApi, timestamp
from club.gateway.apis.ollama.details import Details
from club.gateway.background import in_background
from club.gateway.chat.fields import optional, required


def _readable(path: str) -> Mapping[str, Action]:
    return {f"{method} {path}": Action.DESCRIBE for method in ("GET", "HEAD")}


class TagsApi(OllamaApi, CatalogApi):
    routes = _readable("/api/tags")

    async def answer(self, catalog: Catalog) -> Json:
        models = await catalog.models()
        return {"models": await in_background(lambda: list(map(_listed, models)))}


class RunningApi(OllamaApi, CatalogApi):
    routes = _readable("/api/ps")

    async def answer(self, catalog: Catalog) -> Json:
        loaded = await catalog.loaded()
        return {"models": await in_background(lambda: list(map(_running, loaded)))}


class ShowApi(OllamaApi, CatalogApi):
    routes = MappingProxyType({"/api/show": Action.DESCRIBE})

    async def answer(self, catalog: Catalog) -> Json:
        model = await catalog.find(optional(self.request, "name", str) or required(self.request, "model", str))
        return await in_background(lambda: Details(model).shown())


class VersionApi(OllamaApi, CatalogApi):
    routes = _readable("/api/version")

    async def answer(self, catalog: Catalog) -> Json:
        return {"version": VERSION}


class HeartbeatApi(OllamaApi, CatalogApi):
    routes = _readable("/")

    @classmethod
    def is_meant(cls, headers: Mapping[str, str]) -> bool:
        """A browser gets the engine's own page."""
        return "text/html" not in headers.get("Accept", "")

    async def answer(self, catalog: Catalog) -> str:
        return "Ollama is running"  # some clients look for exactly these words


def _listed(model: Model) -> Json:
    details = Details(model)
    return details.listed() | {"modified_at": details.modified_at, "capabilities": details.capabilities}


def _running(loaded: LoadedModel) -> Json:
    details = Details(loaded.model)
    return details.listed() | {
        "expires_at": timestamp(time.time() + FOREVER_S if loaded.unload_at is None else loaded.unload_at),
        "size_vram": details.size if loaded.vram_bytes is None else min(loaded.vram_bytes, details.size),
        "context_length": loaded.model.context or 0,
    }
