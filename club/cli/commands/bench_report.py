"""club bench report."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from club.base.files import ensure_replaceable, write_text
from club.cli import layout, output
from club.cli.options import FILE, json_option, running_club
from club.errors import BadInput

if TYPE_CHECKING:
    from club.results import BenchReport

_STDOUT = Path("-")


@click.command()
@click.argument("runs", nargs=-1, type=FILE, metavar="DIR...")
@click.option("--baseline", metavar="ARM", help="Compare with this arm instead of free.")
@click.option("--lenient", is_flag=True, help="Count code from cut-off thinking, as the published figures do.")
@click.option("--html", type=FILE, metavar="FILE", help="Also write one page, with a plot and every reply.")
@click.option("--markdown", type=FILE, is_flag=False, flag_value="-", metavar="[FILE]", help="Write or print Markdown.")
@json_option
def report(runs: tuple[Path, ...], html: Path | None, markdown: Path | None, as_json: bool, **options: Any) -> None:
    """Report on one run, or compare several."""
    if markdown and markdown.is_dir():  # `--markdown DIR`: the option has taken a run for its file
        runs = (markdown, *runs)
        markdown = _STDOUT
    if not runs or html == _STDOUT:
        message = "--html needs a file." if runs else "No run was given."
        raise BadInput("usage", message, "See `club bench report --help`.")
    with running_club() as club:
        result = club.bench_report(*runs, **options)
    if html:
        _write(html, result.html(), "<title>club bench</title>")
    if markdown == _STDOUT:
        text = result.markdown()
        output.result(as_json, result.data() | {"markdown": text}, lambda: output.stdout(text, end=""))
        return
    if markdown:
        _write(markdown, result.markdown(), "# club bench")
    output.result(as_json, result.data(), lambda: print_report(result))


def _write(path: Path, text: str, mark: str) -> None:
    ensure_replaceable(path, mark)
    write_text(path, output.printable(text.replace("\r\n", "\n")))
    output.stderr(f"Wrote {path}")


def print_report(result: "BenchReport") -> None:
    for section in result.sections():
        output.stdout(f"\n== {section.title}\n", bold=True)
        for table in section.tables:
            layout.table(table)
            output.stdout()
        for sentence in section.sentences:
            layout.paragraph(sentence, "- ")
