"""llama-server turns a JSON schema into GBNF. It refuses some, and b9222 ignores GBNF that it cannot parse."""

import re
from math import prod

from club.engines.base import Json
from club.gbnf.dialect import EXPANSION_LIMIT

_CLASSES = {"d": "0-9", "w": "0-9A-Za-z_", "s": r" \t\n\r"}
_PIECE = re.compile(r"\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|.)|\(\?.|\{\d+(?:,\d*)?\}\??|[*+?]\?|.", re.DOTALL)
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems")
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")


def compilable(schema: Json) -> Json:
    kept = {key: value for key, value in schema.items() if key not in _COUNTS or value < EXPANSION_LIMIT}
    kept = {key: value for key, value in kept.items() if key not in _BOUNDS or abs(value) < 2**62}
    if "pattern" in kept:
        try:
            kept["pattern"] = parseable_pattern(kept["pattern"])
        except ValueError:
            del kept["pattern"]
    return kept or {"description": "Any JSON value"}  # it reads {} as any object


def with_listed_fractions(schema: Json) -> Json:
    """It enforces the range of an integer only. Scores and probabilities are common, and few enough to list."""
    if schema.get("type") != "number" or schema.keys() & {"enum", "const"}:
        return schema
    low = max(schema.get("minimum", -1), schema.get("exclusiveMinimum", -1))
    high = min(schema.get("maximum", 2), schema.get("exclusiveMaximum", 2))
    if not 0 <= low < high <= 1:
        return schema
    excluded = (schema.get("exclusiveMinimum"), schema.get("exclusiveMaximum"))
    listed = [
        value for value in (step / 1000 for step in range(1001)) if low <= value <= high and value not in excluded
    ]
    return schema | {"enum": listed} if len(listed) > 100 else schema


def parseable_pattern(pattern: str) -> str:
    """The same language, without what the converter would copy into the grammar. Raises ValueError if there is none."""
    if not (pattern.startswith("^") and pattern.endswith("$")):
        raise ValueError("it is not anchored")
    counts = [int(count) for count in re.findall(r"(\d{1,9}),?\}", pattern)]
    if (prod(filter(None, counts)) if "){" in pattern else max(counts, default=0)) >= EXPANSION_LIMIT:
        raise ValueError("it repeats too often")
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
            piece = piece.removesuffix("?")  # laziness does not change what matches
        elif piece in ("^", "$"):
            continue  # the converter takes an inner anchor for a letter
        written.append(piece)
    return f"^{''.join(written)}$"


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
