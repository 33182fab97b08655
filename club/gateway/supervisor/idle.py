"""For how long each stack has been unused."""

import time
from collections.abc import Iterable

from club.gateway.background import in_background
from club.gateway.upstreams.upstream import Upstream


class IdleWatch:
    """It asks the engines, so clients that bypass the gateway count too. One that does not tell counts as busy."""

    def __init__(self) -> None:
        self.unused_s: dict[Upstream, float] = {}  # as of the latest reading
        self._work: dict[Upstream, tuple[object, float]] = {}  # the work done, and since when

    async def read(self, upstreams: Iterable[Upstream]) -> None:
        work = {}
        unused_s = {}
        for upstream in upstreams:
            status = await in_background(upstream.client.status)
            now = time.monotonic()
            done, since = self._work.get(upstream, (None, now))
            if status is None or status.in_flight or status.work_done != done:
                since = now
            work[upstream] = status and status.work_done, since
            unused_s[upstream] = now - since
        self._work = work
        self.unused_s = unused_s

    def start_over(self, port: str) -> None:
        """After an attempt to stop that stack, which it may have outlasted."""
        for upstream in [upstream for upstream in self._work if upstream.client.url.endswith(f":{port}")]:
            del self._work[upstream], self.unused_s[upstream]
