"""Reads the rig for the dashboard and the metrics: only when asked, and once for everybody who asks."""

import asyncio
import time
from collections import deque
from dataclasses import dataclass

from club.errors import ClubError
from club.gateway.background import in_background
from club.stacks.session import Session
from club.stacks.status import RigStatus, read_cards, read_status

_FRESH_S = 1
_KEPT_SAMPLES = 300


@dataclass(frozen=True)
class Sample:
    at: float
    tokens: int  # that all stacks together have generated since the sample before
    used_mib: list[int]  # by card


class Monitor:
    def __init__(self, session: Session) -> None:
        self.samples: deque[Sample] = deque(maxlen=_KEPT_SAMPLES)
        self.problem: str | None = None
        self._session = session
        self._status = RigStatus([], None, None, [])
        self._generated: dict[tuple[str | None, float | None], int] = {}  # by container and start
        self._reading = asyncio.Lock()

    async def status(self) -> RigStatus:
        async with self._reading:
            if not self.samples or abs(time.time() - self.samples[-1].at) > _FRESH_S:
                status = await in_background(self._read)
                self.samples.append(
                    Sample(time.time(), self._new_tokens(status), [card.used_mib for card in status.cards])
                )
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

    def _new_tokens(self, now: RigStatus) -> int:
        """A stack that is busy may not answer with its count, so each one's latest is remembered."""
        before = self._generated
        self._generated = {}
        for stack in now.stacks:
            boot = stack.container, stack.started_at
            count = before.get(boot) if stack.generated_tokens is None else stack.generated_tokens
            if count is not None:
                self._generated[boot] = count
        return sum(max(0, count - before.get(boot, count)) for boot, count in self._generated.items())
