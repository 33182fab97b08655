"""club logs."""

import click

from club.cli import output
from club.cli.options import json_option, kube_option, running_club, stack_argument
from club.errors import BadInput


@click.command("logs")
@stack_argument
@click.option("-n", "--tail", type=click.IntRange(0, 10**9), metavar="N", help="Only the last N lines.")
@click.option("-f", "--follow", is_flag=True, help="Keep printing new lines.")
@kube_option
@json_option
def command(stack: str | None, tail: int | None, follow: bool, kube: str | None, as_json: bool) -> None:
    """Print the log of the engine's latest boot.

    STACK is a variant or a port; with --kube, a variant, a node or a pod.
    """
    if follow and as_json:
        raise BadInput("usage", "--follow never ends, and --json prints one object.", "Give one of them.")
    with running_club() as club:
        log = club.logs(stack, tail=tail, follow=follow, kube=kube)
    if as_json:
        output.result(as_json, {"variant": log.variant, "lines": list(log.lines)})
        return
    for line in log.lines:
        click.echo(output.printable(click.unstyle(line)))  # click ends quietly when a pipe closes, as `| head` needs
