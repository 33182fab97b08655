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

    def with_process(self, keys: Iterable[str]) -> list[Stack]:
        """Those that hold their port, and those that sleep."""
        return [stack for stack in self.existing(keys) if stack.container.is_up]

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

    @property
    def sleeping(self) -> list[Stack]:
        """The idle ones, which are still current, and those that were replaced. The longest asleep comes first."""
        sleepers = (stack for stack in self.stacks.values() if stack.container.is_asleep)
        return sorted(sleepers, key=lambda stack: stack.sleep_record.slept_at)

    def select_with_sleepers(self, name: str | None) -> list[str]:
        """As `select`, followed by the replaced sleepers that have this name, or made way for one of those stacks."""
        current = self.state.current
        replaced = [stack for stack in self.sleeping if stack.key not in current]
        named = [stack.key for stack in replaced if name is None or _is_named(stack, name)]
        keys = self._current_named(name) if named else self.select(name)
        ports = {stack.port for stack in self.existing(keys)}
        earlier = {earlier for key in keys for earlier in current[key].replaced}
        return keys + [stack.key for stack in replaced if stack.key in (*named, *earlier) or stack.port in ports]

    def select(self, name: str | None) -> list[str]:
        """The keys of the current stacks, or of those with this variant name or port."""
        keys = self._current_named(name)
        if keys or name is None:
            return keys
        if sleeper := next((stack for stack in self.sleeping if _is_named(stack, name)), None):
            hint = f"`club switch {sleeper.variant}` wakes it, if its settings are the same."
            raise BadInput("unknown_stack", f"{sleeper.variant} was replaced, and is asleep.", hint)
        variants = {entry.variant for entry in self.state.current.values()}
        hint = suggest(name.strip().lower(), variants) if variants else "Start one with `club switch VARIANT`."
        raise BadInput("unknown_stack", f"There is no stack {shorten(name)}.", hint)

    def _current_named(self, name: str | None) -> list[str]:
        current = self.state.current
        if name is None:
            return list(current)
        named = [stack.key for stack in self.stacks.values() if _is_named(stack, name)]
        return [key for key, entry in current.items() if entry.variant == name.strip().lower() or key in named]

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
        stopped = [stack for stack in self.existing(keys) if self.state_of(stack.key).name in ("stopped", "sleeping")]
        if not stopped:
            return ClubError("nothing_running", "No stack is running.", "Start one with `club switch VARIANT`.")
        stack = stopped[-1]
        why = " for being idle" if self.state_of(stack.key).is_idle else ""
        hint = f"`{self.command('start', stack)}` brings it back."
        state = "asleep" if stack.container.is_asleep else "stopped"
        return ClubError("nothing_running", f"{stack.variant} is {state}{why}.", hint)

    def command(self, verb: str, stack: Stack) -> str:
        """For a hint: a command that touches this stack, and no other."""
        return f"club {verb} {stack.port}" if self.state.others([stack.key]) else f"club {verb}"


def _is_named(stack: Stack, name: str) -> bool:
    return name.strip().lower() in (stack.variant, str(stack.port))
