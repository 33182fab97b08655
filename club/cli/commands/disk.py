"""club disk."""

from typing import TYPE_CHECKING

import click

from club.base.progress import amount
from club.cli import layout, output
from club.cli.options import json_option, running_club
from club.weights.other_tools import TITLES

if TYPE_CHECKING:
    from club.results import DiskUse, Item


@click.command("disk")
@json_option
def command(as_json: bool) -> None:
    """Show what weights, images, compile caches and saved conversations take, and which variants use them."""
    with running_club() as club:
        found = club.disk()
    output.result(as_json, found, lambda: _print(found))


def _print(found: "DiskUse") -> None:
    rows = [[amount(item.bytes), _kind(item), _users(item), item.name] for item in found.items]
    if rows:
        layout.table([["SIZE", "KIND", "USED BY", "NAME"], *rows])
    total = amount(found.total_bytes)
    output.stdout(f"{total} in all. * is needed by a container. `club rm` takes a variant, or a name from this list.")
    if any(item.linked_bytes for item in found.items):
        output.stdout(
            "Linked weights are also kept elsewhere, as in Hugging Face's cache. Deleting a link frees nothing."
        )


def _kind(item: "Item") -> str:
    if item.tool:
        return f"{item.kind}, {TITLES[item.tool]}'s"
    return f"{item.kind}, linked" if item.linked_bytes else item.kind


def _users(item: "Item") -> str:
    first = next(iter(item.needed_by or item.used_by), "nothing")
    more = len({*item.used_by, *item.needed_by}) - 1
    return f"{'* ' if item.needed_by else ''}{first}{f' +{more}' if more > 0 else ''}"
