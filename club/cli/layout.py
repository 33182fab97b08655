"""Tables. On a terminal, they are fitted to its width. In a pipe, each row stays one plain line."""

import io
import re
import sys
from collections.abc import Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING, TextIO, cast

from rich.cells import cell_len

from club.cli import output
from club.cli.wrapping import wrap_cell

if TYPE_CHECKING:
    from rich.console import Console

_WIDEST_ALIGNED_CELL = 30
_USUAL_WIDTH = 80
_GAP = 2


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


def table(rows: Sequence[Sequence[str]]) -> None:
    """The first row is the heading."""
    cells = [[output.printable(cell).replace("\n", "\\n") for cell in row] for row in rows]
    if width := output.width_of(sys.stdout):
        _fitted_table(cells, width)
        return
    widths = [_aligned_width(column) for column in zip(*cells, strict=True)]
    for row in cells:
        aligned = _aligned(row, widths)
        has_long_cell = any(cell_len(cell) > width for cell, width in zip(row[:-1], widths, strict=False))
        output.stdout("  ".join(row) if has_long_cell and cell_len(aligned) > _USUAL_WIDTH else aligned)


def _aligned(row: Sequence[str], widths: Sequence[int]) -> str:
    padded = (cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
    return (" " * _GAP).join(padded).rstrip()


def _aligned_width(column: Sequence[str]) -> int:
    """One very long cell does not widen a column of short ones."""
    limit = max(_WIDEST_ALIGNED_CELL, min(map(cell_len, column[1:]), default=0))
    return max((width for width in map(cell_len, column) if width <= limit), default=0)


def _fitted_table(rows: Sequence[Sequence[str]], width: int) -> None:
    """A row whose words are too long to stand side by side gets a line for each cell."""
    titles, *body = rows
    room = width - _GAP * (len(titles) - 1)
    least = _longest_words(titles)
    aligned = set()
    needs = {tuple(row): _longest_words(row) for row in body}
    for cells, need in sorted(needs.items(), key=lambda item: sum(item[1])):
        if sum(wider := list(map(max, least, need))) <= room:
            least = wider
            aligned.add(cells)
    widths = _narrowed([max(map(cell_len, column)) for column in zip(titles, *aligned, strict=True)], least, room)
    if aligned:
        _print_row(titles, widths, bold=True)
    for row in body:
        if tuple(row) in aligned:
            _print_row(row, widths)
        else:
            _print_cell_by_cell(row, titles)


def _longest_words(row: Sequence[str]) -> list[int]:
    """The first word of a cell counts with its indent."""
    return [max(map(cell_len, re.findall(r"^ *\S+|\S+", cell)), default=0) for cell in row]


def _narrowed(widths: Sequence[int], least: Sequence[int], room: int) -> list[int]:
    """Takes from the columns that have the most to spare."""
    narrowed = [min(width, room) for width in widths]
    while sum(narrowed) > max(room, sum(least)):
        narrowed[max(range(len(narrowed)), key=lambda column: narrowed[column] - least[column])] -= 1
    return narrowed


def _print_row(row: Sequence[str], widths: Sequence[int], bold: bool = False) -> None:
    cells = [wrap_cell(cell, width) for cell, width in zip(row, widths, strict=True)]
    for line in zip_longest(*cells, fillvalue=""):
        output.verbatim(_aligned(line, widths), bold=bold)


def _print_cell_by_cell(row: Sequence[str], titles: Sequence[str]) -> None:
    output.stdout(row[0])
    for title, cell in zip(titles[1:], row[1:], strict=True):
        if cell.strip(" -"):
            output.stdout(f"  {title.lower()}: {cell}" if title else f"  {cell}")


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
