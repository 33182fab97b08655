"""club bench."""

import click

from club.cli import output
from club.cli.commands.bench_report import report
from club.cli.commands.bench_run import run


@click.group(commands=[run, report], no_args_is_help=False, invoke_without_command=True)
@click.pass_context
def bench(ctx: click.Context) -> None:
    """Measure what each way of thinking costs and buys, on coding problems."""
    if ctx.invoked_subcommand is None:
        output.stdout(ctx.get_help())
