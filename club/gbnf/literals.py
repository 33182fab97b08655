"""The inside of a quoted string or a character class."""

import re
from collections.abc import Iterator

from club.gbnf.dialect import Quirk
from club.gbnf.nodes import LAST_CHAR, Node, chars, complement, text
from club.gbnf.source import Source

_PIECE = re.compile(r"\\(?:x[0-9a-fA-F]{1,2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)|.", re.DOTALL)
_HEX_DIGIT = re.compile(r"[0-9a-fA-F]")
_COMMON = {"n": "\n", "r": "\r", "t": "\t", "\\": "\\", '"': '"', "[": "[", "]": "]"}
_RARE = {"a": "\a", "b": "\b", "f": "\f", "v": "\v", "0": "\0", "e": "\x1b", "'": "'", "?": "?"}
_RARE_IN_CLASS = "^$.*+(){}|/"
_SHORTHANDS = {"d": "[0-9]", "w": "[a-zA-Z0-9_]", "s": r"[ \t\n]"}


def read_string(source: Source, start: int, end: int) -> Node:
    """`start` and `end` enclose the quotes."""
    body = source.text[start + 1 : end - 1]
    if "\\" not in body and "\n" not in body:
        return text(body)
    return text("".join(char for char, _, _ in _characters(source, start + 1, end - 1, in_class=False)))


def read_class(source: Source, start: int, end: int) -> Node:
    negated = source.text[start + 1] == "^"
    found = list(_characters(source, start + 1 + negated, end - 1, in_class=True))
    ranges = []
    index = 0
    while index < len(found):
        low, _, at = found[index]
        is_range = index + 2 < len(found) and found[index + 1][1] == "-"
        high = found[index + 2][0] if is_range else low
        if low > high:
            source.quirks.append((Quirk.BACKWARD_RANGE, at))
        ranges.append((ord(low), ord(high)))
        index += 3 if is_range else 1
    return complement(chars(ranges)) if negated else chars(ranges)


def _characters(source: Source, start: int, end: int, in_class: bool) -> Iterator[tuple[str, str, int]]:
    """Each character with its spelling and its offset."""
    for piece in _PIECE.finditer(source.text, start, end):
        spelling = piece[0]
        if spelling == "\n":
            source.quirks.append((Quirk.RAW_NEWLINE, piece.start()))
        yield spelling if len(spelling) == 1 else _unescape(source, piece, in_class), spelling, piece.start()


def _unescape(source: Source, piece: re.Match[str], in_class: bool) -> str:
    at = piece.start()
    letter = piece[0][1]
    digits = piece[0][2:]
    if digits:
        code = int(digits, 16)
        if code > LAST_CHAR or (0xD800 <= code <= 0xDFFF and not in_class):
            raise source.error(at, f"{piece[0]} is not a character.", r"Write the character itself, or \UXXXXXXXX.")
        if len(digits) == 1:
            source.quirks.append((Quirk.RARE_ESCAPE, at))
        elif letter == "x" and _HEX_DIGIT.match(source.text, piece.end()):
            source.quirks.append((Quirk.HEX_RUN_ON, at))
        return chr(code)
    if letter in _COMMON:
        return _COMMON[letter]
    if letter == "-":
        source.quirks.append((Quirk.ESCAPED_HYPHEN, at))
        return letter
    if letter in _RARE or letter in _RARE_IN_CLASS:
        source.quirks.append((Quirk.RARE_ESCAPE, at))
        return _RARE.get(letter, letter)
    fix = f"Write {_SHORTHANDS[letter]}." if letter in _SHORTHANDS else r"Use \n, \t, \\, \" or \uXXXX."
    raise source.error(at, f"GBNF has no escape {piece[0].strip()}.", fix)
