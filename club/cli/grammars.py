"""What the commands that take a grammar share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import click

from club.base.paths import Home
from club.errors import BadInput, ClubError
from club.gbnf.dialect import GrammarError
from club.gbnf.source import MAX_REPEAT
from club.thinking.grammars import GrammarFile, load_grammar

F = TypeVar("F", bound=Callable[..., Any])


def form_options(command: F) -> F:
    published = click.option("--as-published", is_flag=True, help="The original language, without the hardening.")
    limit = click.option(
        "--line-limit",
        type=click.IntRange(1, MAX_REPEAT),
        metavar="N",
        help="Characters in a line; on vLLM, a quarter as many tokens.",
    )
    return published(limit(command))


def chosen_grammar(wanted: str, as_published: bool, line_limit: int | None) -> GrammarFile:
    file = load_grammar(Home.locate(), wanted)
    if as_published and line_limit:
        raise BadInput("usage", "The published grammars have no line limit.", "Use --as-published or --line-limit.")
    with explaining(file):
        return file.as_published() if as_published else file.with_line_limit(line_limit) if line_limit else file


@contextmanager
def explaining(file: GrammarFile | None, kind: type[ClubError] = BadInput) -> Iterator[None]:
    try:
        yield
    except GrammarError as error:
        raise kind("bad_grammar", f"{file.name if file else 'The schema'}, {error}", error.findings[0].fix) from None
