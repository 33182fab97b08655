"""A grammar's text, with what the parser noticed in it and where."""

from bisect import bisect_right
from dataclasses import dataclass, field
from functools import cached_property

from club.gbnf.dialect import Finding, GrammarError, Quirk, Severity
from club.gbnf.nodes import ROOT, Grammar, Names

MAX_CHARS = 2 * 1024 * 1024
MAX_NESTING = 32
MAX_REPEAT = 1_000_000


@dataclass
class Source:
    text: str
    grammar: Grammar = field(default_factory=lambda: Grammar({}))
    quirks: list[tuple[Quirk, int]] = field(default_factory=list)
    definitions: dict[str, int] = field(default_factory=dict)
    mentions: list[tuple[str, int]] = field(default_factory=list)  # every rule name, defined or used

    @cached_property
    def _line_starts(self) -> list[int]:
        starts = [0]
        while (newline := self.text.find("\n", starts[-1])) >= 0:
            starts.append(newline + 1)
        return starts

    def finding(self, severity: Severity, at: int, message: str, fix: str, engine: str | None = None) -> Finding:
        line = bisect_right(self._line_starts, at)
        return Finding(severity, line, at - self._line_starts[line - 1] + 1, message, fix, engine)

    def error(self, at: int, message: str, fix: str) -> GrammarError:
        return GrammarError(self.finding("error", at, message, fix))

    def with_prefix(self, word: str) -> str:
        """The text as its author wrote it, quirks and all, but with the letters of `word` before the root."""
        renamed = Names(self.definitions).fresh("first-root")
        pieces = []
        position = 0
        for at in sorted(at for name, at in self.mentions if name == ROOT):
            pieces += [self.text[position:at], renamed]
            position = at + len(ROOT)
        return f'{ROOT} ::= "{word}" {renamed}\n' + "".join(pieces) + self.text[position:]
