"""club connect."""

import sys
from typing import TYPE_CHECKING, Any

import click

from club.cli import completing, output
from club.cli.options import json_option, running_club, stack_option
from club.cli.wrapping import wrap
from club.commands.connect.clients import CLIENTS, export_lines

if TYPE_CHECKING:
    from club.results import Connection


@click.command("connect", epilog=f"Clients: {', '.join(CLIENTS)}.")
@click.argument(
    "client", shell_complete=lambda _context, _parameter, typed: [name for name in CLIENTS if name.startswith(typed)]
)
@click.option(
    "--preset",
    metavar="NAME",
    shell_complete=completing.grammars,
    help="How the model thinks: a grammar, budget-N, think, no-think or none. Default: the best that works.",
)
@click.option("--write", is_flag=True, help="Change the client's config file, and keep a copy of the old one.")
@click.option("--url", metavar="URL", help="The address of a gateway on another machine.")
@stack_option
@json_option
def command(client: str, as_json: bool, **options: Any) -> None:
    """Print the set-up that makes CLIENT use your model through the gateway."""
    with running_club() as club:
        connection = club.connect(client, **options)
    output.result(as_json, connection, lambda: _print(connection))


def _print(connection: "Connection") -> None:
    """Where the variables are enough, all of it is valid in a shell."""
    _comment(
        f"{connection.client}: {connection.model} at {connection.url}, with a context of {connection.context:,} tokens"
    )
    for path in connection.written:
        _comment(f"Wrote {path}")
    if connection.replaced:
        _comment(f"These had other values: {', '.join(connection.replaced)}")
    for path in connection.backups:
        _comment(f"The earlier file is kept as {path}")
    if not (connection.written and connection.env_is_enough):
        for line in export_lines(connection.env):
            output.verbatim(line)
    for path, text in ({} if connection.written else connection.files).items():
        if connection.env_is_enough:
            _comment(f"With --write, this is saved in {path} instead.")
        else:
            _comment(f"Add this to {path}, or let club do it with --write:")
            output.verbatim(text)
    for note in connection.notes:
        _comment(note)


def _comment(text: str) -> None:
    for line in wrap(" ".join(text.split()), output.width_of(sys.stdout) or sys.maxsize, margin=2):
        output.verbatim(f"# {line}", dim=True)
