"""club down."""

from collections import Counter
from typing import TYPE_CHECKING

import click

from club.cli import output
from club.cli.commands.status import print_club3090_containers
from club.cli.options import json_option, kube_option, now_option, queue_option, running_club, stack_argument

if TYPE_CHECKING:
    from club.results import DownResult


@click.command("down")
@stack_argument
@now_option
@queue_option
@kube_option
@json_option
def command(stack: str | None, now: bool, queue: bool, kube: str | None, as_json: bool) -> None:
    """Stop every stack, or STACK (a variant or a port), and remove its containers, the previous one too."""
    with running_club() as club:
        result = club.down(stack, now=now, queue=queue, kube=kube)
    output.result(as_json, result, lambda: _print(result))


def _print(result: "DownResult") -> None:
    if result.stopped:
        output.stdout(f"Stopped {' and '.join(result.stopped)}.")
    for variant in (Counter(result.removed) - Counter(result.stopped)).elements():
        output.stdout(f"Removed {variant}, which was not running.")
    if not (result.stopped or result.removed):
        output.stdout("No stack of club's was running.")
    print_club3090_containers(result.originals)
