"""club rollback."""

from typing import Any

import click

from club.cli import output
from club.cli.commands.switch import print_serving
from club.cli.options import json_option, kube_option, now_option, queue_option, running_club, stack_argument


@click.command("rollback")
@stack_argument
@click.option("--force", is_flag=True, help="Go ahead even if VRAM looks too short.")
@now_option
@queue_option
@kube_option
@json_option
def command(stack: str | None, as_json: bool, **flags: Any) -> None:
    """Go back to what the latest stack, or STACK (a variant or a port), replaced."""
    with running_club(may_ask=not as_json) as club:
        result = club.rollback(stack, **flags)
    output.result(as_json, result, lambda: print_serving(result))
    output.gate_warnings(result.gates)
