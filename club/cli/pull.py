"""pull."""

from dataclasses import asdict
from pathlib import Path

import click

from club.cli import output
from club.cli.live import Live
from club.cli.options import json_option, resolved, resolver, settings_options, variant_argument
from club.errors import Interrupted
from club.supply.pull import Supply


@click.command()
@variant_argument()
@click.option("--only", type=click.Choice(["weights", "image"], case_sensitive=False), help="Leave the other out.")
@click.option("--verify", is_flag=True, help="Read the weights that are there, and replace any with a wrong checksum.")
@click.option("--latest", is_flag=True, help="Take the repository's main branch, not the pinned revision.")
@settings_options
@json_option
def pull(
    variant: str,
    only: str | None,
    verify: bool,
    latest: bool,
    assignments: tuple[str, ...],
    env_file: Path | None,
    as_json: bool,
) -> None:
    """Download the image and the weights of VARIANT. It resumes, and keeps what is there already."""
    among = resolver(assignments, env_file)
    blueprint = resolved(among, variant)
    with Live() as live:
        try:
            supplied = Supply(blueprint, among.home, among.environment, live).pull(only, verify, latest)
        except KeyboardInterrupt:
            raise Interrupted("interrupted", "Interrupted.", "Run it again: it resumes.") from None

    def for_people() -> None:
        rows = [[blueprint.settings.image, supplied.image, ""]] if supplied.image else []
        output.columns(
            [["WHAT", "STATE", "CHECKSUM"], *rows, *([f.path, f.status, f.checksum] for f in supplied.files)]
        )
        if not verify and any(file.status == "present" and file.checksum == "unverified" for file in supplied.files):
            output.say("Only the headers of what was present were read; --verify reads all of it.")
        if not only:
            output.say(f"Next: {blueprint.command('switch')}")

    output.result(as_json, asdict(supplied), for_people)
