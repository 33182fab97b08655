"""club bench."""

import click

from club.cli import output
from club.cli.commands.bench_report import report
from club.cli.commands.bench_run import run


@click.group("bench", commands=[run, report], no_args_is_help=False, invoke_without_command=True)
@click.pass_context
def command(ctx: click.Context) -> None:
    """Compare ways of thinking on coding problems or your own prompts: accuracy, tokens and time."""
    if ctx.invoked_subcommand is None:
        output.stdout(ctx.get_help())
