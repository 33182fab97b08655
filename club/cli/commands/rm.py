"""club rm."""

from typing import TYPE_CHECKING

import click

from club.base.progress import amount
from club.cli import completing, output
from club.cli.options import json_option, running_club

if TYPE_CHECKING:
    from club.results import Item, Removal


@click.command("rm")
@click.argument("targets", nargs=-1, required=True, metavar="VARIANT...", shell_complete=completing.variants)
@click.option(
    "-y", "--yes", is_flag=True, help="Do not ask. Files that club did not download stay, unless you name each."
)
@click.option("--forget", is_flag=True, help="Also delete the variant's own file, as written by you or `club add`.")
@click.option("--dry-run", is_flag=True, help="Only say what would be deleted.")
@json_option
def command(targets: tuple[str, ...], yes: bool, forget: bool, dry_run: bool, as_json: bool) -> None:
    """Delete what club has downloaded for these variants, and for no other. A name from `club disk` works too.

    A file that club did not download goes only if you name that file, or agree to a list that shows it.
    """
    with running_club(may_ask=not as_json) as club:
        removal = club.rm(*targets, yes=yes, dry_run=dry_run, forget=forget)
    output.result(as_json, removal, lambda: _print(removal))


def _print(removal: "Removal") -> None:
    for item in removal.items:
        output.stdout(f"{'Would delete' if removal.dry_run else 'Deleted'} {_what(item)} ({_space(item)}).")
        for file in item.files if removal.dry_run and item.files != [item.name] else ():
            output.stdout(f"  {file}")
    for path in removal.forgotten:
        output.stdout(f"{'Would delete' if removal.dry_run else 'Deleted'} the variant file {path}.")
    for kept in removal.kept:
        output.stdout(f"Kept {kept.name}: {kept.why}.")
    if not (removal.items or removal.forgotten):
        output.stdout("There is nothing to delete.")


def _what(item: "Item") -> str:
    if item.files in ([], [item.name]):
        return item.name
    return item.files[0] if len(item.files) == 1 else f"{len(item.files)} files of {item.name}"


def _space(item: "Item") -> str:
    if item.kind == "image":
        return f"frees up to {amount(item.bytes)}; layers that other images share stay"
    linked = f"; {amount(item.linked_bytes)} is linked to other files, which stay" if item.linked_bytes else ""
    return f"frees {amount(item.bytes)}{linked}"
