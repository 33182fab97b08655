"""What every command works with: a home, a container runtime, the machine, and someone to report to."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from club.base.interrupts import Interrupts
from club.base.paths import Home
from club.base.progress import Progress
from club.base.secrets import find_secrets
from club.rig.compose import Compose
from club.rig.host import Host
from club.rig.runtime import Runtime
from club.stacks import club3090
from club.stacks.journal import Journal
from club.stacks.lock import locked
from club.stacks.snapshot import Snapshot
from club.stacks.stack import Stack, find_stacks
from club.stacks.state import State


@dataclass(frozen=True)
class Session:
    home: Home
    runtime: Runtime
    host: Host
    progress: Progress = field(default_factory=Progress)
    interrupts: Interrupts = field(default_factory=Interrupts)
    assignments: tuple[str, ...] = ()  # the user's --set flags, which a suggested command repeats
    compose_bin: str | None = None

    @property
    def journal(self) -> Journal:
        return Journal(self.home)

    @cached_property
    def compose(self) -> Compose:
        """Looked up once, because Compose 1.29 takes most of a second to start."""
        return self.runtime.find_compose(self.compose_bin)

    def folder(self, key: str) -> Path:
        return self.home.state / "stacks" / key

    @contextmanager
    def lock(self, purpose: str, queue: bool) -> Iterator[int]:
        """For a command that changes the rig. Yields the lock's file descriptor."""
        with self.interrupts.handled(), locked(self.home, purpose, self.progress, queue) as descriptor:
            yield descriptor

    def read_stacks(self) -> Snapshot:
        stacks = find_stacks(self.runtime, self.home)
        state = State.load(self.home, stacks)
        intent = self.journal.unfinished()
        named = {*state.kept, *intent.restore, *intent.incoming} if intent else state.kept
        stacks = stacks | club3090.remembered(self.runtime, named)
        for stack in stacks.values():
            self.progress.secrets.add(
                find_secrets([(*stack.container.entrypoint, *stack.container.command), stack.container.variables])
            )
        return Snapshot(stacks, state, intent)

    def set_restart_policy(self, stack: Stack, policy: str) -> None:
        if stack.is_ours:
            self.runtime.set_restart_policy(stack.container, policy)
