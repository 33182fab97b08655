"""Reads the rig for the dashboard and the metrics: only when asked, and once for everybody who asks."""

import asyncio
import time
from collections import deque
from dataclasses import dataclass

from club.engines.activity import share
from club.errors import ClubError
from club.gateway.background import in_background
from club.stacks.session import Session
from club.stacks.status import RigStatus, read_cards, read_status

_FRESH_S = 1
_KEPT_SAMPLES = 300


@dataclass(frozen=True)
class Sample:
    at: float
    tokens_per_s: float  # of all stacks together, since the sample before
    used_mib: list[int]  # by card


class Monitor:
    def __init__(self, session: Session) -> None:
        self.samples: deque[Sample] = deque(maxlen=_KEPT_SAMPLES)
        self.problem: str | None = None
        self._session = session
        self._status = RigStatus([], None, None, [])
        self._reading = asyncio.Lock()

    async def status(self) -> RigStatus:
        async with self._reading:
            if not self.samples or abs(time.time() - self.samples[-1].at) > _FRESH_S:
                status = await in_background(self._read)
                self.samples.append(Sample(time.time(), self._speed(status), [card.used_mib for card in status.cards]))
                self._status = status
        return self._status

    def _read(self) -> RigStatus:
        try:
            status = read_status(self._session)
            self.problem = None
        except ClubError as error:
            status = RigStatus([], None, None, [], read_cards(self._session))
            self.problem = f"{error} {error.problem.hint}"
        return status

    def _speed(self, now: RigStatus) -> float:
        before = {(stack.container, stack.started_at): stack for stack in self._status.stacks}
        speeds = []
        for stack in now.stacks:
            earlier = before.get((stack.container, stack.started_at))
            if earlier and earlier.generated_tokens is not None and stack.generated_tokens and stack.decode_s:
                seconds = stack.decode_s - (earlier.decode_s or 0)
                speeds.append(share(stack.generated_tokens - earlier.generated_tokens, seconds) or 0)
        return sum(speeds)
