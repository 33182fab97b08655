"""What every step of a switch works with."""

import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from club.base.interrupts import Interrupts
from club.base.paths import Home
from club.base.progress import Progress
from club.errors import ClubError
from club.rig.compose import PROJECT_LABEL
from club.rig.docker import DockerLost, DockerRuntime
from club.stacks import club3090
from club.stacks.journal import Journal
from club.stacks.stack import Stack, find_stacks, home_containers
from club.stacks.state import State


@dataclass(frozen=True)
class Session:
    home: Home
    runtime: DockerRuntime
    progress: Progress
    assignments: tuple[str, ...] = ()  # the user's --set flags, for a fix to repeat
    interrupts: Interrupts = field(default_factory=Interrupts)

    @property
    def journal(self) -> Journal:
        return Journal(self.home)

    def folder(self, key: str) -> Path:
        return self.home.state / "stacks" / key

    def read_stacks(self) -> tuple[dict[str, Stack], State]:
        stacks = find_stacks(self.runtime, self.home)
        state, intent = State.load(self.home, stacks), self.journal.unfinished()
        named = {*state.kept, *((*intent.restore, *intent.incoming) if intent else ())}
        return stacks | club3090.remembered(self.runtime, named), state

    def set_restart_policy(self, stack: Stack, policy: str) -> None:
        if stack.is_ours:
            self.runtime.set_restart_policy(stack.container, policy)

    def sweep(self, kept: set[str]) -> None:
        """Removes this home's containers and rendered files, but for the stacks in `kept`. What cannot go, stays."""
        kept = set(kept)
        for container in home_containers(self.runtime, self.home):
            if container.labels.get(PROJECT_LABEL) not in kept:
                try:
                    self.runtime.remove(container.id)
                except DockerLost:
                    raise
                except ClubError as error:
                    self.progress.warn(f"{container.name} is left over, and the next switch will try again. {error}")
                    kept.add(container.labels.get(PROJECT_LABEL, ""))
        for folder in (self.home.state / "stacks").glob("*"):
            if folder.name not in kept:
                shutil.rmtree(folder, ignore_errors=True)
        for scratch in self.home.state.glob(".*.tmp"):  # from a write that was killed
            with suppress(OSError):
                scratch.unlink()
