"""ask."""

import itertools
import shutil
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from club.base.files import read_text
from club.cli import completing, output
from club.cli.grammars import chosen_grammar, explaining, form_options
from club.cli.live import Live
from club.cli.options import json_option, temperature
from club.cli.target import Target, find_target, target_options
from club.engines.streams import Piece
from club.errors import BadInput, ClubError
from club.settings.values import BUDGET_MESSAGE
from club.thinking import ask as asking
from club.thinking.budget import count_slack
from club.thinking.grammars import DEFAULT_GRAMMAR
from club.thinking.request import ThinkingMode, ThinkingRequest
from club.thinking.schema import read_schema

_MAX_QUESTION_BYTES = 4 * 1024 * 1024
_USUAL_MAX_TOKENS = 8192


@click.command()
@click.argument("text", nargs=-1, required=True)
@click.option(
    "--grammar",
    metavar="G",
    shell_complete=completing.grammars,
    help="Hold the thinking to this grammar: a name or a file.",
)
@form_options
@click.option("--budget", type=click.IntRange(0, 10**6), metavar="N", help="Cut thinking after N tokens; 0 is none.")
@click.option("--no-think", is_flag=True, help="Answer without thinking.")
@click.option("--schema", type=click.Path(path_type=Path), metavar="FILE", help="Answer in JSON that meets this.")
@click.option("--system", metavar="TEXT", help="Instead of the message that describes the grammar; '' for none.")
@click.option("--compare", is_flag=True, help="Ask twice: thinking freely, and bounded.")
@click.option("--max-tokens", type=click.IntRange(2, 10**7), metavar="N", help="Default: 8192, or half the context.")
@click.option("--temperature", type=temperature, metavar="T", help="Default: the server's.")
@click.option("--stack", metavar="NAME", help="Which stack, by variant or port, if several run.")
@target_options
@json_option
def ask(text: tuple[str, ...], compare: bool, as_json: bool, **options: Any) -> None:
    """Ask one question (or - for standard input), and stream the thinking and the answer."""
    mode = _control(compare, **options)
    question = read_text(Path("/dev/stdin"), _MAX_QUESTION_BYTES) if text == ("-",) else " ".join(text)
    if not question.strip():
        raise BadInput("usage", "The question is empty.", "Give some text.")
    target = find_target(options["stack"], options["url"], options["api_key"])
    asker = _Asker(target, question, options["system"], options["max_tokens"], options["temperature"])
    with explaining(mode.grammar):
        thinking = ThinkingRequest(mode, target.client, target.spec.budget_message)
        asking.ensure_safe(mode, target.client, target.spec.budget)
        if thinking.caveat:
            output.warn(f"{thinking.caveat.message} {thinking.caveat.hint}")
        if mode.budget and target.spec.budget:
            output.warn(f"The server has a budget of {target.spec.budget}, which outranks yours on older builds.")
        if compare:
            _compare(asker, thinking, as_json)
        else:
            _single(asker, thinking, as_json)


def _control(compare: bool, grammar: str | None, budget: int | None, no_think: bool, **options: Any) -> ThinkingMode:
    path, as_published, line_limit = options["schema"], options["as_published"], options["line_limit"]
    wants_bound = (path or compare) and not no_think and budget is None
    if grammar is None and (wants_bound or as_published or line_limit):
        grammar = DEFAULT_GRAMMAR
    file = None if grammar is None else chosen_grammar(grammar, as_published, line_limit)
    return ThinkingMode(False if no_think else None, file, budget, path and read_schema(read_text(path), str(path)))


@dataclass(frozen=True)
class _Asker:
    target: Target
    question: str
    system: str | None
    max_tokens: int | None
    temperature: float | None

    def ask(self, thinking: ThinkingRequest, show: "_Printer | None") -> asking.Answer:
        client = self.target.client
        system = thinking.mode.system if self.system is None else self.system
        messages = [{"role": "system", "content": system}] if system else []
        body: dict[str, Any] = {
            "messages": [*messages, {"role": "user", "content": self.question}],
            "max_tokens": self.max_tokens or min(_USUAL_MAX_TOKENS, (client.context or _USUAL_MAX_TOKENS) // 2),
        }
        if self.temperature is not None:
            body["temperature"] = self.temperature
        return asking.ask(client, thinking, body, show or (lambda _: None))

    def judge(self, thinking: ThinkingRequest, answer: asking.Answer, data: dict[str, Any]) -> None:
        if problem := asking.shortfall(self.target.client, thinking, answer):
            raise ClubError(problem.code, problem.message, problem.hint, **data)
        budget, reply = thinking.mode.budget, answer.reply
        was_cut = budget and abs((answer.think_tokens or 0) - budget) <= count_slack(budget)
        if was_cut and not self.target.stack and BUDGET_MESSAGE.strip() not in reply.reasoning:
            output.warn("This server cut the thinking without a closing message, which costs accuracy.")
        if reply.finish_reason == "length":
            output.warn("The reply was cut off at the token limit; --max-tokens raises it.")


class _Printer:
    """The answer goes to stdout and the thinking to stderr, so that a pipe gets the answer alone."""

    def __init__(self) -> None:
        self._last: Piece | None = None

    def __call__(self, piece: Piece) -> None:
        if self._last and self._last[0] != piece[0]:
            self.end_line()
            output.write(sys.stderr, "\n")
        self._last = piece
        self._write(piece[1])

    def end_line(self) -> None:
        if self._last and not self._last[1].endswith("\n"):
            self._write("\n")

    def _write(self, text: str) -> None:
        if self._last and self._last[0] == "reasoning":
            output.write(sys.stderr, output.styled(sys.stderr, text, dim=True))
        else:
            output.stdout(text, end="")


def _single(asker: _Asker, thinking: ThinkingRequest, as_json: bool) -> None:
    printer = _Printer()
    try:
        answer = asker.ask(thinking, None if as_json else printer)
    finally:
        printer.end_line()
    if not as_json:
        output.stderr("", "\n" + ", ".join(_figures(answer)), dim=True)
    asker.judge(thinking, answer, _as_data(answer))
    output.result(as_json, _as_data(answer), lambda: None)


def _compare(asker: _Asker, thinking: ThinkingRequest, as_json: bool) -> None:
    with Live() as live:
        live.working("Asking with free thinking")
        free = asker.ask(ThinkingRequest(ThinkingMode(think=True), asker.target.client), None)
        live.working("Asking with bounded thinking")
        bounded = asker.ask(thinking, None)
    data = {**_as_data(bounded), "free": _as_data(free)}
    mode = thinking.mode
    title = mode.grammar.name if mode.grammar else f"budget {mode.budget}" if mode.budget else "no thinking"
    if not as_json:
        _side_by_side("FREE", title.upper(), bold=True)
        _side_by_side(free.reply.reasoning, bounded.reply.reasoning, dim=True)
        _side_by_side(*(answer.reply.content or "(no answer)" for answer in (free, bounded)))
        _side_by_side(*("\n".join(_figures(answer)) for answer in (free, bounded)), dim=True)
    asker.judge(thinking, bounded, data)
    output.result(as_json, data, lambda: None)


def _side_by_side(left: str, right: str, **style: Any) -> None:
    width = max(20, (shutil.get_terminal_size().columns - 3) // 2)
    sides = [
        [row for line in output.printable(text).strip().split("\n") for row in textwrap.wrap(line, width) or [""]]
        for text in (left, right)
    ]
    for first, second in itertools.zip_longest(*sides, fillvalue=""):
        output.stdout(f"{first:<{width}} | {second}".rstrip(), **style)
    output.stdout(f"{'-' * width}-+-{'-' * width}", dim=True)


def _figures(answer: asking.Answer) -> list[str]:
    figures = [
        None if answer.think_tokens is None else f"{answer.think_tokens} think tokens",
        f"{answer.reply.completion_tokens} in all",
        f"{answer.seconds:.1f} s",
        answer.tokens_per_second and f"{answer.tokens_per_second:.1f} tokens/s",
        None if answer.draft_acceptance is None else f"{answer.draft_acceptance:.0%} of drafts accepted",
    ]
    return [figure for figure in figures if figure]


def _as_data(answer: asking.Answer) -> dict[str, Any]:
    reply = answer.reply
    usage = {
        "prompt_tokens": reply.usage.get("prompt_tokens"),
        "completion_tokens": reply.completion_tokens,
        "think_tokens": answer.think_tokens,
        "seconds": round(answer.seconds, 3),
        "tokens_per_second": answer.tokens_per_second,
        "draft_acceptance": answer.draft_acceptance,
    }
    return {
        "reasoning": reply.reasoning,
        "content": reply.content,
        "finish_reason": reply.finish_reason,
        "usage": usage,
    }
