"""Switches that a request asks for. Each is `club switch` in a process of its own, which outlives the request."""

import asyncio
import json
import subprocess
import time
from dataclasses import dataclass

from club.base.paths import own_command
from club.gateway.proxy.stacks import in_background

_COOL_OFF_S = 120  # or a client's retries would take the rig down again and again


@dataclass(frozen=True)
class Attempt:
    variant: str
    ending: "asyncio.Future[str]"  # what went wrong, or nothing


class OnDemand:
    def __init__(self, flags: tuple[str, ...]) -> None:
        self._flags = flags
        self._current: Attempt | None = None
        self._failed: dict[str, tuple[Attempt, float]] = {}

    def ask_for(self, variant: str) -> Attempt | None:
        """The attempt that all who want this variant share. None while another variant's is under way."""
        if variant in self._failed and time.monotonic() - self._failed[variant][1] < _COOL_OFF_S:
            return self._failed[variant][0]
        if self._current is None:
            self._current = attempt = Attempt(variant, in_background(lambda: self._switch(variant)))
            attempt.ending.add_done_callback(lambda _: self._end(attempt))
        return self._current if self._current.variant == variant else None

    def _end(self, attempt: Attempt) -> None:
        self._current = None
        if attempt.ending.result():
            self._failed[attempt.variant] = attempt, time.monotonic()

    def _switch(self, variant: str) -> str:
        command = [*own_command(), "switch", "--queue", "--json", *self._flags, "--", variant]
        try:
            ran = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, start_new_session=True)
            error = json.loads(ran.stdout).get("error")
        except (OSError, ValueError):
            return "The switch was cut short. See `club status`."
        return f"{error['message']} {error['hint']}" if error else ""
