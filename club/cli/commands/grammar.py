"""club grammar."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from club.base.files import write_text
from club.base.paths import Home
from club.cli import completing, output
from club.cli.grammars import chosen_grammar, explaining, form_options
from club.cli.options import json_option
from club.engines import ENGINES, Engine
from club.errors import BadInput, ClubError
from club.gbnf.cost import slow_shapes
from club.gbnf.dialect import Finding, GrammarError
from club.gbnf.emit import emit
from club.gbnf.fast import fast_form, has_token_limits
from club.gbnf.lint import dead_ends, objections
from club.gbnf.weaknesses import Assessment, ThinkLimit, assess, think_limit
from club.thinking.grammars import GrammarFile, grammar_paths, load_grammar

_ENGINE = click.Choice(list(ENGINES), case_sensitive=False)
_FIGURES_NOTE = (
    "Figures: club-3090's, for Qwen3.6-27B on a patched vLLM; free thinking had 90.2%, 38% and 3168 tokens.\n"
    "They apply to --as-published only, and the three grammars are within noise of each other."
)


@click.group(no_args_is_help=False, invoke_without_command=True)
@click.pass_context
def grammar(ctx: click.Context) -> None:
    """Check, convert and use thinking grammars. G is a name or a .gbnf file."""
    if ctx.invoked_subcommand is None:
        output.stdout(ctx.get_help())


@grammar.command("list")
@json_option
def list_grammars(as_json: bool) -> None:
    """List the built-in grammars and your own."""
    home, found = Home.locate(), []
    for name in grammar_paths(home):
        try:
            found.append(_described(load_grammar(home, name)))
        except ClubError as error:
            output.warn(str(error))

    def for_people() -> None:
        rows = [[entry["name"], *_figure_cells(entry["figures"]), entry["summary"]] for entry in found]
        output.columns([["GRAMMAR", "HUMANEVAL+", "LIVECODEBENCH", "THINK TOKENS", "SHAPE"], *rows])
        output.stdout(f"\n{_FIGURES_NOTE}\n`club grammar show G` has each one's credit, text and requests to paste.")

    output.result(as_json, {"grammars": found}, for_people)


def _figure_cells(figures: dict[str, Any] | None) -> list[str]:
    return [str(value) for value in figures.values()] if figures else ["-"] * 3


def _described(file: GrammarFile) -> dict[str, Any]:
    import msgspec

    about = file.about
    figures = about.figures and msgspec.to_builtins(about.figures)
    return {"name": file.name, "path": file.path, "summary": about.summary, "credit": about.credit, "figures": figures}


@grammar.command()
@click.argument("g", shell_complete=completing.grammars)
@click.option("--engine", type=_ENGINE, help="Write the requests for this engine, not the one that runs.")
@form_options
@json_option
def show(g: str, engine: str | None, as_published: bool, line_limit: int | None, as_json: bool) -> None:
    """Show G, with requests to paste for the running engine."""
    from club.cli.snippets import snippets

    file = chosen_grammar(g, as_published, line_limit)
    with explaining(file):
        assessment, requests = assess(file.source), snippets(file, engine)
    limits = _limits(file, [ENGINES[requests.engine]], assessment)
    about = _described(file)

    def for_people() -> None:
        output.stdout(f"{file.name}{': ' if about['summary'] else ''}{about['summary']}", bold=True)
        if about["credit"]:
            output.stdout(about["credit"])
        if about["figures"]:
            output.stdout("HumanEval+ {}, LiveCodeBench {}, {} think tokens.".format(*_figure_cells(about["figures"])))
            output.stdout(_FIGURES_NOTE)
        output.stdout(f"{_bound(assessment, limits)}\n\n{file.rules_text}")
        for title, text in ((f"curl, for {requests.where}", requests.curl), ("The OpenAI SDK", requests.python)):
            output.stdout(f"\n# {title}", bold=True)
            output.stdout(text)

    data = {"text": file.rules_text, "max_think_chars": _most_chars(limits), **asdict(requests)}
    output.result(as_json, about | data, for_people)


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


def _bound(assessment: Assessment, limits: dict[str, ThinkLimit]) -> str:
    if assessment.unbounded_rule:
        return f"Think block: unbounded, because of the rule {assessment.unbounded_rule}."
    if assessment.max_think_chars is None:
        return "Think block: none."
    sizes = {
        ENGINES[name].title: f"{limit.max_think_tokens:,} tokens"
        if limit.max_think_tokens
        else f"{limit.max_think_chars:,} characters"
        for name, limit in limits.items()
    }
    if len(set(sizes.values())) == 1:
        return f"Think block: at most {next(iter(sizes.values()))}."
    return f"Think block: at most {', and '.join(f'{size} on {title}' for title, size in sizes.items())}."


@grammar.command()
@click.argument("g", shell_complete=completing.grammars)
@click.option("--engine", type=_ENGINE, help="Check for this engine only.")
@form_options
@json_option
def check(g: str, engine: str | None, as_published: bool, line_limit: int | None, as_json: bool) -> None:
    """Find what an engine would refuse or misread in G, and how long it lets a model think."""
    file = chosen_grammar(g, as_published, line_limit)
    engines = [ENGINES[engine]] if engine else list(ENGINES.values())
    assessment, limits = None, {}
    try:
        assessment = assess(file.source)
        findings = [found for each in engines for found in objections(file.source, each.dialect)]
        findings += dead_ends(file.source) + assessment.warnings
        for each in engines:
            if each.dialect.has_slow_shapes and not file.is_built_in:  # club only hands those out in their fast form
                findings += slow_shapes(file.source, each.name)
        limits = _limits(file, engines, assessment)
    except GrammarError as error:
        findings = list(error.findings)
    findings.sort(key=lambda finding: (finding.line, finding.column))
    if not as_json:
        _print_findings(file, findings)
        if assessment:
            output.stdout(_bound(assessment, limits))
    data = {
        "problems": [asdict(finding) for finding in findings],
        "max_think_chars": _most_chars(limits),
        "engines": {name: asdict(limit) for name, limit in limits.items()},
        "unbounded_rule": assessment and assessment.unbounded_rule,
    }
    if errors := [finding for finding in findings if finding.severity == "error"]:
        raise ClubError("bad_grammar", f"{file.name} has {len(errors)} error(s).", _mend(file, errors), **data)
    titles = " and ".join(each.title for each in engines)
    output.result(as_json, data, lambda: output.stdout(f"{file.name} is valid for {titles}."))


def _print_findings(file: GrammarFile, findings: list[Finding]) -> None:
    for found in findings:
        output.stdout(f"{file.name}:{found.line}:{found.column}: ", end="")
        output.stdout(found.severity, end="", fg="red" if found.severity == "error" else "yellow")
        output.stdout(f"{f' ({found.engine})' if found.engine else ''}: {found.message}\n    fix: {found.fix}")


def _mend(file: GrammarFile, errors: list[Finding]) -> str:
    import shlex

    if not all(error.engine for error in errors):
        return next(error.fix for error in errors if not error.engine)
    return f"`club grammar convert {shlex.quote(file.name)} --engine {errors[0].engine}` rewrites it."


@grammar.command()
@click.argument("g", shell_complete=completing.grammars)
@click.option("--engine", type=_ENGINE, required=True, help="The dialect to write.")
@click.option("-o", "--output", "path", type=click.Path(path_type=Path), metavar="FILE", help="Write a new file.")
@form_options
@json_option
def convert(g: str, engine: str, path: Path | None, as_published: bool, line_limit: int | None, as_json: bool) -> None:
    """Print G in an engine's dialect and its fast form, without comments and unused rules."""
    file = chosen_grammar(g, as_published, line_limit)
    if path and path.exists():
        raise BadInput("would_overwrite", f"{path} exists, and converting drops comments.", "Give another name.")
    with explaining(file, ClubError):
        dialect = ENGINES[engine].dialect
        text = emit(fast_form(file.source.grammar, dialect), dialect)
    if path:
        write_text(path, text)
    data = {"engine": engine, "grammar": text, "path": path}
    output.result(as_json, data, lambda: output.stdout(f"Wrote {path}") if path else output.document(text))
