"""state.json: which stacks are current, their gate results, and what each replaced."""

from collections.abc import Iterable, Mapping
from typing import Literal

import msgspec

from club.base import stored
from club.base.paths import Home
from club.stacks.journal import Intent
from club.stacks.stack import Stack

StoppedBy = Literal["user", "idle"]
Phase = Literal["tested", "untested", "failed"]


class StackRecord(msgspec.Struct, frozen=True):
    variant: str
    replaced: tuple[str, ...] = ()  # the stopped stacks that a rollback returns to
    failed: bool = False  # left in place by --no-rollback
    proved: bool = True  # False after --no-wait, and once it has failed to start again
    gates: dict[str, str] | None = None  # each gate's latest status; None if they were not recorded
    stopped_by: StoppedBy | None = None  # it counts only while the container is down or asleep

    @property
    def phase(self) -> Phase:
        if self.failed:
            return "failed"
        return "tested" if self.proved else "untested"

    def missing_gates(self, wanted: Iterable[str]) -> list[str]:
        if self.gates is None:
            return [] if self.proved else list(wanted)
        return [name for name in wanted if self.gates.get(name) not in ("pass", "skip")]


class State(msgspec.Struct):
    format: int = stored.FORMAT
    current: dict[str, StackRecord] = {}  # by stack key, the latest last

    @classmethod
    def load(cls, home: Home, stacks: Mapping[str, Stack]) -> "State":
        path = home.state / "state.json"
        state = stored.decode(stored.read(path), cls, path) or cls._from_containers(stacks)
        for key, stack in stacks.items():  # started by hand
            if _is_awake(stack) and key not in state.current:
                state.current[key] = StackRecord(stack.variant)
        return state

    @classmethod
    def _from_containers(cls, stacks: Mapping[str, Stack]) -> "State":
        """Without a readable file, the last stack to start is current and the last to stop is what it replaced."""
        booted = [stack for stack in stacks.values() if stack.container.started_at]
        if not booted:
            return cls()
        latest = max(booted, key=lambda stack: (_is_awake(stack), stack.awake_since))
        stopped = [stack.key for stack in booted if not _is_awake(stack) and stack is not latest]
        return cls(current={latest.key: StackRecord(latest.variant, tuple(stopped[-1:]))})

    def save(self, home: Home) -> None:
        stored.save(home.state / "state.json", self)

    @property
    def kept(self) -> set[str]:
        return {*self.current, *(key for entry in self.current.values() for key in entry.replaced)}

    def last_good(self, leaving: Iterable[str], stacks: Mapping[str, Stack]) -> tuple[str, ...]:
        """What a rollback returns to once `leaving` is replaced. A failed or missing stack yields what it replaced."""
        keys: list[str] = []
        for key in leaving:
            entry = self.current.get(key)
            keys += entry.replaced if entry and _is_unusable(entry, stacks.get(key)) else (key,)
        return tuple(key for key in dict.fromkeys(keys) if key in stacks)

    def others(self, keys: Iterable[str]) -> tuple[str, ...]:
        """The current stacks besides these."""
        excluded = set(keys)
        return tuple(key for key in self.current if key not in excluded)

    def record_undo(self, intent: Intent, restored: Iterable[Stack]) -> None:
        """After a switch was undone, with these stacks serving again."""
        restored = list(restored)
        back = {
            stack.key: self.current.get(stack.key, StackRecord(stack.variant)) for stack in restored if stack.is_ours
        }
        dropped = [key for key in intent.incoming if key not in intent.leaving]
        if restored:
            dropped += [key for key in intent.leaving if self._was_skipped(key, intent)]
        for key in self.current.keys() & intent.incoming:
            self.current[key] = msgspec.structs.replace(self.current[key], proved=False)
        self.replace(dropped, back)

    def _was_skipped(self, key: str, intent: Intent) -> bool:
        """Whether the stack that this one had replaced was restored instead of it."""
        entry = self.current.get(key)
        if entry is None or key in intent.restore:
            return False
        return entry.failed or bool(set(entry.replaced) & set(intent.restore))

    def replace(self, leaving: Iterable[str], incoming: Mapping[str, StackRecord]) -> None:
        """A stack that only starts again keeps its place, so that the latest stays that of the latest switch."""
        gone = set(leaving) - incoming.keys()
        self.current = {key: entry for key, entry in self.current.items() if key not in gone} | dict(incoming)


def _is_awake(stack: Stack) -> bool:
    return stack.container.is_up and not stack.container.is_asleep


def _is_unusable(entry: StackRecord, stack: Stack | None) -> bool:
    if entry.failed or stack is None:
        return True
    has_crashed = stack.container.status != "running" or stack.container.restarts > 0
    return has_crashed and not entry.proved and bool(entry.replaced)
