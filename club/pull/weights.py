"""Works out which files to download, checks the disk, and downloads them."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from club.base.paths import Home
from club.base.progress import Progress, amount
from club.engines.base import flag_values
from club.errors import ClubError
from club.pull.download import download, matches, partial
from club.pull.hub import Hub, RemoteFile
from club.pull.ledger import Ledger, note_downloads, stamp
from club.pull.local_copies import LocalCopy, find_copy
from club.pull.revisions import Revisions, is_pinned
from club.variants.file_checks import DOWNLOADABLE, file_problem
from club.variants.resolved import ModelFile, ResolvedVariant
from club.weights.defects import CUT_OFF, defect
from club.weights.files import entry_of, index_of, is_consolidated, spare_copy, weight_files
from club.weights.other_tools import TITLES, ToolFolder

_SPARE_BYTES = 256 << 20
_EDITABLE = (".json", ".jinja", ".txt")


@dataclass(frozen=True)
class PulledFile:
    path: str
    status: str  # downloaded, linked, made, or present
    checksum: str  # verified or unverified


@dataclass(frozen=True)
class MissingFile:
    path: Path
    remote: RemoteFile
    guessed_bytes: int
    copy: LocalCopy | None = None  # in another tool's folder, so that it is linked to and not downloaded

    @property
    def resumes_itself(self) -> bool:
        """Whether another program left the start of it under its final name."""
        if not self.path.is_file() or self.path.is_symlink() or partial(self.path).exists():
            return False
        is_checkable = self.remote.sha256 is not None  # or the two halves might be of different files
        return is_checkable and (defect(self.path, self.path.suffix == ".gguf") or "").startswith(CUT_OFF)

    @property
    def missing_bytes(self) -> int:
        if self.copy:
            return 0
        begun = self.path if self.resumes_itself else partial(self.path)
        return max(0, (self.remote.size or self.guessed_bytes) - (begun.stat().st_size if begun.exists() else 0))


@dataclass(frozen=True)
class Comparison:
    """What can stay of one set of weights, and what has to come."""

    file: ModelFile
    present: list[PulledFile]
    missing: list[MissingFile]
    commit: str | None = None  # to keep to, for weights with no pinned revision
    is_update: bool = False  # to the latest revision


def compare_with_hub(
    resolved: ResolvedVariant, file: ModelFile, revisions: Revisions, progress: Progress, *, verify: bool, latest: bool
) -> Comparison:
    """Unless they are to be compared, weights of any revision stay."""
    problem = file_problem(resolved, file)
    known = file.known
    is_whole = problem is None or problem.code not in DOWNLOADABLE
    is_update = latest or bool(known and revisions.is_moving(known))
    if is_whole and not ((verify or is_update) and known and known.repo):
        return Comparison(file, [PulledFile(str(file.path), "present", "unverified")], [])
    if known is None or known.repo is None:
        hint = "Put the file there yourself, or list it with its `repo` under the model's `weights`."
        raise ClubError("no_source", f"{problem and problem.message} club does not know where it comes from.", hint)
    progress.working(f"Asking for the files of {known.repo}")
    commit = revisions.commit_for(known, latest)
    remotes = one_copy(revisions.hub.files(known, is_update, commit), resolved, file.path)
    if commit is None and not is_pinned(known):
        progress.warn(f"The hub did not name its revision of {known.repo}, so a later pull may get other files.")
    present = []
    missing = []
    # config.json comes last: until it is there, nothing takes the folder for a checkpoint.
    for remote in sorted(remotes, key=lambda remote: remote.name == "config.json"):
        path = (file.path.parent if known.file else file.path) / remote.name
        is_right = path.is_file() and not defect(path, bool(known.file)) and matches(path, remote, progress)
        if is_right is False:
            missing.append(MissingFile(path, remote, (known.size_bytes or 0) // len(remotes)))
        else:
            present.append(PulledFile(str(path), "present", "verified" if is_right else "unverified"))
    return Comparison(file, present, missing, commit, is_update)


def with_local_copies(comparison: Comparison, folders: Sequence[ToolFolder], progress: Progress) -> Comparison:
    """A file that people edit is never linked, since the edit would land in the other tool's folder."""
    missing = [
        file if file.path.suffix in _EDITABLE else replace(file, copy=find_copy(file.remote, folders, progress))
        for file in comparison.missing
    ]
    return replace(comparison, missing=missing)


def one_copy(remotes: Sequence[RemoteFile], resolved: ResolvedVariant, folder: Path | None = None) -> list[RemoteFile]:
    """Of weights in two formats, the one that the engine is told to load, or that `folder` holds, or vLLM's choice."""
    words = resolved.service.words if resolved.service else resolved.settings.extra_args
    told = {*flag_values(words, "--load-format"), *flag_values(words, "--config-format")} - {"auto"}
    on_disk = [path.name for path in folder.glob("*.safetensors")] if folder else []
    prefer_consolidated = "mistral" in told if told else not on_disk or any(map(is_consolidated, on_disk))
    spare = spare_copy([remote.name for remote in remotes], prefer_consolidated=prefer_consolidated)
    return [remote for remote in remotes if remote.name not in spare]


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
    if needed + _SPARE_BYTES > free and not all(file.copy for file in wanted):
        message = f"The download needs {amount(needed)}, and {folder} has {amount(free)} free."
        raise ClubError("disk_full", message, "Free some space, or set model_dir to a larger disk.")


def fetch(files: Sequence[MissingFile], hub: Hub, home: Home, progress: Progress) -> list[PulledFile]:
    """If any replaces a file, none gets its name until all have arrived, so the engine never finds two revisions."""
    together = any(map(_is_worth_keeping, files))
    pulled = []
    for file in files:
        if file.copy:
            if not together:
                _put_in_place([file], home, progress)
            pulled.append(PulledFile(str(file.path), "linked", "verified"))
            progress.done(f"{TITLES[file.copy.tool]} has {file.path.name}, so club links to {file.copy.path}")
            continue
        checksum = "verified" if _download(file, hub, home, progress, rename=not together) else "unverified"
        pulled.append(PulledFile(str(file.path), "downloaded", checksum))
        size = (partial(file.path) if together else file.path).stat().st_size
        progress.done(f"Downloaded {file.path} ({amount(size)}, {checksum})")
    if together:
        _put_in_place(files, home, progress)
    return pulled


def _is_worth_keeping(file: MissingFile) -> bool:
    path = file.path
    return path.is_file() and (path.suffix in _EDITABLE or not defect(path, path.suffix == ".gguf"))


def _download(file: MissingFile, hub: Hub, home: Home, progress: Progress, *, rename: bool) -> bool:
    """Notes what it leaves on disk as club's, finished or not."""
    part = partial(file.path)
    if file.resumes_itself:
        file.path.replace(part)
    part_before = stamp(part)
    try:
        is_verified = download(hub, file.remote, file.path, progress, rename=rename)
    except BaseException as error:
        is_anothers = isinstance(error, ClubError) and error.problem.code == "locked"
        note_downloads(home, [] if is_anothers or stamp(part) == part_before else [part])
        raise
    if not rename:
        part.touch()  # `download` leaves no empty part behind
    note_downloads(home, [file.path if rename else part])
    return is_verified


def _put_in_place(files: Sequence[MissingFile], home: Home, progress: Progress) -> None:
    earlier_downloads = Ledger.load(home).intact_entries()
    set_aside = {file.path: _name_for_old(file.path) for file in files if _is_worth_keeping(file)}
    for file in files:
        if file.path in set_aside:
            file.path.replace(set_aside[file.path])
        if file.copy:
            _link(file.path, file.copy.path, earlier_downloads)
        else:
            partial(file.path).replace(file.path)
    old_downloads = [old for path, old in set_aside.items() if entry_of(path) in earlier_downloads]
    note_downloads(home, [*(file.path for file in files), *old_downloads])
    for path, old in set_aside.items():
        progress.warn(f"{path} differed from the repository's. Yours is kept as {old.name}; delete it if you like.")


def _link(path: Path, target: Path, earlier_downloads: set[Path]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)  # a broken link or a damaged file
    path.symlink_to(target)
    if entry_of(partial(path)) in earlier_downloads:
        partial(path).unlink()


def set_aside_outdated(comparison: Comparison, home: Home, progress: Progress) -> None:
    """A new revision may name its shards differently. vLLM would then load the old ones, or both."""
    folder = comparison.file.path
    current = {*(Path(file.path) for file in comparison.present), *(file.path for file in comparison.missing)}
    outdated = Ledger.load(home).intact_entries() - set(map(entry_of, current))
    while loaded := [path for path in (index_of(folder), *weight_files(folder)) if entry_of(path) in outdated]:
        path = loaded[0]
        outdated.remove(entry_of(path))
        old = path.replace(_name_for_old(path))
        note_downloads(home, [old])
        progress.warn(f"The new revision does not need {path.name}. It is kept as {old}; delete it if you like.")


def _name_for_old(path: Path) -> Path:
    names = (path.with_name(f"{path.name}.old{number if number > 1 else ''}") for number in count(1))
    return next(name for name in names if not os.path.lexists(name))
