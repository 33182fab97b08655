"""Finds the code in a reply."""

import ast
import re
from contextlib import suppress
from textwrap import dedent

_CODE_START = re.compile(r"^(?:import |from \S+ import |class |def |@\w)", re.MULTILINE)
_OPENING = re.compile(r"(?<![`~])(```+|~~~+)[ \t]*[\w+#.-]*[ \t]*$")
_IMPORT = re.compile(r"^(?:import \w|from \S+ import \w).*$", re.MULTILINE)
_MAX_CUTS = 50


def received(content: str, entry_point: str) -> str:
    """What a client would have had: the answer alone."""
    closed, unclosed = _blocks(content)
    if is_whole(content, entry_point) or not unclosed.strip():
        return _best(closed, entry_point) or _bare(content)
    return _best([*closed, unclosed], entry_point)


def is_whole(content: str, entry_point: str) -> bool:
    """Whether a block that defines the function was closed."""
    return any(_defines(block, entry_point) for block in _blocks(content)[0])


def lenient(reasoning: str, content: str, entry_point: str) -> str:
    """As club-3090 scored: failing a whole block in the answer, one in the thinking will do."""
    in_thinking, unclosed = _blocks(reasoning)
    if in_thinking and not is_whole(content, entry_point):
        return _best(in_thinking, entry_point)
    return received(content, entry_point) or unclosed


def _blocks(text: str) -> tuple[list[str], str]:
    """The fenced blocks, and one that is cut off."""
    closed: list[str] = []
    lines: list[str] | None = None
    fence = ""
    for line in text.replace("\r\n", "\n").split("\n"):
        if lines is None:
            opening = _OPENING.search(line[-80:])
            if opening and line.count(opening[1]) == 1:
                lines = []
                fence = opening[1]
        elif line.rstrip().endswith(fence):  # on a line of its own, or straight after the code
            last = line.rstrip().rstrip(fence[0])
            closed = [*closed, dedent("\n".join([*lines, last] if last.strip() else lines))]
            lines = None
        else:
            lines.append(line)
    return closed, dedent("\n".join(lines or ())).rstrip()


def _defines(block: str, entry_point: str) -> bool:
    return re.search(rf"\bdef {re.escape(entry_point)}\b", block) is not None


def _best(blocks: list[str], entry_point: str) -> str:
    """The last that defines the function, as an example of its use often follows; with a block of imports before it."""
    if not blocks:
        return ""
    at = max((at for at, block in enumerate(blocks) if _defines(block, entry_point)), default=len(blocks) - 1)
    return "\n".join([*(block for block in blocks[:at] if not _IMPORT.sub("", block).strip()), blocks[at]])


def _bare(text: str) -> str:
    """From the first line of code up to the prose that may follow it."""
    start = _CODE_START.search(text)
    code = text[start.start() :] if start else ""
    ends = [len(code), *reversed([found.start() for found in re.finditer(r"\n(?=\S)", code)])]
    return next((code[:end].rstrip() for end in ends[:_MAX_CUTS] if _parses(code[:end])), code)


def _parses(code: str) -> bool:
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        return bool(ast.parse(code).body)
    return False
