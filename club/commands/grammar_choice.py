"""The grammar that a user asks for, and errors in it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from club.base.paths import Home
from club.errors import BadInput, ClubError
from club.gbnf.dialect import GrammarError
from club.gbnf.source import MAX_REPEAT
from club.thinking.grammars import DEFAULT_GRAMMAR, GrammarFile, load_grammar


@dataclass(frozen=True)
class GrammarChoice:
    name: str | None  # or a path
    as_published: bool = False
    line_limit: int | None = None

    @classmethod
    def of(cls, grammar: str | os.PathLike[str] | None, as_published: bool, line_limit: int | None) -> "GrammarChoice":
        if line_limit is not None and not 1 <= line_limit <= MAX_REPEAT:
            raise BadInput("usage", f"--line-limit cannot be {line_limit}.", f"Give a number from 1 to {MAX_REPEAT}.")
        return cls(None if grammar is None else os.fspath(grammar), as_published, line_limit)

    @property
    def is_given(self) -> bool:
        return self != GrammarChoice(None)

    def load(self, home: Home) -> GrammarFile:
        file = load_grammar(home, DEFAULT_GRAMMAR if self.name is None else self.name)
        if self.as_published and self.line_limit:
            raise BadInput("usage", "The published grammars have no line limit.", "Use --as-published or --line-limit.")
        with grammar_errors(file):
            if self.as_published:
                return file.as_published()
            return file.with_line_limit(self.line_limit) if self.line_limit else file


@contextmanager
def grammar_errors(file: GrammarFile | None, kind: type[ClubError] = BadInput) -> Iterator[None]:
    """Turns a GrammarError into an error that names the file."""
    try:
        yield
    except GrammarError as error:
        raise kind("bad_grammar", f"{file.name if file else 'The schema'}, {error}", error.findings[0].fix) from None
