"""demo."""

import os
from dataclasses import asdict

import click

from club.base.paths import Home
from club.cli import output
from club.cli.live import Live
from club.cli.options import json_option
from club.demo.tour import Tour


@click.command()
@json_option
def demo(as_json: bool) -> None:
    """Take a tour that needs no GPU: a real switch, the gates, and a rollback. It touches no stack of yours."""
    with Live() as live:
        toured = Tour(Home.locate(), os.environ.get("COMPOSE_BIN"), live, live.heading).run()
    closing = "\nThe gates passed the good stack and caught the broken one. Next: `club list`."
    output.result(as_json, asdict(toured), lambda: output.stdout(closing))
