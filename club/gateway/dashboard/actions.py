"""The dashboard's buttons: one command at a time, with its progress."""

import asyncio
from collections import deque
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from club.gateway.proxy.background import in_background
from club.gateway.proxy.commands import run_club
from club.gateway.refusal import Refusal

_KEPT_LINES = 60


@dataclass
class Action:
    action: str
    target: str
    lines: deque[str] = field(default_factory=lambda: deque(maxlen=_KEPT_LINES))
    is_running: bool = True
    failure: str = ""


class Actions:
    def __init__(self, env_file: Path | None) -> None:
        self.latest: Action | None = None
        self._env_file = env_file
        self._task: asyncio.Task[None] | None = None

    def begin(self, name: str, target: str) -> None:
        if self.latest and self.latest.is_running:
            raise Refusal(409, "busy", f"The {self.latest.action} of {self.latest.target} is still under way.")
        self.latest = Action(name, target)
        self._task = asyncio.create_task(self._run(self.latest))

    async def _run(self, action: Action) -> None:
        flags = ["--env-file", str(self._env_file.absolute())] if self._env_file and action.action == "switch" else []
        arguments = [action.action, "--json", *flags, "--", action.target]
        action.failure = await in_background(partial(run_club, arguments, action.lines.append))
        action.is_running = False
