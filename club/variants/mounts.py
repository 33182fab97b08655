"""What to mount so that the engine finds its files. A container cannot follow a link out of a mounted folder."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath

from club.base.paths import absolute
from club.variants.resolved import ModelFile, ResolvedVariant
from club.weights.files import MODULE_FOLDER, weight_files

_MAX_LINKS = 40


def mounted_files(resolved: ResolvedVariant) -> tuple[dict[str, ModelFile], dict[PurePosixPath, Path]]:
    """The files by setting, and the host path for each path in the container."""
    files: dict[str, ModelFile] = {}
    mounts: dict[PurePosixPath, Path] = {}
    for key, file in resolved.files.items():
        parts = _linked_away(file)
        if not parts:
            files[key] = file
            mounts[file.target] = file.mount
            continue
        # In Hugging Face's cache every file is a link to a nameless blob, so each is mounted under its own name.
        files[key] = file = replace(file, mount=file.path.parent, target=PurePosixPath(f"/linked-{key}"))
        mounts |= {file.target / part.relative_to(file.mount): part.resolve() for part in parts}
    return files, mounts | extra_mounts(resolved)


def extra_mounts(resolved: ResolvedVariant) -> dict[PurePosixPath, Path]:
    pairs = (pair.split(":") for pair in resolved.settings.mounts)
    return {PurePosixPath(target): absolute(source) for source, target in pairs}


def _linked_away(file: ModelFile) -> list[Path]:
    """All its parts, if any of them is out of the container's reach; else none."""
    with suppress(OSError):  # the engine runs as root, and may read what this user cannot
        found = _files_in(file.path) if file.path.is_dir() else weight_files(file.path)
        parts = [part for part in found if part.exists() and (part == file.path or not part.name.startswith("."))]
        if any(_leaves(part, file.mount) for part in parts):
            return parts
    return []


def _files_in(folder: Path) -> list[Path]:
    """With those of an embedder's modules. Without its pooling module, vLLM silently gives other vectors."""
    found = []
    for path in sorted(folder.iterdir()):
        found += sorted(path.iterdir()) if MODULE_FOLDER.fullmatch(path.name) and path.is_dir() else [path]
    return found


def _leaves(path: Path, mount: Path) -> bool:
    """Follows links as the container will, where only `mount` exists, and under another name."""
    for _ in range(_MAX_LINKS):
        if not path.is_relative_to(mount):
            return True
        inner = [step for step in (*reversed(path.parents), path) if step != mount and step.is_relative_to(mount)]
        link = next((step for step in inner if step.is_symlink()), None)
        if link is None:
            return False
        if link.readlink().is_absolute():
            return True
        path = Path(os.path.normpath(link.parent / link.readlink() / path.relative_to(link)))
    return True
