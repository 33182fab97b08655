"""For a route that an API answers through an engine's other routes, where there is no conversation."""

from abc import ABC, abstractmethod
from typing import ClassVar, Protocol

from club.engines.base import Engine, Json
from club.gateway.apis.base import Api
from club.gateway.chat.call_or_answer import Chunks


class Server(Protocol):
    """The stack or peer that routing has chosen. It adds the model's name to a request, and raises Refusal."""

    @property
    def engine(self) -> Engine: ...

    async def call(self, path: str, body: Json) -> Json: ...

    def generate(self, path: str, body: Json) -> Chunks:
        """For a streamed request that takes a slot."""


class ConvertedApi(Api, ABC):
    passes_over_presets: ClassVar[bool] = False  # a preset in the model's name is no mistake here

    def check(self) -> None:
        """Raises Refusal for what no engine could answer, before any is started for it."""

    @abstractmethod
    def replies(self, server: Server) -> Chunks:
        """The stream's events, or else one whole reply."""

    @abstractmethod
    def event(self, reply: Json) -> bytes: ...
