"""For a route about the models themselves, which the gateway answers without waking or asking an engine."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from club.engines.base import Json
from club.gateway.apis.base import Api


@dataclass(frozen=True)
class Model:
    name: str
    task: str = "chat"
    context: int | None = None
    thinks: bool = False
    has_vision: bool = False
    has_passed_tools_gate: bool = False
    weights: Path | None = None  # None for a peer's model


@dataclass(frozen=True)
class LoadedModel:
    model: Model
    vram_bytes: int | None  # of its weights; None if all of them are on the cards
    unload_at: float | None  # by the wall clock; None is never


class Catalog(Protocol):
    async def models(self) -> list[Model]:
        """Also each with its presets."""

    async def loaded(self) -> list[LoadedModel]: ...

    async def find(self, name: str) -> Model:
        """Raises Refusal for a name that nobody owns."""

    async def unload(self, name: str) -> None:
        """Once it is unused, and until the next request. Raises Refusal if that is not allowed."""


class CatalogApi(Api, ABC):
    can_stream = False

    @abstractmethod
    async def answer(self, catalog: Catalog) -> Json | str: ...
