"""pull."""

from dataclasses import asdict
from pathlib import Path

import click

from club.cli import output
from club.cli.live import Live
from club.cli.options import json_option, resolve, resolver, settings_options, variant_argument
from club.errors import Interrupted
from club.fit.driver import cuda_problem
from club.fit.placement import GpuSnapshot
from club.pull.variant import Puller
from club.variants.file_checks import weights_problems


@click.command()
@variant_argument()
@click.option("--only", type=click.Choice(["weights", "image"], case_sensitive=False), help="Leave the other out.")
@click.option("--verify", is_flag=True, help="Read the weights that are there, and replace any with a wrong checksum.")
@click.option(
    "--latest", is_flag=True, help="As --verify, but against the repository's main branch, not the pinned revision."
)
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
    resolved = resolve(among, variant)
    with Live() as live:
        if not resolved.settings.on_cpu and (too_old := cuda_problem(None, resolved, GpuSnapshot().cards)):
            live.warn(f"{too_old.message} {too_old.hint}")
        try:
            supplied = Puller(resolved, among.home, among.environment, live).pull(only, verify, latest)
        except KeyboardInterrupt:
            raise Interrupted("interrupted", "Interrupted.", "Run it again: it resumes.") from None

    problems = [] if only == "image" else weights_problems(resolved)
    for problem in problems:
        hint = f"{problem.hint} --verify compares it with the repository's." if not verify else problem.hint
        output.warn(f"{problem.message} {hint}")

    def for_people() -> None:
        rows = [[supplied.image, "-", resolved.settings.image]] if supplied.image else []
        output.columns(
            [["STATE", "CHECKSUM", "WHAT"], *rows, *([f.status, f.checksum, f.path] for f in supplied.files)]
        )
        if any(file.status == "present" and file.checksum == "unverified" for file in supplied.files):
            why = (
                "No checksum is known, so damage inside a file would not show."
                if verify or latest
                else "--verify reads all."
            )
            output.stdout(f"Only the headers of what was present were read. {why}")
        if not (only or problems):
            output.stdout(f"Next: {resolved.command('switch')}")

    output.result(as_json, asdict(supplied), for_people)
