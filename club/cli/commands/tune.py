"""club tune."""

import shlex
import signal
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from club.cli import layout, output
from club.cli.options import json_option, queue_option, running_club, settings_options, variant_argument
from club.commands.reports.sections import cell

if TYPE_CHECKING:
    from club.results import Candidate, Tuned


@click.command("tune")
@variant_argument()
@click.option("--try", "tries", multiple=True, metavar="KEY=A,B", help="Values to try. The default is draft depths.")
@click.option("--save", is_flag=True, help="Keep the winner's settings for this variant.")
@click.option("--rounds", type=int, default=3, show_default=True, metavar="N", help="Requests for each figure.")
@click.option("--tokens", type=int, default=256, show_default=True, metavar="N", help="Length of each reply.")
@click.option("--dry-run", is_flag=True, help="Only say what would be tried, and how long it would take.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
@queue_option
@settings_options
@json_option
def command(variant: str, env_file: Path | None, as_json: bool, **options: Any) -> None:
    """Find the fastest settings of VARIANT that pass every gate. What serves now is brought back at the end."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    with running_club(env_file, may_ask=not as_json) as club:
        tuned = club.tune(variant, **options)
    output.result(as_json, tuned, lambda: _print(tuned, options["dry_run"]))


def _print(tuned: "Tuned", is_dry_run: bool) -> None:
    layout.table([["SETTINGS", "OUTCOME", "TOKENS/S", "GAIN", "CAUSE"], *map(_row, tuned.candidates)])
    if tuned.saved_in:
        output.stdout(f"The winner is saved in {tuned.saved_in}. To use it: club switch {shlex.quote(tuned.variant)}")
    elif tuned.best:
        flags = [word for key, value in tuned.best.items() for word in ("--set", f"{key}={value}")]
        output.stdout(f"To use the winner: {shlex.join(['club', 'switch', tuned.variant, *flags, '--save'])}")
    elif not is_dry_run:
        output.stdout("Nothing is faster than the variant as it is, by more than the noise.")


def _row(candidate: "Candidate") -> list[str]:
    return [
        " ".join(f"{key}={value}" for key, value in candidate.settings.items()) or "as it is",
        candidate.outcome.replace("_", " "),
        cell(candidate.decode_tps, "{:,.1f}"),
        cell(candidate.gain or None, "{:+.0%}"),
        candidate.cause or "",
    ]
