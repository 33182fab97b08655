"""Works out which files to download, checks the disk, and downloads them."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from club.base.progress import Progress, amount
from club.errors import ClubError
from club.pull.download import download, matches, partial
from club.pull.hub import Hub, RemoteFile
from club.variants.file_checks import DOWNLOADABLE, file_problem
from club.variants.resolved import ModelFile, ResolvedVariant
from club.weights.defects import CUT_OFF, defect

_SPARE_BYTES = 256 << 20
_EDITABLE = (".json", ".jinja", ".txt")


@dataclass(frozen=True)
class PulledFile:
    path: str
    status: str  # downloaded, made, or present
    checksum: str  # verified or unverified


@dataclass(frozen=True)
class MissingFile:
    path: Path
    remote: RemoteFile
    guessed_bytes: int

    @property
    def resumes_itself(self) -> bool:
        """Whether another program left the start of it under its final name."""
        if not self.path.is_file() or self.path.is_symlink() or partial(self.path).exists():
            return False
        is_checkable = self.remote.sha256 is not None  # or the two halves might be of different files
        return is_checkable and (defect(self.path, self.path.suffix == ".gguf") or "").startswith(CUT_OFF)

    @property
    def missing_bytes(self) -> int:
        begun = self.path if self.resumes_itself else partial(self.path)
        return max(0, (self.remote.size or self.guessed_bytes) - (begun.stat().st_size if begun.exists() else 0))


def compare_with_hub(
    resolved: ResolvedVariant, file: ModelFile, hub: Hub, progress: Progress, verify: bool, latest: bool
) -> tuple[list[PulledFile], list[MissingFile]]:
    """What can stay, and what has to come. Unless they are to be compared, weights of any revision stay."""
    problem = file_problem(resolved, file)
    known = file.known
    is_whole = problem is None or problem.code not in DOWNLOADABLE
    if is_whole and not ((verify or latest) and known and known.repo):
        return [PulledFile(str(file.path), "present", "unverified")], []
    if known is None or known.repo is None:
        hint = "Put the file there yourself, or list it with its `repo` under the model's `weights`."
        raise ClubError("no_source", f"{problem and problem.message} club does not know where it comes from.", hint)
    progress.working(f"Asking for the files of {known.repo}")
    remotes = hub.files(known, latest)
    kept = []
    wanted = []
    # config.json comes last: until it is there, nothing takes the folder for a checkpoint.
    for remote in sorted(remotes, key=lambda remote: remote.name == "config.json"):
        path = (file.path.parent if known.file else file.path) / remote.name
        is_right = path.is_file() and not defect(path, bool(known.file)) and matches(path, remote, progress)
        if is_right is False:
            wanted.append(MissingFile(path, remote, (known.size_bytes or 0) // len(remotes)))
        else:
            kept.append(PulledFile(str(path), "present", "verified" if is_right else "unverified"))
    return kept, wanted


def free_bytes(folder: Path) -> int:
    """Where this folder is, or will be made."""
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not nearest.is_dir():
        what = "a broken link: is its disk mounted?" if nearest.is_symlink() else "not a folder."
        raise ClubError("bad_model_dir", f"{nearest} is {what}", "Fix that, or set model_dir.")
    return shutil.disk_usage(nearest).free


def check_disk(wanted: Sequence[MissingFile]) -> None:
    if not wanted:
        return
    for path in (file.path for file in wanted if file.path.is_dir()):
        raise ClubError("bad_model_dir", f"{path} is a folder, where a file belongs.", "Remove it.")
    folder = wanted[0].path.parent
    needed = sum(file.missing_bytes for file in wanted)
    free = free_bytes(folder)
    if needed + _SPARE_BYTES > free:
        message = f"The download needs {amount(needed)}, and {folder} has {amount(free)} free."
        raise ClubError("disk_full", message, "Free some space, or set model_dir to a larger disk.")


def fetch(file: MissingFile, hub: Hub, progress: Progress) -> PulledFile:
    if file.resumes_itself:
        file.path.replace(partial(file.path))
    is_worth_keeping = file.path.is_file() and (
        file.path.suffix in _EDITABLE or not defect(file.path, file.path.suffix == ".gguf")
    )
    old = file.path.with_name(f"{file.path.name}.old") if is_worth_keeping else None
    checksum = "verified" if download(hub, file.remote, file.path, progress, old) else "unverified"
    if old:
        progress.warn(
            f"{file.path} differed from the repository's. Yours is kept as {old.name}; delete it if you like."
        )
    progress.done(f"Downloaded {file.path} ({amount(file.path.stat().st_size)}, {checksum})")
    return PulledFile(str(file.path), "downloaded", checksum)
