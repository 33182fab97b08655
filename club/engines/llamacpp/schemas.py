"""llama-server turns a JSON schema into GBNF that it may then fail to parse, and b9222 then ignores the schema."""

import re

from club.gbnf.dialect import EXPANSION_LIMIT

_CLASSES = {"d": "0-9", "w": "0-9A-Za-z_", "s": r" \t\n\r"}
_PIECE = re.compile(r"\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|.)|\(\?.|\{\d+(?:,\d*)?\}\??|[*+?]\?|.", re.DOTALL)


def ensure_count_parses(count: int) -> None:
    if count >= EXPANSION_LIMIT:
        raise ValueError(f"a length or count of {EXPANSION_LIMIT} or more")


def parseable_pattern(pattern: str) -> str:
    """The same language, without what the converter would copy into the grammar. Raises ValueError where none is."""
    written = []
    in_class = False
    for piece in _PIECE.findall(pattern):
        if piece.startswith("\\") and len(piece) == 2:
            piece = _escape(piece[1], in_class)
        elif in_class or piece == "[":
            in_class = not piece.endswith("]")
        elif piece.startswith("(?"):
            if piece != "(?:":
                raise ValueError(f"{piece} in a pattern")
            piece = "("
        elif len(piece) > 1 and piece[0] in "{*+?":
            for count in re.findall(r"\d+", piece):
                ensure_count_parses(int(count))
            piece = piece.removesuffix("?")  # laziness does not change what matches
        written.append(piece)
    return "".join(written)


def _escape(letter: str, in_class: bool) -> str:
    if letter in "nrt":
        return f"\\{letter}"
    if letter in _CLASSES or (letter.lower() in _CLASSES and not in_class):
        members = ("^" if letter.isupper() else "") + _CLASSES[letter.lower()]
    elif letter.isascii() and not letter.isalnum():
        members = f"\\x{ord(letter):02X}"
    else:
        raise ValueError(f"\\{letter} in a pattern")
    return members if in_class else f"[{members}]"
