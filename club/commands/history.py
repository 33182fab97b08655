"""`club history`, and the record that each change of stack leaves in it."""

import getpass
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import date, timedelta
from typing import Any

import msgspec

from club.backend.options import SwitchResult
from club.commands.context import Context
from club.errors import BadInput, ClubError
from club.stacks.records import Records, RigEvent

CAUSE_VARIABLE = "_CLUB_CAUSE"  # in which the gateway tells the commands that it runs why it does
_OUTCOMES = {3: "refused", 4: "rolled_back", 5: "nothing_serves", 130: "interrupted"}
_CAUSE_CHARS = 500


@dataclass(frozen=True)
class History:
    events: list[dict[str, Any]]  # the latest first
    usage: list[dict[str, Any]]  # of requests through the gateway, by day, model and preset


def history(context: Context, limit: int, days: int) -> History:
    records = Records(context.home)
    since = date.today() - timedelta(days - 1)
    return History(msgspec.to_builtins(records.events(limit)), msgspec.to_builtins(records.usage(since.isoformat())))


@dataclass
class PendingEvent:
    """What is known so far about the command under way."""

    variant: str = ""
    outcome: str = "ok"
    cause: str | None = None
    downtime_s: float | None = None
    settings: dict[str, str] = field(default_factory=dict)
    gates: dict[str, str] = field(default_factory=dict)
    is_wanted: bool = True

    def take(self, result: SwitchResult) -> SwitchResult:
        self.variant = result.variant
        self.outcome = "ok" if result.changed else "unchanged"
        self.downtime_s = result.downtime_s
        self.gates = {gate.name: gate.status for gate in result.gates}
        return result


@contextmanager
def recorded(context: Context, action: str, entry: PendingEvent) -> Iterator[PendingEvent]:
    began = time.time()
    try:
        yield entry
    except ClubError as error:
        entry.variant = error.details.get("variant") or entry.variant
        was_tried = bool(entry.variant) or error.exit_code in _OUTCOMES
        entry.is_wanted &= was_tried and not isinstance(error, BadInput)
        entry.outcome = _OUTCOMES.get(error.exit_code, "failed")
        entry.cause = context.secrets.hide(str(error))[:_CAUSE_CHARS]
        entry.downtime_s = error.details.get("downtime_s")
        entry.gates = {gate["name"]: gate["status"] for gate in error.details.get("gates", ())}
        raise
    except BaseException as failure:
        entry.outcome = "interrupted" if isinstance(failure, KeyboardInterrupt) else "failed"
        raise
    finally:
        event = RigEvent(
            at=began,
            action=action,
            variant=entry.variant,
            outcome=entry.outcome,
            cause=entry.cause,
            downtime_s=entry.downtime_s,
            settings=entry.settings,
            gates=entry.gates,
            by=os.environ.get(CAUSE_VARIABLE) or ("command" if context.owns_process else "program"),
            user=_login(),
        )
        if entry.is_wanted and not Records(context.home).add_event(event.hiding(context.secrets)):
            context.progress.warn("This could not be added to the history.")


def _login() -> str | None:
    """Under sudo, that of the person who ran it."""
    with suppress(KeyError, OSError):
        return os.environ.get("SUDO_USER") or getpass.getuser()
    return None
