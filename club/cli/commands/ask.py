"""club ask."""

import sys
from typing import TYPE_CHECKING, Any

import click

from club import events
from club.cli import completing, layout, output
from club.cli.live import Live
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
from club.errors import BadInput

if TYPE_CHECKING:
    from club.results import AskResult, Usage


class _Streaming(Live):
    """The answer goes to stdout and the thinking to stderr, so that a pipe gets the answer alone."""

    _last: events.Generated | None = None

    def print(self, event: events.Event) -> None:
        if not isinstance(event, events.Generated):
            self.end_line()
            super().print(event)
            return
        if self._last and self._last.channel != event.channel:
            self.end_line()
            output.write(sys.stderr, "\n")
        self._write(event)

    def end_line(self) -> None:
        if self._last and not self._last.text.endswith("\n"):
            self._write(events.Generated(self._last.channel, "\n"))

    def _write(self, piece: events.Generated) -> None:
        self._last = piece
        if piece.channel == "reasoning":
            output.write(sys.stderr, output.styled(sys.stderr, piece.text, dim=True))
        else:
            output.stdout(piece.text, end="")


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
    streaming = _Streaming()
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
        output.stderr("", "\n" + ", ".join(_figures(result.usage)), dim=True)
        return
    both = (result.free, result)
    rows = [
        [each.reasoning for each in both],
        [each.content or "(no answer)" for each in both],
        ["\n".join(_figures(each.usage)) for each in both],
    ]
    layout.side_by_side([each.thinking.upper() for each in both], rows)


def _figures(usage: "Usage") -> list[str]:
    figures = [] if usage.think_tokens is None else [f"{usage.think_tokens} think tokens"]
    figures += [f"{usage.completion_tokens} in all", f"{usage.seconds:.1f} s"]
    if usage.tokens_per_second:
        figures.append(f"{usage.tokens_per_second:.1f} tokens/s")
    if usage.draft_acceptance is not None:
        figures.append(f"{usage.draft_acceptance:.0%} of drafts accepted")
    return figures
