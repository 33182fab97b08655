"""Options that several commands share, and the `Club` that they call."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import click

from club import Club
from club.cli import completing
from club.cli.live import Live

F = TypeVar("F", bound=Callable[..., Any])
FILE = click.Path(path_type=Path)

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object on stdout.")
queue_option = click.option("--queue", is_flag=True, help="Wait for another switch to finish instead of refusing.")
now_option = click.option("--now", is_flag=True, help="Do not wait for running requests to finish.")
card_option = click.option(
    "--card", metavar="CARDS", help='Use these cards instead of your own, as in "2x RTX 3090" or "24GB".'
)
kube_option = click.option("--kube", metavar="CONTEXT[/NAMESPACE]", help="On this Kubernetes cluster, not on this rig.")
stack_argument = click.argument("stack", required=False, shell_complete=completing.variants)
stack_option = click.option("--stack", metavar="NAME", help="Which stack, by variant or port, if several run.")


class _CommandLineClub(Club):
    def own_process(self) -> None:
        self._context.owns_process = True


@contextmanager
def running_club(env_file: Path | None = None, may_ask: bool = False, live: Live | None = None) -> Iterator[Club]:
    """Shows its progress until the block ends. With `may_ask`, it puts questions to a user at a terminal."""
    live = live or Live()
    is_attended = may_ask and all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr))
    club = _CommandLineClub(env_file=env_file, on_event=live, confirm=live.confirm if is_attended else None)
    club.own_process()
    try:
        yield club
    finally:
        live.clear()


def temperature(typed: str) -> float:
    """click's own range lets nan through."""
    from club.settings.values import number

    return float(number(0, 2)(str(typed)))


def variant_argument(**options: Any) -> Callable[[F], F]:
    return click.argument("variant", shell_complete=completing.variants, **options)


def settings_options(command: F) -> F:
    env_file = click.option("--env-file", type=FILE, help="Read settings from this .env file.")
    settings = click.option(
        "--set",
        "settings",
        multiple=True,
        metavar="KEY=VALUE",
        shell_complete=completing.settings,
        help="Override a setting. `club show VARIANT` lists them.",
    )
    return settings(env_file(command))


def server_options(command: F) -> F:
    url = click.option("--url", metavar="URL", help="Use this vLLM or llama.cpp server instead of club's stack.")
    key = click.option("--api-key", metavar="KEY", help="Its key. CLUB_API_KEY keeps it out of your shell's history.")
    return url(key(command))


def grammar_form_options(command: F) -> F:
    published = click.option(
        "--as-published", is_flag=True, help="Use the grammar as first published: no line limit, ASCII answers."
    )
    limit = click.option(
        "--line-limit", type=int, metavar="N", help="Most characters in a line. On vLLM, a quarter as many tokens."
    )
    return published(limit(command))
