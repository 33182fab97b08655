"""`club pull`."""

from dataclasses import dataclass

from club.base.paths import Home
from club.base.progress import Progress
from club.errors import ClubError
from club.pull.hub import Hub
from club.pull.image import pull_image
from club.pull.local import build as demo
from club.pull.local import images
from club.pull.weights import Pulled, Wanted, check_disk, fetch, sort_out
from club.rig.docker import Daemon
from club.settings.environment import Environment
from club.variants.file_checks import DOWNLOADABLE, file_problem, weights_problems
from club.variants.resolved import Blueprint


@dataclass(frozen=True)
class Supplied:
    variant: str
    image: str | None  # pulled, made or present; None if it was not asked for
    files: list[Pulled]


@dataclass(frozen=True)
class Supply:
    blueprint: Blueprint
    home: Home
    environment: Environment
    progress: Progress

    def solves(self) -> frozenset[str]:
        """The codes of the preflight problems that a pull would solve."""
        files = self.blueprint.files.values()
        lacking = [f for f in files if (p := file_problem(self.blueprint, f)) and p.code in DOWNLOADABLE]
        has_sources = all(file.known and (file.known.repo or file.known.recipe) for file in lacking)
        return frozenset({"no_image"}) | (DOWNLOADABLE if has_sources else frozenset())

    def pull(self, only: str | None = None, verify: bool = False, latest: bool = False) -> Supplied:
        daemon = None if only == "weights" else Daemon()
        hub = Hub(self.environment, self.progress, self.blueprint.settings.download_timeout)
        files: list[Pulled] = []
        wanted: list[Wanted] = []
        for file in () if only == "image" else self.blueprint.files.values():
            if file.known and file.known.recipe:
                was_made = demo.make_weights(self.blueprint, self.home.cache, self.progress)
                files.append(Pulled(str(file.path), "made" if was_made else "present", "unverified"))
            else:
                kept, missing = sort_out(self.blueprint, file, hub, self.progress, verify, latest)
                files, wanted = files + kept, wanted + missing
        check_disk(wanted)
        image = self._image(daemon) if daemon else None
        check_disk(wanted)  # the image may have gone to the same disk
        files += [fetch(file, hub, self.progress) for file in wanted]
        for problem in weights_problems(self.blueprint) if wanted else ():
            if problem.code in DOWNLOADABLE:
                raise ClubError(
                    problem.code,
                    f"After the download: {problem.message}",
                    "Check `repo` and `file` in the model's `weights`.",
                )
        return Supplied(self.blueprint.variant.name, image, files)

    def _image(self, daemon: Daemon) -> str:
        name = self.blueprint.settings.image
        if daemon.image(name):
            return "present"
        if name == images.ENGINE.image:
            demo.make_image(images.ENGINE, daemon, self.home.cache, self.progress)
            return "made"
        pull_image(daemon, name, self.blueprint.variant.name, self.progress)
        return "pulled"
