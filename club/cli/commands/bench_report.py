"""club bench report."""

import shutil
from math import ceil
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from club.cli import layout, output, reports
from club.cli.options import FILE, json_option, running_club
from club.errors import BadInput

if TYPE_CHECKING:
    from club.results import BenchReport

_MOST_PRINTED = 20
_NARROWEST_COLUMN = 26
_LONGEST_QUESTION = 1000


@click.command()
@click.argument("runs", nargs=-1, type=FILE, metavar="DIR...")
@click.option("--baseline", metavar="ARM", help="Compare with this arm instead of free.")
@click.option("--lenient", is_flag=True, help="Count answers in cut-off thinking, as the published figures do.")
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
    if not as_json and markdown != reports.STDOUT:
        print_answers(result)
    output.result(as_json, reports.deliver(result, html, markdown, as_json))


def print_answers(report: "BenchReport") -> None:
    """Side by side, for the user's own prompts. Arms that do not fit in the terminal go on below."""
    most_columns = max(2, shutil.get_terminal_size().columns // _NARROWEST_COLUMN)
    for answers in report.answers[:_MOST_PRINTED]:
        question = answers.asked.question
        output.stdout(f"\n== {answers.title}\n", bold=True)
        output.stdout(question if len(question) <= _LONGEST_QUESTION else f"{question[:_LONGEST_QUESTION]}...")
        arms = len(answers.replies)
        columns = ceil(arms / ceil(arms / most_columns))  # so that four arms are two and two, not three and one
        for first in range(0, arms, columns):
            titles, *rows = (row[first : first + columns] for row in answers.table())
            output.stdout()
            layout.side_by_side(titles, rows)
    if len(report.answers) > _MOST_PRINTED:
        output.stdout(
            f"\nThose are the first {_MOST_PRINTED} of {len(report.answers)}. --html and --markdown show all."
        )
