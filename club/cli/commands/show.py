"""club show."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from club.cli import layout, output
from club.cli.options import json_option, running_club, settings_options, variant_argument
from club.engines import engine_named
from club.settings.schema import format_value

if TYPE_CHECKING:
    from club.results import VariantSettings


@click.command("show")
@variant_argument()
@settings_options
@json_option
def command(variant: str, settings: tuple[str, ...], env_file: Path | None, as_json: bool) -> None:
    """Show every setting of VARIANT, and where its value came from."""
    with running_club(env_file) as club:
        shown = club.show(variant, settings=settings)
    output.result(as_json, shown, lambda: _print(shown))


def _print(shown: "VariantSettings") -> None:
    output.stdout(shown.variant, bold=True)
    output.stdout(shown.summary)
    output.stdout(f"{shown.model} on {engine_named(shown.engine).title}. Gates: {', '.join(shown.gates)}.")
    output.stdout()
    rows = [
        [key, format_value(setting.value).strip(), "built in" if setting.is_built_in else setting.source]
        for key, setting in shown.settings.items()
    ]
    layout.table([["SETTING", "VALUE", "FROM"], *rows])
    for note in shown.notes:
        output.stdout()
        output.stdout(note)
