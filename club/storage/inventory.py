"""Everything on disk that belongs to a variant, or that club has downloaded."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from club.pull.download import partial
from club.pull.ledger import Ledger
from club.stacks.inputs import Inputs
from club.stacks.session import Session
from club.stacks.spec import StackSpec
from club.stacks.stack import Stack
from club.variants.resolved import ResolvedVariant
from club.weights.files import weight_files

Kind = Literal["weights", "image", "cache"]


@dataclass(frozen=True)
class Item:
    kind: Kind
    name: str  # a path, an image, or a Docker volume
    bytes: int
    used_by: list[str] = field(default_factory=list)  # variants
    needed_by: list[str] = field(default_factory=list)  # current or previous stacks
    downloaded: bool = False  # by club, all of it


def files_of(path: Path) -> list[Path]:
    """What exists of these weights, with any unfinished download."""
    if path.is_dir():
        return [Path(folder, name) for folder, _, names in os.walk(path) for name in names]
    return [file for part in weight_files(path) for file in (part, partial(part)) if file.is_file()]


def inventory(session: Session, variants: Sequence[ResolvedVariant]) -> list[Item]:
    ledger = Ledger.load(session.home)
    stacks = list(session.read_stacks().stacks.values())
    items = [
        *_weights(variants, ledger, _needed_files(session, stacks)),
        *_images(session, stacks, variants, ledger),
        *_caches(session, stacks, variants),
    ]
    return sorted(items, key=lambda item: -item.bytes)


def _weights(
    variants: Sequence[ResolvedVariant], ledger: Ledger, needed: Sequence[tuple[str, set[Path]]]
) -> Iterator[Item]:
    users: dict[Path, list[str]] = {}
    for resolved in variants:
        for key, model_file in resolved.files.items():
            if key != "chat_template":
                users.setdefault(model_file.path, []).append(resolved.variant.name)
    listed = {file for path in users for file in files_of(path)}
    for file in (file for file in map(Path, ledger.files) if file not in listed and ledger.has(file)):
        is_checkpoint = file.suffix != ".gguf" and (file.parent / "config.json").exists()
        users.setdefault(file.parent if is_checkpoint else weight_files(file)[0], [])
    on_disk = {path: files for path in users if (files := files_of(path))}
    real = {path: {file.resolve() for file in files} for path, files in on_disk.items()}
    for path, files in on_disk.items():
        yield Item(
            kind="weights",
            name=str(path),
            bytes=sum(map(_size, files)),
            used_by=sorted({name for other in real if real[other] & real[path] for name in users[other]}),
            needed_by=sorted({variant for variant, its_files in needed if its_files & real[path]}),
            downloaded=all(ledger.has(file) or file.suffix == ".part" for file in files),
        )


def _needed_files(session: Session, stacks: Sequence[Stack]) -> list[tuple[str, set[Path]]]:
    """By the stacks of every home, since homes share their downloads."""
    needed = []
    for container in session.runtime.containers():
        spec = StackSpec.from_labels(container.labels)
        if spec.weights:
            needed.append((spec.variant, {file.resolve() for file in files_of(Path(spec.weights))}))
    for stack in stacks:
        inputs = Inputs.load(session.folder(stack.key)) or Inputs()
        paths = [
            *map(Path, inputs.models),
            *(_mounted_files(stack.container.bind_sources) if not stack.is_ours else ()),
        ]
        needed.append((stack.variant, {path.resolve() for path in paths}))
    return needed


def _mounted_files(sources: Sequence[str]) -> list[Path]:
    """Of a container that club-3090 started, club knows only the mounts."""
    return [file for source in sources for file in files_of(Path(source))]


def _size(file: Path) -> int:
    with suppress(OSError):
        return file.stat().st_size
    return 0


def _images(
    session: Session, stacks: Sequence[Stack], variants: Sequence[ResolvedVariant], ledger: Ledger
) -> Iterator[Item]:
    for name in sorted({*ledger.images, *(resolved.settings.image for resolved in variants)}):
        if image := session.runtime.image(name):
            users = [each.variant.name for each in variants if name in (each.settings.image, each.settings.cpu_image)]
            needed_by = sorted({stack.variant for stack in stacks if stack.container.image_id == image.id})
            yield Item("image", name, image.size_bytes, users, needed_by, name in ledger.images)


def _caches(session: Session, stacks: Sequence[Stack], variants: Sequence[ResolvedVariant]) -> Iterator[Item]:
    users = [each.variant.name for each in variants if each.engine.name == "vllm" and not each.service]
    needed_by = sorted({stack.variant for stack in stacks if stack.variant in users})
    for name, size in session.runtime.volumes(f"club-{session.home.label}-").items():
        yield Item("cache", name, size, users, needed_by, downloaded=True)
