"""Grammars by name or by path. Lines that start with `#:` hold YAML about the grammar."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import msgspec

from club.base import yamlfile
from club.base.files import read_text
from club.base.paths import Home, absolute, built_in
from club.errors import BadInput, shorten, suggest
from club.gbnf.dialect import PORTABLE
from club.gbnf.emit import emit
from club.gbnf.nodes import EMPTY, Grammar, Repeat, Seq, repeat, seq
from club.gbnf.parse import parse
from club.gbnf.source import MAX_CHARS, Source

DEFAULT_GRAMMAR = "scratchpad"
_ABOUT = "#: "
_LINE_RULE = "line"


class Figures(msgspec.Struct, frozen=True):
    humaneval_plus: str
    livecodebench: str
    think_tokens: int


class About(msgspec.Struct, frozen=True):
    format: int = yamlfile.FORMAT
    summary: str = ""
    credit: str = ""
    figures: Figures | None = None
    system: str | None = None  # a system message that describes the format
    published: str | None = None  # rules that, in place of those of the same name, give the published language


@dataclass(frozen=True)
class GrammarFile:
    name: str
    path: Path
    text: str

    @property
    def is_built_in(self) -> bool:
        return self.path.parent == built_in("grammars")

    @property
    def rules_text(self) -> str:
        return "\n".join(line for line in self.text.split("\n") if not line.startswith(_ABOUT)).strip()

    @cached_property
    def about(self) -> About:
        # Other lines stay as blanks, so that an error's line number is the file's.
        lines = [line[len(_ABOUT) :] if line.startswith(_ABOUT) else "" for line in self.text.split("\n")]
        return yamlfile.parse("\n".join(lines).rstrip() + "\n", self.path).convert(About)

    @cached_property
    def source(self) -> Source:
        """Raises GrammarError."""
        return parse(self.text)

    def as_published(self) -> "GrammarFile":
        if self.about.published is None:
            raise BadInput("usage", f"{self.name} has no published form.", "Leave --as-published out.")
        return self._with_rules(parse(f"{self.text}\n{self.about.published}").grammar)  # the later definition wins

    def with_line_limit(self, limit: int) -> "GrammarFile":
        rules = dict(self.source.grammar.rules)
        line = rules.get(_LINE_RULE, EMPTY)
        first, *rest = line.items if isinstance(line, Seq) and line.items else (line,)
        if not isinstance(first, Repeat):
            message = f"{self.name} has no rule `{_LINE_RULE}` that starts with a repeat."
            raise BadInput("usage", message, "Leave --line-limit out.")
        rules[_LINE_RULE] = seq(repeat(first.item, min(first.low, limit), limit), *rest)
        return self._with_rules(Grammar(rules))

    def _with_rules(self, grammar: Grammar) -> "GrammarFile":
        about = "".join(f"{line}\n" for line in self.text.split("\n") if line.startswith(_ABOUT))
        return replace(self, text=emit(grammar, PORTABLE) + about)


def grammar_paths(home: Home) -> dict[str, Path]:
    found = [*sorted(built_in("grammars").iterdir()), *sorted((home.config / "grammars").glob("*"))]
    return {path.stem.lower(): path for path in found if path.suffix.lower() == ".gbnf"}


def load_grammar(home: Home, wanted: str) -> GrammarFile:
    named = grammar_paths(home)
    name = wanted.strip().lower()
    if name not in named and "/" not in name and "." not in name and not absolute(wanted[:255]).is_file():
        hint = f"{suggest(name, named)} A path to a .gbnf file works too."
        raise BadInput("unknown_grammar", f"There is no grammar {shorten(wanted)}.", hint)
    path = named.get(name) or absolute(wanted)
    # Twice the limit in characters leaves room for UTF-16.
    return GrammarFile(name if name in named else wanted, path, read_text(path, 2 * MAX_CHARS + 2))


def load_built_in(name: str) -> GrammarFile:
    """Never a user's file of the same name: a mistake in that must not roll a healthy stack back."""
    path = built_in("grammars") / f"{name}.gbnf"
    return GrammarFile(name, path, path.read_text(encoding="utf-8"))
