"""`club pull`."""

from dataclasses import dataclass

from club.base.paths import Home
from club.base.progress import Progress
from club.errors import ClubError
from club.pull.hub import Hub
from club.pull.image import pull_image
from club.pull.local import build as demo
from club.pull.local import images
from club.pull.weights import MissingFile, PulledFile, check_disk, compare_with_hub, fetch
from club.rig.docker import DockerRuntime
from club.settings.environment import Environment
from club.variants.file_checks import DOWNLOADABLE, file_problem, weights_problems
from club.variants.resolved import ResolvedVariant


@dataclass(frozen=True)
class PullResult:
    variant: str
    image: str | None  # pulled, made or present; None if it was not asked for
    files: list[PulledFile]


@dataclass(frozen=True)
class Puller:
    resolved: ResolvedVariant
    home: Home
    environment: Environment
    progress: Progress

    def solves(self) -> frozenset[str]:
        """The codes of the preflight problems that a pull would solve."""
        files = self.resolved.files.values()
        lacking = [f for f in files if (p := file_problem(self.resolved, f)) and p.code in DOWNLOADABLE]
        has_sources = all(file.known and (file.known.repo or file.known.recipe) for file in lacking)
        return frozenset({"no_image"}) | (DOWNLOADABLE if has_sources else frozenset())

    def pull(self, only: str | None = None, verify: bool = False, latest: bool = False) -> PullResult:
        runtime = None if only == "weights" else DockerRuntime()
        hub = Hub(self.environment, self.progress, self.resolved.settings.download_timeout)
        files: list[PulledFile] = []
        wanted: list[MissingFile] = []
        for file in () if only == "image" else self.resolved.files.values():
            if file.known and file.known.recipe:
                was_made = demo.make_weights(self.resolved, self.home.cache, self.progress)
                files.append(PulledFile(str(file.path), "made" if was_made else "present", "unverified"))
            else:
                kept, missing = compare_with_hub(self.resolved, file, hub, self.progress, verify, latest)
                files, wanted = files + kept, wanted + missing
        check_disk(wanted)
        image = self._image(runtime) if runtime else None
        check_disk(wanted)  # the image may have gone to the same disk
        files += [fetch(file, hub, self.progress) for file in wanted]
        for problem in weights_problems(self.resolved) if wanted else ():
            if problem.code in DOWNLOADABLE:
                raise ClubError(
                    problem.code,
                    f"After the download: {problem.message}",
                    "Check `repo` and `file` in the model's `weights`.",
                )
        return PullResult(self.resolved.variant.name, image, files)

    def _image(self, runtime: DockerRuntime) -> str:
        name = self.resolved.settings.image
        if runtime.image(name):
            return "present"
        if name == images.ENGINE.image:
            demo.make_image(images.ENGINE, runtime, self.home.cache, self.progress)
            return "made"
        pull_image(runtime, name, self.resolved.variant.name, self.progress)
        return "pulled"
