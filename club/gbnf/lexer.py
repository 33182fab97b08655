"""Cuts GBNF into lexemes."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from club.gbnf.source import Source

_LEXEME = re.compile(
    r"""
      (?P<space>[ \t\r]+|\#[^\n]*) | (?P<newline>\n)
    | (?P<call>(?:Exclude)?Token\(\s*[0-9]{1,9}\s*(?:,\s*[0-9]{1,9}\s*)*\))
    | (?P<free>TagDispatch\(\s*excludes\s*=\s*\(\s*(?:"[^"\\]*(?:\\.[^"\\]*)*"\s*(?:,\s*)?)*\)\s*\))
    | (?P<name>[a-zA-Z0-9_-][a-zA-Z0-9_.-]*)
    | (?P<define>(?:\[\s*max_tokens\s*=\s*[1-9][0-9]{0,5}\s*\][ \t]*)?::=)
    | (?P<string>"[^"\\]*(?:\\.[^"\\]*)*") | (?P<class>\[[^\]\\]*(?:\\.[^\]\\]*)*\])
    | (?P<angle>!?<[^>\s]+>) | (?P<dot>\.) | (?P<repeat>[*+?]|\{[^{}\n]*\})
    | (?P<lookahead>\(=) | (?P<open>\() | (?P<close>\)) | (?P<bar>\|)
    """,
    re.VERBOSE | re.DOTALL,
)

_MISTAKES = {
    '"': ("This string is never closed.", 'Add the closing ".'),
    "[": ("This character class is never closed.", "Add the closing ]."),
    "{": ("This repeat is never closed.", "Add the closing }."),
    "'": ("GBNF has no single quotes.", "Use double quotes."),
    "\u201c": ("This is a typographic quote.", 'Use a plain ".'),
    "/": ("GBNF has no // comments or /patterns/.", "Start a comment with #."),
    ":": ("A rule is defined with ::=.", "Write name ::= ..."),
    "=": ("A rule is defined with ::=.", "Write name ::= ..."),
    ";": ("A rule ends at the end of its line.", "Remove the semicolon."),
}


class Lexeme(NamedTuple):
    kind: str
    text: str
    at: int
    starts_line: bool


def lex(source: Source) -> Iterator[Lexeme]:
    """Lazily, so that an error or a limit early in a large text is met at once. It ends with "end" for ever."""
    position = 0
    starts_line = True
    while position < len(source.text):
        found = _LEXEME.match(source.text, position)
        if not found:
            char = source.text[position]
            raise source.error(position, *_MISTAKES.get(char, (f"Unexpected {char!r}.", "Put text in double quotes.")))
        if found.lastgroup == "newline":
            starts_line = True
        elif found.lastgroup != "space":
            yield Lexeme(str(found.lastgroup), found[0], position, starts_line)
            starts_line = False
        position = found.end()
    yield from itertools.repeat(Lexeme("end", "", len(source.text.rstrip()), starts_line=True))
