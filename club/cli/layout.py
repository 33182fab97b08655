"""Tables and wrapped text. On a terminal, rich fits them to its width. In a pipe, each row stays one plain line."""

import io
import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, TextIO, cast

from club.cli import output

if TYPE_CHECKING:
    from rich.console import Console

_WIDEST_ALIGNED_CELL = 30
_USUAL_WIDTH = 80


class _SafeStream(io.TextIOBase):
    """Keeps a closed terminal from raising errors inside rich."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        output.write(self._stream, text)
        return len(text)


def console(stream: TextIO) -> "Console":
    from rich.console import Console

    file = cast(TextIO, _SafeStream(stream))
    return Console(file=file, force_terminal=output.is_terminal(stream), markup=False, emoji=False, highlight=False)


def _has_width() -> bool:
    return output.is_terminal(sys.stdout) or os.environ.get("COLUMNS", "").isdigit()


def table(rows: Sequence[Sequence[str]]) -> None:
    """The first row is the heading."""
    cells = [[output.printable(cell).replace("\n", "\\n") for cell in row] for row in rows]
    if _has_width():
        _rich_table(cells)
        return
    widths = [_aligned_width(column) for column in zip(*cells, strict=True)]
    for row in cells:
        aligned = "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
        has_long_cell = any(len(cell) > width for cell, width in zip(row[:-1], widths, strict=False))
        output.stdout("  ".join(row) if has_long_cell and len(aligned) > _USUAL_WIDTH else aligned)


def _aligned_width(column: Sequence[str]) -> int:
    """One very long cell does not widen a column of short ones."""
    limit = max(_WIDEST_ALIGNED_CELL, min(map(len, column[1:]), default=0))
    return max((len(cell) for cell in column if len(cell) <= limit), default=0)


def _rich_table(rows: Sequence[Sequence[str]]) -> None:
    from rich.table import Column, Table

    drawn = Table(*(Column(title, overflow="fold") for title in rows[0]), box=None, pad_edge=False)
    for row in rows[1:]:
        drawn.add_row(*row)
    console(sys.stdout).print(drawn)


def side_by_side(titles: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Texts of many lines, in columns of equal width."""
    from rich import box
    from rich.table import Column, Table

    columns = [Column(output.printable(title), overflow="fold", ratio=1) for title in titles]
    lines = box.MINIMAL if output.is_terminal(sys.stdout) else box.ASCII
    drawn = Table(*columns, box=lines, show_edge=False, show_lines=True, pad_edge=False, expand=True)
    for row in rows:
        drawn.add_row(*(output.printable(text).strip() for text in row))
    console(sys.stdout).print(drawn)


def paragraph(text: str, prefix: str = "", style: str = "") -> None:
    """Later lines are indented as far as `prefix` reaches."""
    if not _has_width():
        output.stdout(prefix + text)
        return
    from rich.text import Text

    terminal = console(sys.stdout)
    lines = Text(output.printable(text), style).wrap(terminal, max(20, terminal.width - len(prefix)))
    for number, line in enumerate(lines):
        line.rstrip()
        terminal.print(Text(" " * len(prefix) if number else output.printable(prefix)) + line, soft_wrap=True)
