"""club rm."""

from typing import TYPE_CHECKING

import click

from club.base.progress import amount
from club.cli import completing, output
from club.cli.options import json_option, running_club

if TYPE_CHECKING:
    from club.results import Removal


@click.command("rm")
@click.argument("targets", nargs=-1, required=True, metavar="VARIANT...", shell_complete=completing.variants)
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
@click.option("--dry-run", is_flag=True, help="Only say what would be deleted.")
@json_option
def command(targets: tuple[str, ...], yes: bool, dry_run: bool, as_json: bool) -> None:
    """Delete what club has downloaded for these variants, and for no other. A name from `club disk` works too."""
    with running_club(may_ask=not as_json) as club:
        removal = club.rm(*targets, yes=yes, dry_run=dry_run)
    output.result(as_json, removal, lambda: _print(removal))


def _print(removal: "Removal") -> None:
    for item in removal.items:
        output.stdout(f"{'Would delete' if removal.dry_run else 'Deleted'} {item.name} ({amount(item.bytes)}).")
    for kept in removal.kept:
        output.stdout(f"Kept {kept.name}: {kept.why}.")
    if not removal.items:
        output.stdout("There is nothing to delete.")
