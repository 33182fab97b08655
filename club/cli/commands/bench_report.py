"""club bench report."""

from pathlib import Path
from typing import Any

import click

from club.cli import output, reports
from club.cli.options import FILE, json_option, running_club
from club.errors import BadInput


@click.command()
@click.argument("runs", nargs=-1, type=FILE, metavar="DIR...")
@click.option("--baseline", metavar="ARM", help="Compare with this arm instead of free.")
@click.option("--lenient", is_flag=True, help="Count code from cut-off thinking, as the published figures do.")
@reports.report_options
@json_option
def report(runs: tuple[Path, ...], html: Path | None, markdown: Path | None, as_json: bool, **options: Any) -> None:
    """Report on one run, or compare several."""
    if markdown and markdown.is_dir():  # `--markdown DIR`: the option has taken a run for its file
        runs = (markdown, *runs)
        markdown = reports.STDOUT
    if not runs:
        raise BadInput("usage", "No run was given.", "See `club bench report --help`.")
    reports.check_files("club bench", html, markdown)
    with running_club() as club:
        result = club.bench_report(*runs, **options)
    output.result(as_json, reports.deliver(result, html, markdown, as_json))
