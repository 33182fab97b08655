"""Prints and writes the reports of `bench` and `speed`."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import click

from club.base.files import ensure_replaceable, write_text
from club.cli import layout, output
from club.cli.options import FILE
from club.errors import BadInput

if TYPE_CHECKING:
    from club.commands.reports.sections import Section

F = TypeVar("F", bound=Callable[..., Any])
STDOUT = Path("-")


class Report(Protocol):
    def data(self) -> dict[str, Any]: ...

    def sections(self) -> Iterable["Section"]: ...

    def markdown(self) -> str: ...

    def html(self) -> str: ...


def report_options(command: F) -> F:
    html = click.option("--html", type=FILE, metavar="FILE", help="Also write one page, with a plot.")
    markdown = click.option(
        "--markdown", type=FILE, is_flag=False, flag_value="-", metavar="[FILE]", help="Write or print Markdown."
    )
    return html(markdown(command))


def check_files(title: str, html: Path | None, markdown: Path | None) -> None:
    if html == STDOUT:
        raise BadInput("usage", "--html needs a file.", "Give one, as in --html report.html.")
    for path, mark in ((html, f"<title>{title}</title>"), (markdown, f"# {title}")):
        if path and path != STDOUT:
            ensure_replaceable(path, mark)


def deliver(report: Report, html: Path | None, markdown: Path | None, as_json: bool) -> dict[str, Any]:
    """Writes the files, and prints unless `as_json`. Returns the keys for JSON."""
    for path, text in ((html, report.html), (markdown, report.markdown)):
        if path and path != STDOUT:
            write_text(path, output.printable(text().replace("\r\n", "\n")))
            output.stderr(f"Wrote {path}")
    if markdown != STDOUT:
        if not as_json:
            print_report(report)
        return report.data()
    if not as_json:
        output.verbatim(report.markdown(), end="")
    return report.data() | {"markdown": report.markdown()}


def print_report(report: Report) -> None:
    for section in report.sections():
        output.stdout(f"\n== {section.title}\n", bold=True)
        for table in section.tables:
            layout.table(table)
            output.stdout()
        for sentence in section.sentences:
            output.stdout(sentence, "- ")
