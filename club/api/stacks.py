"""`club logs` and `club down`."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from club.api.context import Context
from club.api.history import Entry, recorded
from club.stacks import club3090
from club.stacks.logs import stack_log
from club.switching.down import down as take_down
from club.switching.options import SwitchOptions


@dataclass(frozen=True)
class Log:
    variant: str
    lines: Iterator[str]  # read as they are needed


@dataclass(frozen=True)
class DownResult:
    stopped: list[str]
    originals: list[str]  # club-3090's containers that are still running
    removed: list[str] = field(default_factory=list)  # also those that were not running


def logs(context: Context, name: str | None, tail: int | None, follow: bool) -> Log:
    session = context.session()
    stack = session.read_stacks().select_one(name, must_run=False)
    return Log(stack.variant, stack_log(session, stack, tail, follow))


def down(context: Context, name: str | None, now: bool, queue: bool) -> DownResult:
    with recorded(context, "down", Entry(name or "")) as entry:
        stopped, removed = take_down(context.session(), name, SwitchOptions(now=now, queue=queue))
        entry.variant = " and ".join(removed)
        entry.is_wanted = bool(removed)
    return DownResult(stopped, club3090.names(context.runtime), removed)
