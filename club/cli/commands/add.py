"""club add."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from club.cli import output
from club.cli.options import card_option, json_option, running_club, settings_options
from club.engines import engine_named

if TYPE_CHECKING:
    from club.results import Added, Skipped


@click.command("add")
@click.argument("source", type=click.Path(readable=False))
@click.option("--name", metavar="NAME", help="What to call the variant; for several, what stands in place of my/.")
@click.option("--force", is_flag=True, help="Replace a variant of that name.")
@card_option
@settings_options
@json_option
def command(source: str, env_file: Path | None, as_json: bool, **options: Any) -> None:
    """Write the variant my/MODEL for SOURCE: ORG/REPO[:QUANT] on Hugging Face, ollama:NAME, a GGUF file, a model
    folder or a compose file. With `ollama`, or llama-swap's config file, write one for each of its models.

    No weights are downloaded. Settings given with --set are saved in the variant.
    """
    with running_club(env_file) as club:
        added = club.add(source, **options)
    output.result(as_json, added, lambda: _print(added))


def _print(added: "Added") -> None:
    for note in added.notes:
        output.stdout(note)
    if added.skipped:
        _print_skipped(added.skipped)
    if added.variants[1:]:
        output.stdout(
            f"Added {len(added.variants)} variants. To change one, edit its file in {added.path.parent}", bold=True
        )
        for each in added.variants:
            output.stdout(f"  {each.variant}")
    else:
        output.stdout(f"Added {added.variant}, on {engine_named(added.engine).title}.", bold=True)
        output.stdout(f"Gates: {', '.join(added.gates)}. To change anything, edit {added.path}")
    output.stdout(f"Next: {added.next_command}")


def _print_skipped(skipped: "list[Skipped]") -> None:
    output.stdout("Not carried over:", bold=True)
    for reason in dict.fromkeys(each.reason for each in skipped):
        output.stdout(", ".join(each.name for each in skipped if each.reason == reason), "  ")
        output.stdout(reason, "      ", dim=True)
