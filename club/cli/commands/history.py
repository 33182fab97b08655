"""club history."""

import time
from typing import TYPE_CHECKING, Any

import click

from club.cli import layout, output
from club.cli.options import json_option, running_club

if TYPE_CHECKING:
    from club.results import History

_CAUSERS = {"program": "a program", "request": "a request", "idle": "idle", "dashboard": "dashboard"}
_COUNTS = ("requests", "prompt_tokens", "thinking_tokens", "answer_tokens")


@click.command("history")
@click.option("-n", "--limit", type=click.IntRange(0, 10**6), default=20, metavar="N", help="The last N events (20).")
@click.option("--days", type=click.IntRange(1, 36500), default=7, metavar="N", help="Token totals of N days (7).")
@json_option
def command(limit: int, days: int, as_json: bool) -> None:
    """Show past switches, rollbacks, stops and starts, and the tokens that went through the gateway."""
    with running_club() as club:
        found = club.history(limit=limit, days=days)
    output.result(as_json, found, lambda: _print(found))


def _print(found: "History") -> None:
    if found.events:
        layout.table([["WHEN", "ACTION", "VARIANT", "BY", "OUTCOME", "DOWNTIME", "DETAILS"], *map(_row, found.events)])
    else:
        output.stdout("Nothing has been recorded yet.")
    if found.usage:
        rows = [[row["day"], row["model"], row["preset"], *(f"{row[key]:,}" for key in _COUNTS)] for row in found.usage]
        output.stdout()
        layout.table([["DAY", "MODEL", "PRESET", "REQUESTS", "PROMPT", "THINKING", "ANSWER"], *rows])


def _row(event: dict[str, Any]) -> list[str]:
    by = _CAUSERS.get(event["by"]) or event["user"] or "-"
    cause = "" if event["cause"] in (None, by) else event["cause"]
    details = [*(f"{key}={value}" for key, value in event["settings"].items()), cause]
    return [
        time.strftime("%b %d %H:%M", time.localtime(event["at"])),
        event["action"],
        event["variant"] or "-",
        by,
        event["outcome"].replace("_", " "),
        f"{event['downtime_s']:.1f} s" if event["downtime_s"] else "-",
        " ".join(details).strip(),
    ]
