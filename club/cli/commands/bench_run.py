"""club bench run."""

import shlex
from pathlib import Path
from typing import Any

import click

from club.cli import output
from club.cli.commands.bench_report import print_answers
from club.cli.options import FILE, json_option, running_club, server_options, stack_option, temperature
from club.cli.reports import print_report


@click.command()
@click.option(
    "-o",
    "--output",
    "folder",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Where results go. Give the same DIR again to resume.",
)
@click.option(
    "--problems",
    multiple=True,
    metavar="A,B",
    help="Problem sets: builtin (the default), humaneval+, lcb, or files.",
)
@click.option(
    "--prompts",
    multiple=True,
    type=FILE,
    metavar="FILE",
    help="Your own prompts, in place of coding problems: text, or JSON Lines with optional expected answers.",
)
@click.option(
    "--arms",
    multiple=True,
    default=["free,no-think,scratchpad"],
    show_default=True,
    metavar="A,B",
    help="Ways of thinking to compare: free, no-think, prompt-terse, budget-N, a grammar, NAME:published, or all.",
)
@click.option("--as-published", is_flag=True, help="Use every built-in grammar in its published form.")
@click.option("--limit", type=click.IntRange(1), metavar="N", help="Only the first N problems of each set.")
@click.option(
    "--max-tokens",
    type=click.IntRange(2, 10**7),
    metavar="N",
    help="Longest reply, thinking included. Default: 4096, or half the context.",
)
@click.option("--temperature", type=temperature, default=0, metavar="T", help="Sampling temperature. Default: 0.")
@click.option(
    "--parallel", type=click.IntRange(1, 256), default=1, metavar="N", help="Send N requests at once. Default: 1."
)
@click.option(
    "--time-limit",
    type=click.IntRange(1, 3600),
    metavar="S",
    help="Seconds that each answer's code may run. Default: 30.",
)
@click.option("--sandbox-image", metavar="IMAGE", help="Run the code in this image, which needs python3.")
@click.option("--unsafe-on-host", is_flag=True, help="Run the model's code as you, with no container.")
@stack_option
@server_options
@json_option
def run(folder: Path, as_json: bool, **options: Any) -> None:
    """Ask coding problems, or your own prompts, in each arm (way of thinking), and report."""
    with running_club() as club:
        report = club.bench_run(folder, **options)

    def as_text() -> None:
        print_answers(report)
        print_report(report)
        output.stdout(f"\nFor a page with every reply: club bench report {shlex.quote(str(folder))} --html report.html")

    output.result(as_json, report.data(), as_text)
