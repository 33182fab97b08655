"""Finds the code in a reply."""

import re
from textwrap import dedent

_CODE_START = re.compile(r"^(?:import |from \S+ import |class |def |@\w)", re.MULTILINE)
_OPENING = re.compile(r"```+[ \t]*[\w+#.-]*[ \t]*$")


def received(content: str, entry_point: str) -> str:
    """What a client would have had: the answer alone."""
    closed, unclosed = _blocks(content)
    return _best(closed, entry_point) or unclosed or _bare(content)


def lenient(reasoning: str, content: str, entry_point: str) -> str:
    """As club-3090 scored: failing a whole block in the answer, one in the thinking will do."""
    in_answer, (in_thinking, unclosed) = _blocks(content)[0], _blocks(reasoning)
    return _best(in_answer or in_thinking, entry_point) or received(content, entry_point) or unclosed


def _blocks(text: str) -> tuple[list[str], str]:
    """The fenced blocks, and one that is cut off."""
    closed: list[str] = []
    lines: list[str] | None = None
    for line in text.replace("\r\n", "\n").split("\n"):
        if lines is None:
            lines = [] if _OPENING.search(line[-80:]) and line.count("```") == 1 else None
        elif line.strip().startswith("```") and not line.strip().strip("`"):
            closed, lines = [*closed, dedent("\n".join(lines))], None
        else:
            lines.append(line)
    return closed, dedent("\n".join(lines or ())).rstrip().removesuffix("```")


def _best(blocks: list[str], entry_point: str) -> str:
    """The last that defines the function: an example of its use often follows."""
    defining = [block for block in blocks if re.search(rf"\bdef {re.escape(entry_point)}\b", block)]
    return (defining or blocks or [""])[-1]


def _bare(text: str) -> str:
    start = _CODE_START.search(text)
    return text[start.start() :] if start else ""
