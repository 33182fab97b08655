"""The vocabulary in which an engine states its GBNF, and in which the toolkit reports on a grammar."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal


class Quirk(Enum):
    """A construct with a clear meaning that at least one engine refuses or misreads."""

    NAME_PUNCTUATION = auto()  # my_rule, my.rule
    NAME_START = auto()  # 2nd
    NAME_RESERVED = auto()  # true, false
    BARE_EMPTY = auto()  # ("a" | )
    REPEATED_NOTHING = auto()  # ""*, []?
    REPEATED_EMPTY_OPTION = auto()  # ("a" | "")*
    STACKED_REPEAT = auto()  # x+?
    CONTINUATION = auto()  # a rule goes on in the next line
    ESCAPED_HYPHEN = auto()  # \-
    RARE_ESCAPE = auto()  # \. \f \x9
    HEX_RUN_ON = auto()  # "\x41B", [\x2Dc]
    RAW_NEWLINE = auto()
    BACKWARD_RANGE = auto()  # [z-a]
    LARGE_REPEAT = auto()  # {1,2000}
    REPEAT_PRODUCT = auto()  # (x{1,200}){0,15}
    DOT = auto()
    ANGLE_TOKEN = auto()  # <[65]>, </think>, !</think>
    CALL_TOKEN = auto()  # Token(65)
    LOOKAHEAD = auto()
    TOKEN_LIMIT = auto()  # x[max_tokens=150] ::=
    FREE_TEXT = auto()  # TagDispatch(excludes=("a", "b"))
    DUPLICATE_RULE = auto()
    LEFT_RECURSION = auto()
    AMBIGUITY = auto()  # x ::= "a" x x | "a"


# What makes an engine that objects to it hang, and so is never sent to one.
HAZARDS = frozenset({Quirk.LEFT_RECURSION, Quirk.AMBIGUITY})

# From this many copies of a rule on, a repeat counts as LARGE_REPEAT or REPEAT_PRODUCT.
EXPANSION_LIMIT = 2000

Severity = Literal["error", "warning"]


@dataclass(frozen=True)
class Objection:
    message: str
    fix: str
    severity: Severity = "error"


@dataclass(frozen=True)
class Dialect:
    engine: str
    objections: Mapping[Quirk, Objection]
    has_slow_shapes: bool = False  # whether club.gbnf.cost applies

    def refuses(self, quirk: Quirk) -> bool:
        return quirk in self.objections and self.objections[quirk].severity == "error"


# For a grammar that is rewritten before its engine is known.
PORTABLE = Dialect("club", {Quirk.LARGE_REPEAT: Objection("", "")})


@dataclass(frozen=True)
class Finding:
    severity: Severity
    line: int
    column: int
    message: str
    fix: str
    engine: str | None = None  # None: every engine

    def __str__(self) -> str:
        return f"line {self.line}, column {self.column}: {self.message}"


class GrammarError(Exception):
    """The text is not a grammar, or what was asked of it cannot be done."""

    def __init__(self, *findings: Finding) -> None:
        super().__init__(str(findings[0]))
        self.findings = findings
