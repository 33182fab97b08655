"""Looks in other tools' folders for a file that would otherwise be downloaded."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from club.base.progress import Progress
from club.pull.download import matches
from club.pull.hub import RemoteFile
from club.weights.other_tools import OLLAMA, ToolFolder


@dataclass(frozen=True)
class LocalCopy:
    tool: str
    path: Path


def find_copy(remote: RemoteFile, folders: Sequence[ToolFolder], progress: Progress) -> LocalCopy | None:
    """One whose checksum is right. Its name is not enough, so it is read in full."""
    if remote.sha256 is None:
        return None
    tried = set()
    for folder in folders:
        for path in () if folder.access_problem else _likely_files(folder, remote):
            real = Path(os.path.realpath(path))
            with suppress(OSError):
                if real not in tried and real.is_file() and matches(real, remote, progress):
                    return LocalCopy(folder.tool, real)
            tried.add(real)
    return None


def _likely_files(folder: ToolFolder, remote: RemoteFile) -> Iterator[Path]:
    if folder.tool == OLLAMA:
        yield from (path for path in folder.path.glob("blobs/*") if path.name == f"sha256-{remote.sha256}")
        return
    yield from (path for path in folder.path.glob("models--*/blobs/*") if path.name == remote.sha256)
    if remote.name.endswith(".gguf"):  # `matches` reads only those of the right size
        yield from (path for path in folder.gguf_files() if remote.size or path.name.endswith(remote.name))
