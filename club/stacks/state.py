"""Which stacks are current, and what each replaced. The containers are the truth; this only orders them."""

from collections.abc import Iterable, Mapping

import msgspec

from club.base import stored
from club.base.paths import Home
from club.stacks.stack import Stack


class Entry(msgspec.Struct, frozen=True):
    variant: str
    replaced: tuple[str, ...] = ()  # the stopped stacks that a rollback returns to
    failed: bool = False  # left in place by --no-rollback
    proved: bool = True  # False after --no-wait, and once it has failed to start again
    gates: dict[str, str] | None = None  # each gate's latest status; None if they were not recorded

    def missing_gates(self, wanted: Iterable[str]) -> list[str]:
        if self.gates is None:
            return [] if self.proved else list(wanted)
        return [name for name in wanted if self.gates.get(name) not in ("pass", "skip")]


class State(msgspec.Struct):
    format: int = stored.FORMAT
    current: dict[str, Entry] = {}  # by stack key, the latest last

    @classmethod
    def load(cls, home: Home, stacks: Mapping[str, Stack]) -> "State":
        path = home.state / "state.json"
        state = stored.decode(stored.read(path), cls, path) or cls._guessed(stacks)
        for key, stack in stacks.items():  # started by hand
            if stack.container.is_up and key not in state.current:
                state.current[key] = Entry(stack.variant)
        return state

    @classmethod
    def _guessed(cls, stacks: Mapping[str, Stack]) -> "State":
        """Without a readable file, the last stack to start is current and the last to stop is what it replaced."""
        booted = [stack for stack in stacks.values() if stack.container.started_at]
        if not booted:
            return cls()
        latest = max(booted, key=lambda stack: (stack.container.is_up, stack.container.started_at))
        stopped = [stack.key for stack in booted if not stack.container.is_up and stack is not latest]
        return cls(current={latest.key: Entry(latest.variant, tuple(stopped[-1:]))})

    def save(self, home: Home) -> None:
        stored.save(home.state / "state.json", self)

    @property
    def kept(self) -> set[str]:
        return {*self.current, *(key for entry in self.current.values() for key in entry.replaced)}

    def last_good(self, leaving: Iterable[str], stacks: Mapping[str, Stack]) -> tuple[str, ...]:
        """What to return to from whatever replaces `leaving`: a stack that failed or is gone passes on its own."""
        keys: list[str] = []
        for key in leaving:
            entry = self.current.get(key)
            keys += entry.replaced if entry and _is_passed_over(entry, stacks.get(key)) else (key,)
        return tuple(key for key in dict.fromkeys(keys) if key in stacks)

    def replace(self, leaving: Iterable[str], incoming: Mapping[str, Entry]) -> None:
        gone = {*leaving, *incoming}
        self.current = {key: entry for key, entry in self.current.items() if key not in gone} | dict(incoming)


def _is_passed_over(entry: Entry, stack: Stack | None) -> bool:
    if entry.failed or stack is None:
        return True
    has_fallen = stack.container.status != "running" or stack.container.restarts > 0
    return has_fallen and not entry.proved and bool(entry.replaced)
