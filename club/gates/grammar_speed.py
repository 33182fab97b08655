"""Times a short stretch of the full-size grammar against free generation."""

import time
from contextlib import suppress
from dataclasses import dataclass

from club.engines.base import Json
from club.engines.client import ServerError, TooSlow
from club.engines.streams import Piece
from club.gates.context import GateContext, question

_TOKENS = 48
_FEWEST_TOKENS = 8
_LIMIT_S = 8  # from the first token on
# Both must hold, so that noise on a very fast model is no warning.
_SLOW_SHARE = 0.5
_SLOW_ADDED_S = 0.015


@dataclass(frozen=True)
class Speeds:
    """In tokens a second, without the wait for the first one, which includes compiling the grammar."""

    bounded: float
    free: float

    @property
    def is_slow(self) -> bool:
        return self.bounded < self.free * _SLOW_SHARE and self.bounded * (1 / self.free + _SLOW_ADDED_S) < 1

    def __str__(self) -> str:
        return f"{self.bounded:.1f} tokens/s, {self.bounded / self.free:.0%} of the speed without it"


def measure(context: GateContext, grammar: str, thinks: bool) -> Speeds | None:
    """None if the server is busy or fails, or a reply is too short to time. None of that counts against it."""
    status = context.client.status()
    if status and status.in_flight:
        return None
    thinking = context.thinking(thinks)
    with suppress(ServerError):
        free = _tokens_per_second(context, thinking | {"ignore_eos": True})
        if free:
            bounded = _tokens_per_second(context, thinking | context.client.grammar_fields(grammar))
            return None if bounded is None else Speeds(bounded, free)
    return None


class _TimeIsUp(Exception):
    pass


def _tokens_per_second(context: GateContext, fields: Json) -> float | None:
    times: list[float] = []
    texts: list[str] = []

    def note(piece: Piece) -> None:
        times.append(time.monotonic())
        texts.append(piece[1])
        if times[-1] - times[0] > _LIMIT_S:
            raise _TimeIsUp  # hanging up ends the generation

    body = {"messages": question(), "temperature": 0, "max_tokens": _TOKENS, **fields}
    try:
        tokens = context.client.stream(body, context.spec.gate_timeout, note).completion_tokens - 1
    except TooSlow:
        return 0
    except _TimeIsUp:
        return len(context.client.tokens("".join(texts[1:])) or texts[1:]) / (times[-1] - times[0])
    return tokens / (time.monotonic() - times[0]) if times and tokens >= _FEWEST_TOKENS else None
