"""club add."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from club.cli import output
from club.cli.options import card_option, json_option, running_club, settings_options
from club.engines import engine_named

if TYPE_CHECKING:
    from club.results import Added


@click.command("add")
@click.argument("source", type=click.Path(readable=False))
@click.option("--name", metavar="NAME", help="What to call the variant. The default is my/ and the model's name.")
@click.option("--force", is_flag=True, help="Replace a variant of that name.")
@card_option
@settings_options
@json_option
def command(source: str, env_file: Path | None, as_json: bool, **options: Any) -> None:
    """Write a variant for SOURCE: ORG/REPO[:QUANT] on Hugging Face, a GGUF file, a model folder or a compose file.

    No weights are downloaded. Settings given with --set are saved in the variant.
    """
    with running_club(env_file) as club:
        added = club.add(source, **options)
    output.result(as_json, added, lambda: _print(added))


def _print(added: "Added") -> None:
    for note in added.notes:
        output.stdout(note)
    output.stdout(f"Added {added.variant}, on {engine_named(added.engine).title}.", bold=True)
    output.stdout(f"Gates: {', '.join(added.gates)}. To change anything, edit {added.path}")
    output.stdout(f"Next: {added.next_command}")
