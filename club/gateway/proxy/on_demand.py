"""Switches that requests ask for, in the order of their asking. Each is a `club switch` process of its own."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from club.gateway.proxy.background import in_background
from club.gateway.proxy.commands import run_club
from club.gateway.proxy.variants import Variants

_COOL_OFF_S = 120  # or a client's retries would take the rig down again and again
_POLL_S = 0.05


@dataclass
class Attempt:
    variant: str
    waiters: int = 0
    ended_at: float | None = None
    failure: str = ""


class OnDemand:
    def __init__(self, variants: Variants, env_file: Path | None, min_stay_s: int, log: Callable[[str], None]) -> None:
        self._variants = variants
        self._env_file = env_file
        self._min_stay_s = min_stay_s
        self._log = log
        self._queue: dict[str, Attempt] = {}
        self._latest: dict[str, Attempt] = {}  # the last attempt to end for each variant, the most recent last
        self._worker: asyncio.Task[None] | None = None

    def prefer(self, variants: list[str]) -> str:
        """Of several that serve one model, the one that is coming, or that was used last."""
        liked = [*self._queue, *(name for name, attempt in reversed(self._latest.items()) if not attempt.failure)]
        return next((name for name in liked if name in variants), variants[0])

    def ask_for(self, variant: str) -> Attempt:
        """All who want this variant share one attempt. It is dropped if it has no `waiters` on its turn."""
        latest = self._latest.get(variant)
        if latest and latest.failure and time.monotonic() - (latest.ended_at or 0) < _COOL_OFF_S:
            return latest
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return self._queue.setdefault(variant, Attempt(variant))

    async def _work(self) -> None:
        while self._queue:
            attempt = next(iter(self._queue.values()))
            if self._must_stay() and attempt.waiters:
                await asyncio.sleep(_POLL_S)
                continue
            if attempt.waiters:
                self._log(f"Switching to {attempt.variant}")
                attempt.failure = await in_background(partial(self._switch, attempt.variant))
                self._latest.pop(attempt.variant, None)
                self._latest[attempt.variant] = attempt
            attempt.ended_at = time.monotonic()
            del self._queue[attempt.variant]

    def _must_stay(self) -> bool:
        """The variant that came last first gets all of its waiting requests, and its minimum stay."""
        last = next(reversed(self._latest.values()), None)
        if last is None or last.failure:
            return False
        return last.waiters > 0 or time.monotonic() - (last.ended_at or 0) < self._min_stay_s

    def _switch(self, variant: str) -> str:
        """Returns what went wrong, or nothing."""
        flags = [word for setting in self._variants.settings_for(variant) for word in ("--set", setting)]
        if self._env_file:
            flags += ["--env-file", str(self._env_file.absolute())]
        return run_club(["switch", "--queue", "--keep", "--json", *flags, "--", variant])
