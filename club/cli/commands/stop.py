"""club stop."""

from typing import TYPE_CHECKING, Any

import click

from club.cli import output
from club.cli.options import json_option, now_option, queue_option, running_club, stack_argument

if TYPE_CHECKING:
    from club.results import StopResult


@click.command("stop")
@stack_argument
@now_option
@queue_option
@click.option("--idle", is_flag=True, help="Only if no request is running; the gateway starts it again on the next.")
@json_option
def command(stack: str | None, as_json: bool, **options: Any) -> None:
    """Free the cards, and keep the stack for `club start`. STACK is a variant or a port."""
    with running_club() as club:
        result = club.stop(stack, **options)
    output.result(as_json, result, lambda: _print(result))


def _print(result: "StopResult") -> None:
    if not result.stacks:
        output.stdout("Nothing was stopped.")
        return
    freed = "" if result.freed_mib is None else f" {result.freed_mib:,} MiB of VRAM are free again."
    names = " and ".join(stack.variant for stack in result.stacks)
    done = f"Put {names} to sleep." if result.asleep else f"Stopped {names}."
    output.stdout(done + freed + (" `club start` brings it back." if result.can_start else ""))
