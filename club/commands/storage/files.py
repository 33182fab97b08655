"""Weights as directory entries: what each takes, and what deleting it frees."""

import os
import stat
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from club.pull.download import partial
from club.weights.files import entry_of, gguf_parts

Inode = tuple[int, int]  # with its device


@dataclass(frozen=True)
class File:
    """Equal only to itself unchanged, so that consent to delete it does not pass to what takes its place."""

    path: Path
    entry: Path  # the same for every spelling of the path
    inode: Inode
    changed_at: int
    own_bytes: int  # 0 for a symbolic link
    hard_links: int
    data: frozenset[tuple[Inode, int]]  # the size of each file that it is, or leads to

    @classmethod
    def at(cls, path: Path) -> "File | None":
        with suppress(OSError):
            own = path.lstat()
            own_bytes = own.st_size if stat.S_ISREG(own.st_mode) else 0
            data = frozenset(_data_behind(path))
            return cls(path, entry_of(path), (own.st_dev, own.st_ino), own.st_mtime_ns, own_bytes, own.st_nlink, data)
        return None


def paths_of(weights: Path) -> list[Path]:
    """What exists of these weights, with any unfinished download. A link inside a folder is not followed."""
    if not os.path.isdir(weights):  # noqa: PTH112 - pathlib raises for a folder that this user cannot enter
        return [path for part in gguf_parts(weights) for path in (part, partial(part)) if os.path.lexists(path)]
    found = []
    for folder, subfolders, names in os.walk(weights):
        found += [Path(folder, name) for name in names]
        found += [Path(folder, name) for name in subfolders if Path(folder, name).is_symlink()]
    return sorted(found)


def _data_behind(path: Path) -> Iterable[tuple[Inode, int]]:
    for each in paths_of(path) if path.is_dir() else [path]:
        with suppress(OSError):
            found = each.stat()
            if stat.S_ISREG(found.st_mode):
                yield (found.st_dev, found.st_ino), found.st_size


def data_of(files: Iterable[File]) -> dict[Inode, int]:
    """Each size once, however many names and links lead to it."""
    return {inode: size for file in files for inode, size in file.data}


def freed_by(files: Iterable[File]) -> dict[Inode, int]:
    """Space comes back only when the last hard link to it goes."""
    distinct = {file.entry: file for file in files}.values()
    deleted_names = Counter(file.inode for file in distinct)
    return {file.inode: file.own_bytes for file in distinct if deleted_names[file.inode] >= file.hard_links}


def open_for_writing() -> set[Path]:
    """By the processes that this user may look into."""
    import psutil

    processes = psutil.process_iter(["open_files"])
    return {Path(file.path) for process in processes for file in process.info["open_files"] or () if file.mode != "r"}
