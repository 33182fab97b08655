"""club bench report."""

import shutil
import textwrap
from pathlib import Path

import click

from club.base.files import ensure_replaceable, write_text
from club.bench.report import BenchReport
from club.bench.results import read_results
from club.cli import output
from club.cli.options import json_option
from club.errors import BadInput

_FILE = click.Path(path_type=Path)


@click.command()
@click.argument("runs", nargs=-1, type=_FILE, metavar="DIR...")
@click.option("--baseline", metavar="ARM", help="Compare with this arm instead of free.")
@click.option("--lenient", is_flag=True, help="Count code from cut-off thinking, as the published figures do.")
@click.option("--html", type=_FILE, metavar="FILE", help="Also write one page, with a plot and every reply.")
@click.option(
    "--markdown", type=_FILE, is_flag=False, flag_value="-", metavar="[FILE]", help="Write or print Markdown."
)
@json_option
def report(
    runs: tuple[Path, ...], baseline: str | None, lenient: bool, html: Path | None, markdown: Path | None, as_json: bool
) -> None:
    """Report on one run, or compare several."""
    if markdown and markdown.is_dir():  # `--markdown DIR`: the option has taken a run for its file
        runs, markdown = (markdown, *runs), Path("-")
    if not runs or str(html) == "-":
        raise BadInput(
            "usage", "--html needs a file." if runs else "No run was given.", "See `club bench report --help`."
        )
    made = BenchReport(read_results(runs), baseline, lenient)
    prints_markdown = str(markdown) == "-"
    if html:
        from club.bench.page import page

        _write(html, page(made), "<title>club bench</title>")
    if markdown and not prints_markdown:
        _write(markdown, made.markdown(), "# club bench")
    data = made.data() | ({"markdown": made.markdown()} if prints_markdown else {})
    output.result(
        as_json, data, lambda: output.stdout(made.markdown(), end="") if prints_markdown else print_report(made)
    )


def _write(path: Path, text: str, mark: str) -> None:
    ensure_replaceable(path, mark)
    write_text(path, output.printable(text.replace("\r\n", "\n")))
    output.stderr(f"Wrote {path}")


def print_report(made: BenchReport) -> None:
    width = min(120, shutil.get_terminal_size((120, 0)).columns)
    for section in made.sections():
        output.stdout(f"\n== {section.title}\n", bold=True)
        for table in section.tables:
            output.columns(table)
            output.stdout()
        for sentence in section.sentences:
            output.stdout(
                textwrap.fill(sentence, width, initial_indent="- ", subsequent_indent="  ", break_on_hyphens=False)
            )
