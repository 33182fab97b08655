"""Decides what `club rm` may delete, and deletes it."""

import shutil
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from club.stacks.session import Session
from club.storage.inventory import Item, files_of


@dataclass(frozen=True)
class Kept:
    name: str
    why: str


def plan_removal(
    items: Sequence[Item], variants: Collection[str], named: Collection[str]
) -> tuple[list[Item], list[Kept]]:
    """`named` are items that the user has named themselves. Pure."""
    doomed, kept = [], []
    for item in (item for item in items if item.name in named or set(item.used_by) & set(variants)):
        others = [name for name in item.used_by if name not in variants]
        if item.needed_by:
            kept.append(Kept(item.name, f"the stack {' and '.join(item.needed_by)} needs it; `club down` removes that"))
        elif item.name in named:
            doomed.append(item)
        elif others:
            more = f" and {len(others) - 3} more" if len(others) > 3 else ""
            kept.append(
                Kept(item.name, f"it is shared with {', '.join(others[:3])}{more}; name it to remove it anyway")
            )
        elif not item.downloaded:
            kept.append(Kept(item.name, "club did not download it; name it to remove it anyway"))
        else:
            doomed.append(item)
    return doomed, kept


def remove(session: Session, item: Item) -> None:
    path = Path(item.name)
    if item.kind == "image":
        session.runtime.remove_image(item.name)
    elif item.kind == "cache":
        session.runtime.remove_volume(item.name)
    elif path.is_symlink():
        path.unlink()
    elif path.is_dir():
        shutil.rmtree(path)
    else:
        for file in files_of(path):
            file.unlink()
