"""Fits text to a terminal's width. No word is broken, and a command in the text can still be copied and run."""

import re
from collections.abc import Iterator

from rich.cells import cell_len

# A command in backticks, or one that ends the line after a colon or an indent.
_COMMAND = r"`[^`]+`\S*|(?:(?<=: )|(?<=  ))club [a-z]+\b(?!.*[.,;]$).*"
_WORD = re.compile(rf"(\s*)({_COMMAND}|\S+)")
_PLAIN_WORD = re.compile(r"(\s*)(\S+)")
_SHELL_WORD = re.compile(r"""(?:'[^']*'|"[^"]*"|\S)+""")
_CONTINUED = " \\"


def wrap(text: str, width: int, margin: int = 0) -> list[str]:
    """`margin` columns of each line are taken already. A word that is longer than a line is left whole."""
    return [line for paragraph in text.split("\n") for line in _wrap_line(paragraph, max(20, width - margin), _WORD)]


def wrap_cell(text: str, width: int) -> list[str]:
    """A command in a table's cell is wrapped like any other words."""
    return _wrap_line(text, width, _PLAIN_WORD)


def _wrap_line(text: str, width: int, words: re.Pattern[str]) -> list[str]:
    if cell_len(text) <= width:
        return [text]
    indent = text[: len(text) - len(text.lstrip(" "))]
    lines = [""]
    for space, word in words.findall(text):
        if cell_len(lines[-1] + space + word) <= width:
            lines[-1] += space + word
            continue
        if not lines[-1]:
            lines.pop()
        lines += [indent + part for part in _continued(word, width - len(indent))]
    return lines


def _continued(command: str, width: int) -> Iterator[str]:
    """In lines that a shell joins again."""
    if cell_len(command) <= width:
        yield command
        return
    line, *words = _SHELL_WORD.findall(command)
    for word in words:
        if cell_len(f"{line} {word}{_CONTINUED}") > width:
            yield line + _CONTINUED
            line = word
        else:
            line += f" {word}"
    yield line
