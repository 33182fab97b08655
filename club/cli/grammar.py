"""club grammar."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from club.catalog.grammars import GrammarFile, grammar_paths, load_grammar
from club.cli import completing, output
from club.cli.grammars import chosen_grammar, explaining, form_options
from club.cli.options import json_option
from club.engines import ENGINES
from club.errors import BadInput, ClubError
from club.files import write_text
from club.gbnf.dialect import Finding, GrammarError
from club.gbnf.emit import emit
from club.gbnf.lint import dead_ends, objections
from club.gbnf.weaknesses import Assessment, assess
from club.paths import Home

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
        output.say(ctx.get_help())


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
        output.say(f"\n{_FIGURES_NOTE}\n`club grammar show G` has each one's credit, text and requests to paste.")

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
    about = _described(file)

    def for_people() -> None:
        output.say(f"{file.name}{': ' if about['summary'] else ''}{about['summary']}", bold=True)
        if about["credit"]:
            output.say(about["credit"])
        if about["figures"]:
            output.say("HumanEval+ {}, LiveCodeBench {}, {} think tokens.".format(*_figure_cells(about["figures"])))
            output.say(_FIGURES_NOTE)
        output.say(f"{_bound(assessment)}\n\n{file.rules_text}")
        for title, text in ((f"curl, for {requests.where}", requests.curl), ("The OpenAI SDK", requests.python)):
            output.say(f"\n# {title}", bold=True)
            output.say(text)

    data = {"text": file.rules_text, "max_think_chars": assessment.max_think_chars, **asdict(requests)}
    output.result(as_json, about | data, for_people)


def _bound(assessment: Assessment) -> str:
    if assessment.unbounded_rule:
        return f"Think block: unbounded, because of the rule {assessment.unbounded_rule}."
    if assessment.max_think_chars is None:
        return "Think block: none."
    return f"Think block: at most {assessment.max_think_chars:,} characters."


@grammar.command()
@click.argument("g", shell_complete=completing.grammars)
@click.option("--engine", type=_ENGINE, help="Check for this engine only.")
@form_options
@json_option
def check(g: str, engine: str | None, as_published: bool, line_limit: int | None, as_json: bool) -> None:
    """Find what an engine would refuse or misread in G, and how long it lets a model think."""
    file = chosen_grammar(g, as_published, line_limit)
    engines = [ENGINES[engine]] if engine else list(ENGINES.values())
    assessment = None
    try:
        assessment = assess(file.source)
        findings = [found for each in engines for found in objections(file.source, each.dialect)]
        findings += dead_ends(file.source) + assessment.warnings
    except GrammarError as error:
        findings = list(error.findings)
    findings.sort(key=lambda finding: (finding.line, finding.column))
    if not as_json:
        _print_findings(file, findings, assessment)
    data = {
        "problems": [asdict(finding) for finding in findings],
        "max_think_chars": assessment and assessment.max_think_chars,
        "unbounded_rule": assessment and assessment.unbounded_rule,
    }
    if errors := [finding for finding in findings if finding.severity == "error"]:
        raise ClubError("bad_grammar", f"{file.name} has {len(errors)} error(s).", _mend(file, errors), **data)
    titles = " and ".join(each.title for each in engines)
    output.result(as_json, data, lambda: output.say(f"{file.name} is valid for {titles}."))


def _print_findings(file: GrammarFile, findings: list[Finding], assessment: Assessment | None) -> None:
    for found in findings:
        output.say(f"{file.name}:{found.line}:{found.column}: ", end="")
        output.say(found.severity, end="", fg="red" if found.severity == "error" else "yellow")
        output.say(f"{f' ({found.engine})' if found.engine else ''}: {found.message}\n    fix: {found.fix}")
    if assessment:
        output.say(_bound(assessment))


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
    """Print G in an engine's dialect: the same language, without comments and unused rules."""
    file = chosen_grammar(g, as_published, line_limit)
    if path and path.exists():
        raise BadInput("would_overwrite", f"{path} exists, and converting drops comments.", "Give another name.")
    with explaining(file, ClubError):
        text = emit(file.source.grammar, ENGINES[engine].dialect)
    if path:
        write_text(path, text)
    data = {"engine": engine, "grammar": text, "path": path}
    output.result(as_json, data, lambda: output.say(f"Wrote {path}") if path else output.document(text))
