"""club pull."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from club.cli import layout, output
from club.cli.options import json_option, running_club, settings_options, variant_argument

if TYPE_CHECKING:
    from club.results import PullResult


@click.command("pull")
@variant_argument()
@click.option("--only", type=click.Choice(["weights", "image"], case_sensitive=False), help="Download only this.")
@click.option("--verify", is_flag=True, help="Check the checksums of downloaded weights, and replace bad files.")
@click.option("--latest", is_flag=True, help="Like --verify, but move on to the newest revision.")
@settings_options
@json_option
def command(variant: str, env_file: Path | None, as_json: bool, **options: Any) -> None:
    """Download the image and the weights of VARIANT. It resumes, and keeps what is there already."""
    with running_club(env_file) as club:
        pulled = club.pull(variant, **options)
    output.result(as_json, pulled, lambda: _print(pulled, was_compared=options["verify"] or options["latest"]))


def _print(pulled: "PullResult", was_compared: bool) -> None:
    rows = [[pulled.image, "-", pulled.image_name]] if pulled.image else []
    rows += [[file.status, file.checksum, file.path] for file in pulled.files]
    layout.table([["STATE", "CHECKSUM", "WHAT"], *rows])
    if any(file.status == "present" and file.checksum == "unverified" for file in pulled.files):
        more = (
            "No checksum is known, so damage inside a file would not show." if was_compared else "--verify reads all."
        )
        output.stdout(f"Only the headers of files that were already there were checked. {more}")
    if pulled.next_command:
        output.stdout(f"Next: {pulled.next_command}")
