"""Decides what `club rm` may delete, and deletes it. Weights go one by one, never a folder with all that is in it."""

import shutil
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from club.commands.storage.files import File, data_of, freed_by
from club.commands.storage.inventory import Item, Stored
from club.errors import ClubError
from club.stacks.session import Session
from club.weights.other_tools import TITLES

_MOST_OFFERED = 100  # files in one question: nobody reads a longer list
_UNFINISHED = (".part", ".incomplete", ".aria2", ".crdownload")


@dataclass(frozen=True)
class Kept:
    name: str
    why: str


@dataclass(frozen=True)
class Wanted:
    """What the user has asked to delete."""

    variants: frozenset[str]
    items: frozenset[str]  # by their names
    files: frozenset[Path]  # the entries of those that the user has typed, or has seen listed and agreed to


@dataclass(frozen=True)
class RemovalPlan:
    doomed: list[Stored] = field(default_factory=list)  # each with only the files that go
    offered: list[File] = field(default_factory=list)  # not club's, so they go only if the user agrees to this list
    kept: list[Kept] = field(default_factory=list)


def plan_removal(found: Sequence[Stored], wanted: Wanted, being_written: Collection[Path]) -> RemovalPlan:
    """Pure."""
    plan = RemovalPlan()
    for stored in found:
        item = stored.item
        is_named = item.name in wanted.items
        is_owned = bool(stored.owners & wanted.variants)
        named_files = [file for file in stored.files if file.entry in wanted.files]
        sharing = [name for name in item.used_by if name not in wanted.variants]
        if not (is_named or is_owned or named_files):
            continue
        if item.tool:
            plan.kept.append(Kept(item.name, f"it is in {TITLES[item.tool]}'s folder, which club only reads"))
        elif item.needed_by:
            plan.kept.append(Kept(item.name, _why_needed(stored)))
        elif is_named or (is_owned and not sharing):
            _plan_item(plan, stored, wanted, being_written)
        else:
            _plan_files(plan, stored, named_files, being_written)
            if is_owned:
                plan.kept.append(Kept(item.name, f"it is shared with {_some(sharing)}; name it to remove it anyway"))
    return plan


def _why_needed(stored: Stored) -> str:
    if others := stored.other_containers:
        return f"the container {' and '.join(others)} uses it; `docker rm` removes that"
    return f"the stack {' and '.join(stored.item.needed_by)} needs it; `club down` removes that"


def _plan_item(plan: RemovalPlan, stored: Stored, wanted: Wanted, being_written: Collection[Path]) -> None:
    item = stored.item
    is_named = item.name in wanted.items
    if item.kind != "weights":
        if is_named or item.downloaded:
            plan.doomed.append(stored)
        else:
            plan.kept.append(Kept(item.name, "club did not download it; name it to remove it anyway"))
        return
    allowed = [file for file in stored.files if file in stored.downloads or file.entry in wanted.files]
    _plan_files(plan, stored, allowed, being_written)
    others = [file for file in stored.files if file not in stored.downloads and file.entry not in wanted.files]
    if not others:
        return
    finished = [file for file in others if file.path.suffix not in _UNFINISHED and file.entry not in being_written]
    if is_named and len(finished) <= _MOST_OFFERED:
        plan.offered.extend(finished)
    if [str(file.path) for file in others] == [item.name]:
        why = "club did not download it; name it to remove it anyway"
    else:
        why = f"club did not download {_some([file.path.name for file in others])}; name each file to remove it anyway"
    plan.kept.append(Kept(item.name, why))


def _plan_files(plan: RemovalPlan, stored: Stored, files: Sequence[File], being_written: Collection[Path]) -> None:
    plan.kept.extend(
        Kept(str(file.path), "a program is writing to it") for file in files if file.entry in being_written
    )
    if going := tuple(file for file in files if file.entry not in being_written):
        plan.doomed.append(replace(stored, files=going))


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def with_freed_bytes(doomed: Sequence[Stored]) -> list[Item]:
    """Hard links may join several items. Their space counts once, with the first."""
    freed = freed_by(file for stored in doomed for file in stored.files)
    uncounted = dict(freed)
    items = []
    for stored in doomed:
        item = stored.item
        if item.kind == "weights":
            item = replace(
                item,
                bytes=sum(uncounted.pop(file.inode, 0) for file in stored.files),
                files=[str(file.path) for file in stored.files],
                linked_bytes=sum(size for inode, size in data_of(stored.files).items() if inode not in freed),
            )
        items.append(item)
    return items


def remove(session: Session, doomed: Iterable[Stored]) -> tuple[list[Stored], list[Kept]]:
    """What went, and what could not be deleted."""
    removed = []
    failed = []
    removers: dict[str, Callable[[str], None]] = {
        "image": session.runtime.remove_image,
        "cache": session.runtime.remove_volume,
        "conversations": shutil.rmtree,
    }
    for stored in doomed:
        name = stored.item.name
        if stored.item.kind == "weights":
            deleted, stuck = _delete_files(stored)
            removed += [replace(stored, files=tuple(deleted))] if deleted else []
            failed += stuck
            continue
        try:
            removers[stored.item.kind](name)
            removed.append(stored)
        except (ClubError, OSError) as error:
            failed.append(Kept(name, str(error).rstrip(".")))
    return removed, failed


def _delete_files(stored: Stored) -> tuple[list[File], list[Kept]]:
    deleted = []
    failed = []
    for file in stored.files:
        try:
            file.entry.unlink()
            deleted.append(file)
        except OSError as error:
            failed.append(Kept(str(file.path), str(error.strerror)))
    folders = {folder for file in deleted for folder in file.path.parents if folder.is_relative_to(stored.item.name)}
    for folder in sorted(folders, reverse=True):
        with suppress(OSError):  # something is left in it
            folder.rmdir()
    return deleted, failed
