"""What runs, read once. `status`, the switch and the gateway all go by this."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from club.errors import BadInput, ClubError, shorten, suggest
from club.stacks.journal import Intent
from club.stacks.stack import Stack
from club.stacks.stack_state import StackState, stack_state
from club.stacks.state import State
from club.variants.tasks import does_not_chat


@dataclass(frozen=True)
class Snapshot:
    stacks: Mapping[str, Stack] = field(default_factory=dict)  # by key, stopped ones too, in the order of their starts
    state: State = field(default_factory=State)
    unfinished: Intent | None = None  # a switch that is running now, or that was killed

    def existing(self, keys: Iterable[str]) -> list[Stack]:
        return [self.stacks[key] for key in keys if key in self.stacks]

    def state_of(self, key: str, is_healthy: bool | None = None) -> StackState:
        return stack_state(self.stacks.get(key), self.state.current.get(key), is_healthy, time.time())

    def checked_state_of(self, key: str) -> StackState:
        """Asks the engine, where the state depends on its answer."""
        state = self.state_of(key)
        return self.state_of(key, self.stacks[key].client().is_healthy()) if state.name == "running" else state

    def holding_port(self, keys: Iterable[str]) -> list[Stack]:
        """Those that must be stopped before another can take their place."""
        return [stack for stack in self.existing(keys) if self.state_of(stack.key).holds_port]

    def holding_vram(self, keys: Iterable[str]) -> list[Stack]:
        return [stack for stack in self.existing(keys) if self.state_of(stack.key).holds_vram]

    @property
    def running(self) -> list[Stack]:
        """club's own stacks that hold their port, the latest last."""
        return [stack for stack in self.holding_port(self.stacks) if stack.is_ours]

    @property
    def usable(self) -> list[Stack]:
        """The running stacks that may get requests: all but those left in place after a failure."""
        return [stack for stack in self.running if self.state_of(stack.key).name != "failed"]

    def select(self, name: str | None) -> list[str]:
        """The keys of the current stacks, or of those with this variant name or port."""
        current = self.state.current
        if name is None:
            return list(current)
        wanted = name.strip().lower()
        on_port = [stack.key for stack in self.stacks.values() if str(stack.port) == wanted]
        keys = [key for key, entry in current.items() if entry.variant == wanted or key in on_port]
        if not keys:
            variants = {entry.variant for entry in current.values()}
            hint = suggest(wanted, variants) if variants else "Start one with `club switch VARIANT`."
            raise BadInput("unknown_stack", f"There is no stack {shorten(name)}.", hint)
        return keys

    def select_one(self, name: str | None, must_run: bool = True) -> Stack:
        keys = self.select(name)
        candidates = self.holding_port(keys)
        if not candidates and not must_run:
            candidates = self.existing(keys)
        if not candidates:
            raise self._nothing_running(keys)
        return self._only(candidates)

    def select_chat(self, name: str | None) -> Stack:
        """Without a name, stacks that have another task are passed over."""
        keys = self.select(name)
        for_chat = [stack.key for stack in self.existing(keys) if stack.spec.task == "chat"]
        if chatting := self.holding_port(for_chat):
            return self._only(chatting)
        others = self.holding_port(keys)
        if others and not for_chat:
            raise does_not_chat(others[-1].variant, others[-1].spec.task)
        raise self._nothing_running(for_chat or keys)

    def _only(self, candidates: Sequence[Stack]) -> Stack:
        if len(candidates) > 1:
            choices = " or ".join(f"{stack.variant} ({stack.port})" for stack in candidates)
            raise BadInput("which_stack", "More than one stack is running.", f"Name one by variant or port: {choices}.")
        return candidates[0]

    def _nothing_running(self, keys: Iterable[str]) -> ClubError:
        stopped = [stack for stack in self.existing(keys) if self.state_of(stack.key).name == "stopped"]
        if not stopped:
            return ClubError("nothing_running", "No stack is running.", "Start one with `club switch VARIANT`.")
        stack = stopped[-1]
        why = " for being idle" if self.state_of(stack.key).is_idle else ""
        hint = f"`{self.command('start', stack)}` brings it back."
        return ClubError("nothing_running", f"{stack.variant} is stopped{why}.", hint)

    def command(self, verb: str, stack: Stack) -> str:
        """For a hint: a command that touches this stack, and no other."""
        return f"club {verb} {stack.port}" if self.state.others([stack.key]) else f"club {verb}"
