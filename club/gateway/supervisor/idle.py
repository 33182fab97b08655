"""Asks the engines whether they are in use, so that clients that bypass the gateway count too."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from contextlib import suppress

from club.gateway.background import in_background
from club.gateway.supervisor.policy import Policy
from club.gateway.upstreams.stacks import UpstreamSnapshot
from club.gateway.upstreams.upstream import Upstream

_SHORTEST_POLL_S = 0.25
_LONGEST_POLL_S = 10
_READINGS_PER_LIMIT = 4


class IdleWatch:
    """It runs apart from the supervisor's turns, since a busy engine can take seconds to answer."""

    def __init__(
        self,
        policy: Policy,
        read_stacks: Callable[[], Awaitable[UpstreamSnapshot]],
        is_changing: Callable[[], bool],
        on_idle: Callable[[], None],
        *,
        may_evict: bool,
    ) -> None:
        self._policy = policy
        self._read_stacks = read_stacks
        self._is_changing = is_changing
        self._on_idle = on_idle
        self._may_evict = may_evict  # then it matters which stack was used last
        self._has_news = asyncio.Event()

    def look_again(self) -> None:
        """When the stacks or their limits may have changed."""
        self._has_news.set()

    async def run(self) -> None:
        """Until it is cancelled."""
        while True:
            self._has_news.clear()
            pause_s: float = _LONGEST_POLL_S
            with suppress(Exception):  # it must outlive a lack of threads or file descriptors
                pause_s = min(pause_s, await self._read())
            await asyncio.sleep(_SHORTEST_POLL_S)
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._has_news.wait(), max(0, pause_s - _SHORTEST_POLL_S))

    async def _read(self) -> float:
        """Returns how soon the next reading is needed."""
        is_changing = self._is_changing()
        upstreams = list((await self._read_stacks()).serving.values())
        limits = {upstream: self._policy.idle_limit_s(upstream.use.idle_s) for upstream in upstreams}
        has_choice = self._may_evict and len(upstreams) > 1
        await asyncio.gather(*(self._ask(up, limits[up]) for up in upstreams if has_choice or limits[up] < math.inf))
        return 0 if is_changing else min(limits.values(), default=math.inf) / _READINGS_PER_LIMIT

    async def _ask(self, upstream: Upstream, limit_s: float) -> None:
        use = upstream.use
        use.note(await in_background(upstream.client.status))
        if use.unused_s is not None and use.unused_s >= limit_s:
            self._on_idle()
