"""doctor."""

from dataclasses import asdict
from pathlib import Path

import click

from club.base.files import ensure_replaceable, write_text
from club.cli import output
from club.cli.options import json_option, resolve, resolver, settings_options, variant_argument
from club.doctor.checks import Check, Examination
from club.doctor.report import report as markdown
from club.errors import ClubError

_COLOURS = {"ok": "green", "warn": "yellow", "fail": "red", "skip": "bright_black"}


@click.command()
@variant_argument(default="vllm/bounded-thinking")
@click.option("--report", is_flag=True, help="Print Markdown for a bug report, without secrets or your home path.")
@click.option(
    "-o", "--output", "path", type=click.Path(path_type=Path), metavar="FILE", help="Write that report to a new file."
)
@settings_options
@json_option
def doctor(
    variant: str, report: bool, path: Path | None, assignments: tuple[str, ...], env_file: Path | None, as_json: bool
) -> None:
    """Check that the rig can run VARIANT (default: vllm/bounded-thinking), and say how to put it right."""
    if report and variant.lower().endswith(".md") and not path:  # --report FILE
        variant, path = "vllm/bounded-thinking", Path(variant)
    if path:
        ensure_replaceable(path, "# club doctor")
    among = resolver(assignments, env_file)
    resolved, checks = resolve(among, variant), []
    is_quiet = as_json or (report and not path)
    for check in Examination(among.home, resolved, among.environment.get("COMPOSE_BIN")).checks():
        checks.append(check)
        if not is_quiet:
            _print_check(check)
    text = markdown(among.home, resolved, checks, among.environment.secrets) if report or path else None
    if text and path:
        write_text(path, output.printable(text))
        output.stderr(f"Wrote {path}. Read it before you post it.")
    elif text and not as_json:
        output.stdout(text, end="")
    data = {"variant": resolved.variant.name, "checks": [asdict(check) for check in checks], "report": text}
    if failed := list(dict.fromkeys(check.name for check in checks if check.status == "fail")):
        message = f"The rig is not ready for {resolved.variant.name}: {', '.join(failed)}."
        raise ClubError("not_ready", message, "Follow each fix, then run `club doctor` again.", **data)
    lacks_files = any(check.status == "warn" and check.name in ("image", "weights") for check in checks)
    closing = f"\nThe rig is set up. Next: {resolved.command('pull' if lacks_files else 'switch')}"
    output.result(as_json, data, lambda: None if is_quiet else output.stdout(closing))


def _print_check(check: Check) -> None:
    output.stdout(f"{check.status:<5}", end="", fg=_COLOURS[check.status])
    output.stdout(f"{check.name:<9}{check.detail}" + (f"\n{'':14}fix: {check.fix}" if check.fix else ""))
