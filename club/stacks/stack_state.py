"""The state of a stack. `status`, the switch and the gateway all read it from here."""

from dataclasses import dataclass
from typing import Literal

from club.rig.containers import Container
from club.stacks.stack import Stack
from club.stacks.state import StackRecord, StoppedBy

# `running` is only for callers that have not asked the engine. It stands for serving, starting or unhealthy.
StateName = Literal[
    "serving", "starting", "unhealthy", "running", "restarting", "paused", "sleeping", "stopped", "failed", "missing"
]
_ASKED_TO_EXIT = (0, 137, 143)  # the exit codes that `docker stop` and `docker kill` leave


@dataclass(frozen=True)
class StackState:
    name: StateName
    holds_port: bool = False  # or is about to take it again, as between two crashes
    holds_vram: bool = False  # the little that a sleeper keeps does not count, since any switch may take it
    stopped_by: StoppedBy | None = None  # None if it was not club that stopped it
    has_crashed: bool = False  # it exited by itself, and Docker does not restart it

    @property
    def can_answer(self) -> bool:
        return self.name == "serving"

    @property
    def is_stopped_by_hand(self) -> bool:
        """With `club stop`, or with Docker."""
        return self.name == "stopped" and not (self.is_idle or self.has_crashed)

    @property
    def is_idle(self) -> bool:
        """Stopped or asleep until the next request."""
        return self.name in ("stopped", "sleeping") and self.stopped_by == "idle"


def stack_state(stack: Stack | None, record: StackRecord | None, is_healthy: bool | None, now: float) -> StackState:
    """`record` is None for a stack that is not current, and `is_healthy` if its engine was not asked."""
    if stack is None:
        return StackState("missing")
    container = stack.container
    if container.is_asleep:
        return StackState("sleeping", stopped_by=(record.stopped_by or "idle") if record else None)
    has_failed = record is not None and record.failed
    if container.is_up:
        name = "failed" if has_failed else _name_while_up(container, is_healthy, stack.spec.boot_timeout, now)
        return StackState(name, holds_port=True, holds_vram=bool(container.cards))
    stopped_by = record.stopped_by if record else None
    exited_by_itself = container.out_of_memory or container.exit_code not in _ASKED_TO_EXIT
    return StackState(
        "failed" if has_failed else "stopped",
        stopped_by=stopped_by,
        has_crashed=exited_by_itself and not (stopped_by or has_failed),
    )


def _name_while_up(container: Container, is_healthy: bool | None, boot_timeout: int, now: float) -> StateName:
    if container.status == "paused":
        return "paused"
    if container.status == "restarting":
        return "restarting"
    if is_healthy is None:
        return "running"
    if is_healthy:
        return "serving"
    if container.restarts and now - container.finished_at < boot_timeout:
        return "restarting"
    return "starting" if now - container.started_at < boot_timeout else "unhealthy"
