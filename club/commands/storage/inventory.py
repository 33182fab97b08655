"""Everything on disk that belongs to a variant, or that club has downloaded."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Literal

from club.commands.storage.files import File, data_of, freed_by, paths_of
from club.commands.storage.in_use import Use, use_of_arguments, use_of_container, use_of_paths
from club.pull.ledger import Ledger
from club.rig.containers import Container
from club.stacks.conversations import saved_conversations
from club.stacks.inputs import Inputs
from club.stacks.session import Session
from club.stacks.spec import StackSpec
from club.stacks.stack import Stack
from club.variants.resolved import ResolvedVariant
from club.weights.files import MODULE_FOLDER, entry_of, gguf_parts
from club.weights.other_tools import ToolFolder, owning_tool

Kind = Literal["weights", "image", "cache", "conversations"]


@dataclass(frozen=True)
class Item:
    kind: Kind
    name: str  # a path, an image, or a Docker volume
    bytes: int  # what it takes; in the result of `rm`, what is freed
    used_by: list[str] = field(default_factory=list)  # variants
    needed_by: list[str] = field(default_factory=list)  # current or previous stacks, and other containers
    downloaded: bool = False  # by club, all of it
    files: list[str] = field(default_factory=list)  # in the result of `rm`, only those deleted
    linked_bytes: int = 0  # what outlasts the deletion of `files`, behind a symbolic link or under another name
    tool: str | None = None  # in whose folder it lies, where club deletes nothing of that tool's


@dataclass(frozen=True)
class Stored:
    """An item, with what `rm` has to know about it."""

    item: Item
    owners: frozenset[str]  # the variants for which `rm VARIANT` looks at it
    files: tuple[File, ...] = ()
    downloads: frozenset[File] = frozenset()  # those of the files that are as club left them
    other_containers: tuple[str, ...] = ()  # those in `needed_by` that `club down` does not remove


@dataclass(frozen=True)
class _Holder:
    """A container, running or stopped."""

    name: str
    container: Container
    use: Use
    stack: Stack | None  # if it is one of this home


def inventory(
    session: Session, variants: Sequence[ResolvedVariant], recipes: Mapping[str, Use], folders: Sequence[ToolFolder]
) -> list[Stored]:
    """`recipes` gives what each of club-3090's recipes uses."""
    ledger = Ledger.load(session.home)
    holders = list(_holders(session))
    found = [
        *_weights(variants, _uses(variants, recipes), ledger, holders, folders),
        *_images(session, holders, variants, ledger),
        *_caches(session, holders, variants),
        *_conversations(session),
    ]
    return sorted(found, key=lambda stored: -stored.item.bytes)


def total_bytes(found: Sequence[Stored]) -> int:
    weights = data_of(file for stored in found for file in stored.files)
    return sum(weights.values()) + sum(stored.item.bytes for stored in found if stored.item.kind != "weights")


def _holders(session: Session) -> Iterator[_Holder]:
    """Every container, since homes share their downloads with each other and with other programs."""
    stacks = {stack.container.id: stack for stack in session.read_stacks().stacks.values()}
    volume_folders = session.runtime.volume_folders()
    for container in session.runtime.containers():
        stack = stacks.get(container.id)
        spec = stack.spec if stack else StackSpec.from_labels(container.labels)
        inputs = Inputs.load(session.folder(stack.key)) if stack else None
        recorded = [*filter(None, [spec.weights]), *(inputs.models if inputs else ())]
        use = use_of_container(container, volume_folders) | use_of_paths(map(Path, recorded))
        yield _Holder(spec.variant or container.name, container, use, stack)


def _uses(variants: Sequence[ResolvedVariant], recipes: Mapping[str, Use]) -> dict[str, Use]:
    use_of_path = cache(lambda path: use_of_paths([path]))  # most variants share their files
    uses = dict(recipes)
    for resolved in variants:
        use = use_of_arguments(resolved)
        for file in resolved.files.values():
            use |= use_of_path(file.path)
        uses[resolved.variant.name] = use
    return uses


def _weights(
    variants: Sequence[ResolvedVariant],
    uses: Mapping[str, Use],
    ledger: Ledger,
    holders: Sequence[_Holder],
    folders: Sequence[ToolFolder],
) -> Iterator[Stored]:
    downloads = ledger.intact_entries()
    owners: dict[Path, set[str]] = {}
    for resolved in variants:
        for key, model_file in resolved.files.items():
            if key != "chat_template":
                owners.setdefault(model_file.path, set()).add(resolved.variant.name)
    real = {path: _real(path) for path in owners}
    for path, files in _files_by_weights(owners, downloads).items():
        places = {place for file in files for place in (file.entry, *file.entry.parents)}
        needing = [holder for holder in holders if holder.use & places]
        own = frozenset(file for file in files if file.entry in downloads)
        data = data_of(files)
        item = Item(
            kind="weights",
            name=str(path),
            bytes=sum(data.values()),
            used_by=sorted(name for name, use in uses.items() if use & places),
            needed_by=_names(needing),
            downloaded=len(own) == len(files),
            files=[str(file.path) for file in files],
            linked_bytes=sum(data[inode] for inode in data.keys() - freed_by(files).keys()),
            tool=next(filter(None, (owning_tool(file.path, folders) for file in files if file not in own)), None),
        )
        spellings = [other for other in owners if real[other] == _real(path)]
        its_owners = frozenset(name for spelling in spellings for name in owners[spelling])
        yield Stored(item, its_owners, tuple(files), own, _others(needing))


def _real(weights: Path) -> Path:
    """Several variants may reach one folder, or one file, by different paths."""
    return Path(os.path.realpath(weights)) if os.path.isdir(weights) else entry_of(weights)  # noqa: PTH112


def _files_by_weights(named: Iterable[Path], downloads: set[Path]) -> dict[Path, list[File]]:
    """The weights that variants name, and the downloads that none does. A file belongs to the innermost of them."""
    paths = {weights: _own_paths(weights, downloads) for weights in named}
    unnamed = downloads - {entry_of(path) for its_paths in paths.values() for path in its_paths}
    paths |= {
        weights: paths_of(weights) for weights in sorted(set(map(_weights_holding, unnamed))) if weights not in paths
    }
    found = {}
    taken: set[Path] = set()
    for weights in sorted(paths, key=lambda path: -len(entry_of(path).parts)):
        if files := [file for file in map(File.at, paths[weights]) if file and file.entry not in taken]:
            found[weights] = files
            taken |= {file.entry for file in files}
    return found


def _own_paths(weights: Path, downloads: set[Path]) -> list[Path]:
    """A link to a folder stands for itself, unless club has downloaded through it."""
    paths = paths_of(weights)
    is_only_a_link = os.path.isdir(weights) and weights.is_symlink() and downloads.isdisjoint(map(entry_of, paths))  # noqa: PTH112
    return [weights] if is_only_a_link else paths


def _weights_holding(download: Path) -> Path:
    if MODULE_FOLDER.fullmatch(download.parent.name) and ".gguf" not in download.suffixes:
        return download.parents[1]
    is_checkpoint = ".gguf" not in download.suffixes and (download.parent / "config.json").exists()
    return download.parent if is_checkpoint else gguf_parts(download.with_name(download.name.removesuffix(".part")))[0]


def _names(holders: Iterable[_Holder]) -> list[str]:
    return sorted({holder.name for holder in holders})


def _others(holders: Iterable[_Holder]) -> tuple[str, ...]:
    return tuple(sorted(holder.container.name for holder in holders if not (holder.stack and holder.stack.is_ours)))


def _images(
    session: Session, holders: Sequence[_Holder], variants: Sequence[ResolvedVariant], ledger: Ledger
) -> Iterator[Stored]:
    for name in sorted({*ledger.images, *(resolved.settings.image for resolved in variants)}):
        if image := session.runtime.image(name):
            users = [each.variant.name for each in variants if name in (each.settings.image, each.settings.cpu_image)]
            needing = [holder for holder in holders if holder.container.image_id == image.id]
            item = Item("image", name, image.size_bytes, users, _names(needing), name in ledger.images)
            yield Stored(item, frozenset(users), other_containers=_others(needing))


def _caches(session: Session, holders: Sequence[_Holder], variants: Sequence[ResolvedVariant]) -> Iterator[Stored]:
    users = [each.variant.name for each in variants if each.engine.name == "vllm" and not each.service]
    for name, size in session.runtime.volumes(f"club-{session.home.label}-").items():
        needing = [holder for holder in holders if any(mount.volume == name for mount in holder.container.mounts)]
        item = Item("cache", name, size, users, _names(needing), downloaded=True)
        yield Stored(item, frozenset(users), other_containers=_others(needing))


def _conversations(session: Session) -> Iterator[Stored]:
    for saved in saved_conversations(session.home):
        users = [saved.variant] if saved.variant else []
        yield Stored(Item("conversations", str(saved.folder), saved.bytes, users, downloaded=True), frozenset(users))
