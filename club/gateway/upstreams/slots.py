"""Hands out llama-server's slots. A request keeps its slot, so nothing comes between a plan and its answer."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

import msgspec

from club.engines.base import Json


class Turn(NamedTuple):
    slot: int
    may_crash_on_cache: bool


@dataclass
class _Slot:
    number: int
    prompt: list[int] = field(default_factory=list)  # a hash for each message of its last request
    had_stop: bool = False


class Slots:
    def __init__(self, count: int) -> None:
        self._free = [_Slot(number) for number in range(count)]  # the least recently used first
        self._count = asyncio.Semaphore(count)

    @asynccontextmanager
    async def take(self, body: Json) -> AsyncIterator[Turn]:
        """Prefers the slot whose cache holds the start of this conversation."""
        prompt = _fingerprint(body)
        async with self._count:
            slot = max(self._free, key=lambda slot: _is_continued(slot.prompt, prompt))
            self._free.remove(slot)
            # A `stop` string can end a reply at its first token. The same prompt again then aborts b9222.
            turn = Turn(slot.number, may_crash_on_cache=slot.had_stop and slot.prompt == prompt)
            slot.prompt = prompt
            slot.had_stop = bool(body.get("stop"))
            try:
                yield turn
            finally:
                self._free.append(slot)


def _fingerprint(body: Json) -> list[int]:
    messages = body.get("messages")
    return [
        hash(msgspec.json.encode(part)) for part in (messages if isinstance(messages, list) else [body.get("prompt")])
    ]


def _is_continued(cached: list[int], prompt: list[int]) -> int:
    """The number of shared messages. Sharing only a system message is no reason to evict another conversation."""
    shared = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(cached, prompt, strict=False)))
    return shared if 2 * shared > len(cached) else 0
