"""When a running stack was last used, and for how long it may stay unused."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

from club.engines.base import EngineStatus
from club.stacks.spec import StackSpec


class Use:
    """It knows of the gateway's own requests at once, and of other clients' from readings of the engine's status."""

    def __init__(self, spec: StackSpec) -> None:
        self.asked_idle_s: float | None = None  # by a request, in place of the variant's `idle`
        self.unused_s: float | None = None  # as of the latest reading; None if it is busy, or does not tell
        self._spec = spec
        self._open_requests = 0
        self._used_at = self._quiet_since = time.monotonic()
        self._had_request = False  # since the latest reading
        self._status: EngineStatus | None = None

    @property
    def must_stay(self) -> bool:
        """Its owner wants it loaded, which no request can overrule."""
        return self._spec.pin or self._spec.idle == 0

    @property
    def idle_s(self) -> float | None:
        """None if it follows the gateway's --idle."""
        if self.asked_idle_s is not None:
            return self.asked_idle_s
        return self._spec.idle or (math.inf if self.must_stay else None)

    @property
    def used_at(self) -> float:
        """One that is in use counts as the most recently used."""
        return math.inf if self._open_requests else self._used_at

    @contextmanager
    def request(self) -> Iterator[None]:
        self._open_requests += 1
        self.start_over()
        try:
            yield
        finally:
            self._open_requests -= 1
            self._had_request = True
            self._used_at = time.monotonic()

    def start_over(self) -> None:
        self.unused_s = None
        self._quiet_since = time.monotonic()

    def note(self, status: EngineStatus | None) -> None:
        now = time.monotonic()
        before = self._status
        has_worked = bool(status and before and status.work_done != before.work_done)
        # Work that the gateway's own requests explain keeps their time, which is exact.
        if (status and status.in_flight) or (has_worked and not self._had_request):
            self._used_at = now
        is_busy = status is None or bool(status.in_flight or self._open_requests)
        if is_busy or has_worked or self._had_request or before is None:
            self._quiet_since = now
        self.unused_s = None if is_busy else now - self._quiet_since
        self._had_request = False
        self._status = status
