"""`club pull`."""

from dataclasses import dataclass

from club.errors import ClubError
from club.pull.demo import build, images
from club.pull.hub import Hub
from club.pull.image import pull_image
from club.pull.ledger import note_downloads
from club.pull.revisions import Revisions
from club.pull.weights import (
    Comparison,
    PulledFile,
    check_disk,
    compare_with_hub,
    fetch,
    set_aside_outdated,
    with_local_copies,
)
from club.settings.environment import Environment
from club.stacks.session import Session
from club.variants.file_checks import DOWNLOADABLE, file_problem, weights_problems
from club.variants.resolved import ModelFile, ResolvedVariant
from club.weights.other_tools import tool_folders


@dataclass(frozen=True)
class PullResult:
    variant: str
    image: str | None  # pulled, made or present; None if it was not asked for
    files: list[PulledFile]
    image_name: str
    next_command: str | None = None


@dataclass(frozen=True)
class Puller:
    session: Session
    resolved: ResolvedVariant
    environment: Environment

    def solves(self) -> frozenset[str]:
        """The codes of the preflight problems that a pull would solve."""
        missing = [file for file in self.resolved.files.values() if self._needs_download(file)]
        has_sources = all(file.known and (file.known.repo or file.known.recipe) for file in missing)
        return frozenset({"no_image"}) | (DOWNLOADABLE if has_sources else frozenset())

    def _needs_download(self, file: ModelFile) -> bool:
        problem = file_problem(self.resolved, file)
        return problem is not None and problem.code in DOWNLOADABLE

    def pull(self, only: str | None = None, verify: bool = False, latest: bool = False) -> PullResult:
        progress = self.session.progress
        if only != "weights":
            self.session.runtime.connect()
        hub = Hub(self.environment, progress, self.resolved.settings.download_timeout)
        revisions = Revisions(self.session.home, hub)
        files: list[PulledFile] = []
        comparisons: list[Comparison] = []
        for file in () if only == "image" else self.resolved.files.values():
            if file.known and file.known.recipe:
                was_made = build.make_weights(self.resolved, self.session.home.cache, progress)
                note_downloads(self.session.home, [file.path] if was_made else [])
                files.append(PulledFile(str(file.path), "made" if was_made else "present", "unverified"))
            else:
                comparison = compare_with_hub(self.resolved, file, revisions, progress, verify=verify, latest=latest)
                files += comparison.present
                comparisons.append(with_local_copies(comparison, tool_folders(self.environment), progress))
        missing = [file for comparison in comparisons for file in comparison.missing]
        check_disk(missing)
        image = None if only == "weights" else self._pull_image()
        check_disk(missing)  # the image may have gone to the same disk
        if image in ("pulled", "made"):
            note_downloads(self.session.home, images=[self.resolved.settings.image])
        for comparison in comparisons:
            files += self._download(comparison, revisions)
        if missing:
            self._check_downloads()
        return PullResult(self.resolved.variant.name, image, files, self.resolved.settings.image)

    def _download(self, comparison: Comparison, revisions: Revisions) -> list[PulledFile]:
        """The commit is recorded before the first byte, so that an interrupted pull resumes with the same files."""
        home = self.session.home
        progress = self.session.progress
        known = comparison.file.known
        commit = comparison.commit
        if known and commit and revisions.record(known, commit, moving=comparison.is_update):
            command = f"{self.resolved.command('pull')} --latest"
            progress.note(f"Later pulls keep to revision {commit[:12]} of {known.repo}. `{command}` moves on.")
        files = fetch(comparison.missing, revisions.hub, home, progress)
        if known and not known.file and comparison.is_update:
            set_aside_outdated(comparison, home, progress)
        if known and commit:
            revisions.record(known, commit)
        return files

    def _check_downloads(self) -> None:
        for problem in weights_problems(self.resolved):
            if problem.code in DOWNLOADABLE:
                hint = "Check `repo` and `file` in the model's `weights`."
                raise ClubError(problem.code, f"After the download: {problem.message}", hint)

    def _pull_image(self) -> str:
        session = self.session
        name = self.resolved.settings.image
        if session.runtime.image(name):
            return "present"
        if name == images.ENGINE.image:
            build.make_image(images.ENGINE, session.runtime, session.home.cache, session.progress)
            return "made"
        pull_image(session.runtime, name, self.resolved.variant.name, session.progress)
        return "pulled"
