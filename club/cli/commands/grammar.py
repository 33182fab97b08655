"""club grammar."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from club.cli import completing, layout, output
from club.cli.options import FILE, grammar_form_options, json_option, running_club
from club.engines import ENGINES

if TYPE_CHECKING:
    from club.results import GrammarCheck, GrammarDetails, GrammarSummary

_ENGINE = click.Choice(list(ENGINES), case_sensitive=False)
_FIGURES_NOTE = (
    "Figures: club-3090's, for Qwen3.6-27B on a patched vLLM; free thinking had 90.2%, 38% and 3168 tokens."
    " They apply to --as-published only, and the three grammars are within noise of each other."
)
_grammar_argument = click.argument("g", shell_complete=completing.grammars)


@click.group("grammar", no_args_is_help=False, invoke_without_command=True)
@click.pass_context
def command(ctx: click.Context) -> None:
    """Check, convert and use thinking grammars. G is a name or a .gbnf file."""
    if ctx.invoked_subcommand is None:
        output.stdout(ctx.get_help())


@command.command("list")
@json_option
def list_grammars(as_json: bool) -> None:
    """List the built-in grammars and your own."""
    with running_club() as club:
        grammars = club.grammar_list()
    output.result(as_json, {"grammars": [asdict(grammar) for grammar in grammars]}, lambda: _print_list(grammars))


def _print_list(grammars: Sequence["GrammarSummary"]) -> None:
    rows = [[grammar.name, *_figure_cells(grammar), grammar.summary] for grammar in grammars]
    layout.table([["GRAMMAR", "HUMANEVAL+", "LIVECODEBENCH", "THINK TOKENS", "SHAPE"], *rows])
    output.stdout()
    output.stdout(_FIGURES_NOTE)
    output.stdout("`club grammar show G` has each one's credit, text and requests to paste.")


def _figure_cells(grammar: "GrammarSummary") -> list[str]:
    return [str(value) for value in grammar.figures.values()] if grammar.figures else ["-"] * 3


@command.command()
@_grammar_argument
@click.option("--engine", type=_ENGINE, help="Write the requests for this engine, not the one that runs.")
@grammar_form_options
@json_option
def show(g: str, as_json: bool, **options: Any) -> None:
    """Show G, with requests to paste for the running engine."""
    with running_club() as club:
        grammar = club.grammar_show(g, **options)
    output.result(as_json, grammar, lambda: _print_details(grammar))


def _print_details(grammar: "GrammarDetails") -> None:
    output.stdout(f"{grammar.name}: {grammar.summary}" if grammar.summary else grammar.name, bold=True)
    if grammar.credit:
        output.stdout(grammar.credit)
    if grammar.figures:
        output.stdout("HumanEval+ {}, LiveCodeBench {}, {} think tokens.".format(*_figure_cells(grammar)))
        output.stdout(_FIGURES_NOTE)
    output.stdout(f"Think block: {grammar.think_block}.\n")
    output.verbatim(grammar.text)
    output.stdout(f"\n# curl, for {grammar.where}", bold=True)
    output.verbatim(grammar.curl)
    output.stdout("\n# The OpenAI SDK", bold=True)
    output.verbatim(grammar.python)


@command.command()
@_grammar_argument
@click.option("--engine", type=_ENGINE, help="Check for this engine only.")
@grammar_form_options
@json_option
def check(g: str, as_json: bool, **options: Any) -> None:
    """Find what an engine would refuse or misread in G, and how long it lets a model think."""
    with running_club() as club:
        result = club.grammar_check(g, **options)
    if not as_json:
        _print_check(result)
    result.raise_if_failed()
    titles = " and ".join(ENGINES[name].title for name in result.engines)
    output.result(as_json, result, lambda: output.stdout(f"{result.name} is valid for {titles}."))


def _print_check(result: "GrammarCheck") -> None:
    for problem in result.problems:
        engine = f" ({problem.engine})" if problem.engine else ""
        place = f"{result.name}:{problem.line}:{problem.column}"
        colour = "red" if problem.severity == "error" else "yellow"
        output.stdout(f"{place}: {problem.severity}{engine}: {problem.message}", fg=colour)
        output.stdout(problem.fix, "    fix: ")
    if result.think_block:
        output.stdout(f"Think block: {result.think_block}.")


@command.command()
@_grammar_argument
@click.option("--engine", type=_ENGINE, required=True, help="The engine to write it for.")
@click.option("-o", "--output", "path", type=FILE, metavar="FILE", help="Write a new file.")
@grammar_form_options
@json_option
def convert(g: str, path: Path | None, as_json: bool, **options: Any) -> None:
    """Print G in the form that an engine accepts and runs fast, without comments and unused rules."""
    with running_club() as club:
        converted = club.grammar_convert(g, output=path, **options)
    output.result(
        as_json, converted, lambda: output.stdout(f"Wrote {path}") if path else output.document(converted.grammar)
    )
