"""club doctor."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from club.api import MAIN_VARIANT
from club.base.files import ensure_replaceable, write_text
from club.cli import output
from club.cli.options import FILE, json_option, running_club, settings_options, variant_argument

if TYPE_CHECKING:
    from club.results import Check

_COLOURS = {"ok": "green", "warn": "yellow", "fail": "red", "skip": "bright_black"}


@click.command("doctor")
@variant_argument(default=MAIN_VARIANT)
@click.option("--report", is_flag=True, help="Print Markdown for a bug report, without secrets or your home path.")
@click.option("-o", "--output", "path", type=FILE, metavar="FILE", help="Write that report to a new file.")
@settings_options
@json_option
def command(
    variant: str, report: bool, path: Path | None, settings: tuple[str, ...], env_file: Path | None, as_json: bool
) -> None:
    """Check that the rig can run VARIANT (default: vllm/bounded-thinking), and show how to fix what it lacks."""
    if report and variant.lower().endswith(".md") and not path:  # `--report FILE`
        path = Path(variant)
        variant = MAIN_VARIANT
    if path:
        ensure_replaceable(path, "# club doctor")
    with running_club(env_file) as club:
        checkup = club.doctor(variant, report=report or bool(path), settings=settings)
    prints_checks = not as_json and (path or not report)
    if prints_checks:
        for check in checkup.checks:
            _print_check(check)
    if checkup.report and path:
        write_text(path, output.printable(checkup.report))
        output.stderr(f"Wrote {path}. Read it before you post it.")
    elif checkup.report and not as_json:
        output.verbatim(checkup.report, end="")
    checkup.raise_if_failed()
    if prints_checks:
        output.stdout(f"\nThe rig is set up. Next: {checkup.next_command}")
    output.result(as_json, checkup)


def _print_check(check: "Check") -> None:
    output.stdout(check.detail, f"{check.status:<5}{check.name:<9}", fg=_COLOURS[check.status])
    if check.fix:
        output.stdout(check.fix, f"{'':14}fix: ")
