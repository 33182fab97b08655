"""Stops a stack that nobody has used for a while, and starts it again for the next request."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial

from club.gateway.proxy.background import in_background
from club.gateway.proxy.commands import run_club
from club.gateway.proxy.on_demand import Attempt
from club.gateway.proxy.stacks import Absent, UpstreamSnapshot
from club.gateway.proxy.upstream import Upstream

_COOL_OFF_S = 3  # after a refusal, before the card is looked at again
_FAILED_BOOT_S = 10  # an attempt that lasted longer has booted the engine, and is not repeated for as long again
_LONGEST_POLL_S = 10


class Waker:
    def __init__(self, log: Callable[[str], None]) -> None:
        self._log = log
        self._attempts: dict[int, tuple[Attempt, asyncio.Task[None]]] = {}  # by port

    def wake(self, stack: Absent) -> Attempt:
        """All who want this stack share one attempt."""
        if stack.port not in self._attempts:
            attempt = Attempt(stack.variant)
            self._attempts[stack.port] = attempt, asyncio.create_task(self._start(stack, attempt))
        return self._attempts[stack.port][0]

    async def _start(self, stack: Absent, attempt: Attempt) -> None:
        self._log(f"Starting {stack.variant} for a request")
        began = time.monotonic()
        attempt.failure = await in_background(
            partial(run_club, ["start", "--idle", "--queue", "--json", str(stack.port)])
        )
        attempt.ended_at = time.monotonic()
        if attempt.failure:
            taken_s = attempt.ended_at - began
            await asyncio.sleep(taken_s if taken_s > _FAILED_BOOT_S else _COOL_OFF_S)
        del self._attempts[stack.port]


async def stop_when_idle(
    current: Callable[[], Awaitable[UpstreamSnapshot]], idle_s: int, log: Callable[[str], None]
) -> None:
    """It asks the engines, so clients that bypass the gateway count too. One that does not tell counts as busy."""
    seen: dict[Upstream, tuple[object, float]] = {}  # the work done, and since when
    while True:
        await asyncio.sleep(min(idle_s / 4, _LONGEST_POLL_S))
        upstreams = list((await current()).serving.values())
        seen = {upstream: seen[upstream] for upstream in upstreams if upstream in seen}
        for upstream in upstreams:
            status = await in_background(upstream.client.status)
            now = time.monotonic()
            work, since = seen.get(upstream, (None, now))
            if status is None or status.in_flight or status.work_done != work:
                seen[upstream] = status and status.work_done, now
            elif now - since >= idle_s:
                del seen[upstream]
                port = upstream.client.url.rpartition(":")[2]
                log(f"Stopping {upstream.spec.variant}, which has been idle for {idle_s} s")
                if failure := await in_background(partial(run_club, ["stop", "--idle", "--json", port])):
                    log(failure)
