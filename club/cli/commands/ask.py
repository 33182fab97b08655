"""club ask."""

from typing import TYPE_CHECKING, Any

import click

from club.cli import completing, layout, output
from club.cli.options import (
    FILE,
    grammar_form_options,
    json_option,
    running_club,
    server_options,
    stack_option,
    temperature,
)
from club.cli.piped import read_piped
from club.cli.replies import Streaming, figures
from club.errors import BadInput

if TYPE_CHECKING:
    from club.results import AskResult


@click.command("ask")
@click.argument("text", nargs=-1)
@click.option(
    "--grammar", metavar="G", shell_complete=completing.grammars, help="Make the thinking follow this name or file."
)
@grammar_form_options
@click.option("--budget", type=click.IntRange(0, 10**6), metavar="N", help="Stop thinking after N tokens.")
@click.option("--no-think", is_flag=True, help="Answer without thinking.")
@click.option("--schema", type=FILE, metavar="FILE", help="Answer in JSON that matches this JSON Schema.")
@click.option("--system", metavar="TEXT", help="The system message. Default: one that describes the grammar.")
@click.option("--compare", is_flag=True, help="Ask twice, with free and with bounded thinking.")
@click.option(
    "--max-tokens",
    type=click.IntRange(2, 10**7),
    metavar="N",
    help="Longest reply, thinking included. Default: 8192, or half the context.",
)
@click.option("--temperature", type=temperature, metavar="T", help="Sampling temperature. Default: the server's.")
@stack_option
@server_options
@json_option
def command(text: tuple[str, ...], no_think: bool, as_json: bool, **options: Any) -> None:
    """Ask one question, and stream the thinking and the answer. Text that is piped in is sent after the question."""
    question = _question(text)
    streaming = Streaming()
    try:
        with running_club(live=None if as_json else streaming) as club:
            result = club.ask(question, think=not no_think, **options)
    finally:
        streaming.end_line()
    if not as_json:
        _print_summary(result)
    result.raise_if_failed()
    output.result(as_json, result.as_json())


def _question(words: tuple[str, ...]) -> str:
    names_stdin = words[-1:] == ("-",)
    typed = " ".join(words[:-1] if names_stdin else words)
    piped = read_piped(from_terminal_too=names_stdin)
    if not words and not piped:
        raise BadInput("usage", "There is nothing to ask.", "Give a question, or pipe one in.")
    return "\n\n".join(part for part in (typed, piped) if part.strip())


def _print_summary(result: "AskResult") -> None:
    if result.free is None:
        output.stderr("", "\n" + ", ".join(figures(result.usage)), dim=True)
        return
    both = (result.free, result)
    rows = [
        [each.reasoning for each in both],
        [each.content or "(no answer)" for each in both],
        ["\n".join(figures(each.usage)) for each in both],
    ]
    layout.side_by_side([each.thinking.upper() for each in both], rows)
