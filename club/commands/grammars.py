"""`club grammar`."""

import shlex
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import msgspec

from club.base.files import write_text
from club.commands.context import Context
from club.commands.grammar_choice import GrammarChoice, grammar_errors
from club.engines import ENGINES, Engine
from club.errors import BadInput, ClubError, shorten, suggest
from club.gbnf.cost import slow_shapes
from club.gbnf.dialect import Finding, GrammarError
from club.gbnf.emit import emit
from club.gbnf.fast import fast_form, has_token_limits
from club.gbnf.lint import dead_ends, objections
from club.gbnf.weaknesses import Assessment, ThinkLimit, assess, think_limit
from club.thinking.grammars import GrammarFile, grammar_paths, load_grammar


@dataclass(frozen=True)
class GrammarSummary:
    name: str
    path: Path
    summary: str
    credit: str
    figures: dict[str, Any] | None  # club-3090's results for the published form


@dataclass(frozen=True)
class GrammarDetails(GrammarSummary):
    text: str
    max_think_chars: int | None
    think_block: str  # its longest length, in words
    engine: str
    where: str  # the server that the two requests are for
    curl: str
    python: str


@dataclass(frozen=True)
class GrammarCheck:
    name: str
    problems: list[Finding]
    max_think_chars: int | None
    engines: dict[str, ThinkLimit]
    unbounded_rule: str | None
    think_block: str | None  # its longest length, in words

    def raise_if_failed(self) -> None:
        errors = [problem for problem in self.problems if problem.severity == "error"]
        if not errors:
            return
        convert_command = f"club grammar convert {shlex.quote(self.name)} --engine {errors[0].engine}"
        hint = next((error.fix for error in errors if not error.engine), f"`{convert_command}` rewrites it.")
        raise ClubError("bad_grammar", f"{self.name} has {len(errors)} error(s).", hint, **asdict(self))


@dataclass(frozen=True)
class ConvertedGrammar:
    engine: str
    grammar: str
    path: Path | None


def list_grammars(context: Context) -> list[GrammarSummary]:
    found = []
    for name in grammar_paths(context.home):
        try:
            found.append(_summarise(load_grammar(context.home, name)))
        except ClubError as error:
            context.progress.warn(str(error))
    return found


def show(context: Context, choice: GrammarChoice, engine_name: str | None) -> GrammarDetails:
    from club.commands.snippets import snippets

    file = choice.load(context.home)
    with grammar_errors(file):
        assessment = assess(file.source)
        requests = snippets(context, file, engine_name and _engine(engine_name).name)
    limits = _limits(file, [ENGINES[requests.engine]], assessment)
    return GrammarDetails(
        **asdict(_summarise(file)),
        text=file.rules_text,
        max_think_chars=_most_chars(limits),
        think_block=_describe_limit(assessment, limits),
        **asdict(requests),
    )


def check(context: Context, choice: GrammarChoice, engine_name: str | None) -> GrammarCheck:
    file = choice.load(context.home)
    engines = [_engine(engine_name)] if engine_name else list(ENGINES.values())
    try:
        assessment = assess(file.source)
        findings = [found for engine in engines for found in objections(file.source, engine.dialect)]
        findings += dead_ends(file.source) + assessment.warnings
        for engine in engines:
            if engine.dialect.has_slow_shapes and not file.is_built_in:  # club only hands those out in their fast form
                findings += slow_shapes(file.source, engine.name)
        limits = _limits(file, engines, assessment)
    except GrammarError as error:
        return GrammarCheck(file.name, _in_order(error.findings), None, {}, None, None)
    think_block = _describe_limit(assessment, limits)
    return GrammarCheck(
        file.name, _in_order(findings), _most_chars(limits), limits, assessment.unbounded_rule, think_block
    )


def convert(context: Context, choice: GrammarChoice, engine_name: str, path: Path | None) -> ConvertedGrammar:
    engine = _engine(engine_name)
    file = choice.load(context.home)
    if path and path.exists():
        raise BadInput("would_overwrite", f"{path} exists, and converting drops comments.", "Give another name.")
    with grammar_errors(file, ClubError):
        text = emit(fast_form(file.source.grammar, engine.dialect), engine.dialect)
    if path:
        write_text(path, text)
    return ConvertedGrammar(engine.name, text, path)


def _engine(name: str) -> Engine:
    if name.lower() not in ENGINES:
        raise BadInput("usage", f"There is no engine {shorten(name)}.", suggest(name, ENGINES))
    return ENGINES[name.lower()]


def _summarise(file: GrammarFile) -> GrammarSummary:
    about = file.about
    figures = msgspec.to_builtins(about.figures) if about.figures else None
    return GrammarSummary(file.name, file.path, about.summary, about.credit, figures)


def _in_order(findings: Sequence[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: (finding.line, finding.column))


def _limits(file: GrammarFile, engines: Sequence[Engine], assessment: Assessment) -> dict[str, ThinkLimit]:
    """By engine. Tokens are given only where the engine counts them."""
    limits = {}
    for engine in engines:
        form = fast_form(file.source.grammar, engine.dialect)
        if has_token_limits(form):
            limits[engine.name] = think_limit(form)
        else:
            chars = assessment.max_think_chars if form is file.source.grammar else think_limit(form).max_think_chars
            limits[engine.name] = ThinkLimit(chars, None)
    return limits


def _most_chars(limits: dict[str, ThinkLimit]) -> int | None:
    return max((limit.max_think_chars for limit in limits.values() if limit.max_think_chars is not None), default=None)


def _describe_limit(assessment: Assessment, limits: dict[str, ThinkLimit]) -> str:
    if assessment.unbounded_rule:
        return f"unbounded, because of the rule {assessment.unbounded_rule}"
    if assessment.max_think_chars is None:
        return "none"
    sizes = {ENGINES[name].title: _size(limit) for name, limit in limits.items()}
    if len(set(sizes.values())) == 1:
        return f"at most {next(iter(sizes.values()))}"
    return "at most " + ", and ".join(f"{size} on {title}" for title, size in sizes.items())


def _size(limit: ThinkLimit) -> str:
    return f"{limit.max_think_tokens:,} tokens" if limit.max_think_tokens else f"{limit.max_think_chars:,} characters"
