"""club demo."""

import click

from club.cli import output
from club.cli.options import json_option, running_club


@click.command("demo")
@json_option
def command(as_json: bool) -> None:
    """Take a tour that needs no GPU: a real switch, the gates, and a rollback. It touches no stack of yours."""
    with running_club() as club:
        result = club.demo()
    closing = "\nThe gates passed the good stack and caught the broken one. Next: `club list`."
    output.result(as_json, result, lambda: output.stdout(closing))
