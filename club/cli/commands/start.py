"""club start."""

from typing import Any

import click

from club.cli import output
from club.cli.commands.switch import print_serving
from club.cli.options import json_option, queue_option, running_club, stack_argument


@click.command("start")
@stack_argument
@click.option("--force", is_flag=True, help="Ignore the VRAM check.")
@queue_option
@click.option("--idle", is_flag=True, help="Only if it was stopped for being idle.")
@json_option
def command(stack: str | None, as_json: bool, **options: Any) -> None:
    """Bring a stopped stack back with the same settings, through its checks and gates."""
    with running_club() as club:
        result = club.start(stack, **options)
    unchanged = f"{result.variant} is running already."
    output.result(as_json, result, lambda: print_serving(result) if result.changed else output.stdout(unchanged))
    output.gate_warnings(result.gates)
