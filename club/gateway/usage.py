"""Counts each reply's tokens, for the dashboard and the history. It keeps no text."""

import asyncio
import time
from collections import Counter, deque
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial

from club.base.paths import Home
from club.engines.base import Json
from club.engines.replies import reasoning_in
from club.gateway.background import in_background
from club.gateway.chat.call_or_answer import Chunks
from club.stacks.records import Records, TokenTotals

_RECENT = 50
_SAVE_EVERY_S = 2


@dataclass(frozen=True)
class CountedRequest:
    at: float
    model: str
    preset: str
    prompt_tokens: int
    thinking_tokens: int  # where the engine does not tell, its share of the characters
    answer_tokens: int
    seconds: float
    id: str | None = None  # of the reply


class Usage:
    def __init__(self, home: Home) -> None:
        self.recent: deque[CountedRequest] = deque(maxlen=_RECENT)
        self.totals: Counter[tuple[str, str]] = Counter()  # by model, and by `requests` or a kind of token
        self._records = Records(home)
        self._unsaved: dict[tuple[str, str, str], TokenTotals] = {}

    async def counting(self, chunks: Chunks, model: str, preset: str) -> Chunks:
        began = time.time()
        usage: Json = {}
        reply_id = None
        thinking_chars = other_chars = 0
        try:
            async with aclosing(chunks):
                async for chunk in chunks:
                    for choice in chunk.get("choices") or ():
                        message = choice.get("delta") or choice.get("message") or {}
                        thinking_chars += len(reasoning_in(message))
                        calls = (call.get("function") or {} for call in message.get("tool_calls") or ())
                        other_chars += len(message.get("content") or "")
                        other_chars += sum(len(call.get("arguments") or "") for call in calls)
                    usage = chunk.get("usage") or usage
                    reply_id = reply_id or chunk.get("id")
                    yield chunk
        finally:
            self.add(usage, model, preset, began, thinking_chars / (thinking_chars + other_chars or 1), reply_id)

    def add(
        self, usage: Json, model: str, preset: str, began: float, thinking_share: float = 0, reply_id: str | None = None
    ) -> None:
        """Counts one reply, if the engine told its usage."""
        if not usage:
            return
        generated = int(usage.get("completion_tokens") or 0)
        told = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens")
        thinking = int(told or round(generated * thinking_share))
        prompt = int(usage.get("prompt_tokens") or 0)
        seconds = time.time() - began
        self._count(CountedRequest(began, model, preset, prompt, thinking, generated - thinking, seconds, reply_id))

    def _count(self, request: CountedRequest) -> None:
        self.recent.appendleft(request)
        key = time.strftime("%Y-%m-%d"), request.model, request.preset
        totals = self._unsaved.setdefault(key, TokenTotals(*key))
        counts = {"requests": 1} | {name: getattr(request, name) for name in TokenTotals.__struct_fields__[4:]}
        for name, count in counts.items():
            setattr(totals, name, getattr(totals, name) + count)
            self.totals[request.model, name] += count

    async def keep_saving(self) -> None:
        """What the database does not take is dropped, so that memory stays bounded."""
        try:
            while True:
                await asyncio.sleep(_SAVE_EVERY_S)
                unsaved, self._unsaved = self._unsaved, {}
                if unsaved:
                    await in_background(partial(self._records.add_usage, list(unsaved.values())))
        finally:
            if self._unsaved:
                self._records.add_usage(list(self._unsaved.values()))
