"""Asks a running server how its model thinks, once, and remembers the answer."""

from typing import Protocol

from club.engines.base import Json
from club.engines.think_detection import HELLO, ModelThinking, detect
from club.engines.think_format import ThinkFormat
from club.errors import ClubError

_RIDDLE = [{"role": "user", "content": "How many primes lie between 100 and 150?"}]
_RIDDLE_TOKENS = 12


class Server(Protocol):
    @property
    def is_gateway(self) -> bool: ...

    def rendered(self, chat: Json) -> str | None: ...

    def token_of(self, text: str) -> int | None: ...

    def raw_reply(self, messages: list[Json], max_tokens: int) -> str: ...


class ThinkProbe:
    def __init__(self, server: Server, given_format: ThinkFormat | None) -> None:
        self.given_format = given_format  # by the user
        self._server = server
        self._found: ModelThinking | None = None
        self._has_answered = False

    def from_template(self) -> ModelThinking | None:
        """Takes no slot. None if the server cannot be asked, now or ever."""
        if not self._has_answered:
            try:
                self._found = self._detected()
            except ClubError:
                return None
            self._has_answered = True
        return self._found

    def settled(self) -> ModelThinking:
        """Where the template leaves it open whether the model thinks, a short reply decides. Raises NoAnswer."""
        found = self.from_template()
        if found and found.thinks is None:
            self._found = found.after_seeing(self._server.raw_reply(_RIDDLE, _RIDDLE_TOKENS))
        return self._found or ModelThinking(self.given_format or ModelThinking.format)

    def _detected(self) -> ModelThinking | None:
        server = self._server
        default = server.rendered({"messages": HELLO})
        if default is None:
            return None
        found = detect(default, server.rendered, lambda tag: server.token_of(tag) is not None, self.given_format)
        return found.behind_gateway() if server.is_gateway else found
