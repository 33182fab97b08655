"""The variants as the gateway sees them: their names, the models that they serve, and whether they can start."""

import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from club.base.progress import Progress
from club.commands.context import Context
from club.commands.launch import canonical_name, environment_of
from club.errors import ClubError
from club.fit.report import verdict
from club.fit.rig_facts import RigFacts, read_rig
from club.local.backend import on_cpu_without_driver
from club.pull.demo.build import makeable
from club.stacks.last_run import last_runs_folder, load_last_run
from club.variants.catalog import Catalog
from club.variants.file_checks import looks_downloaded
from club.variants.resolved import ResolvedVariant

Stamp = tuple[int, int, int] | None
_FRESH_S = 1  # a user's new variant shows within this time


def stamp(path: Path) -> Stamp:
    """Changes when the file is written or replaced, or the folder gains or loses one."""
    try:
        found = path.stat()
    except OSError:
        return None
    return found.st_ino, found.st_ctime_ns, found.st_size


class Variants:
    def __init__(self, context: Context, settings: Sequence[str], on_demand: bool = False) -> None:
        """With `on_demand`, each variant has the settings of its last run, since that is how it would come back."""
        self._on_demand = on_demand
        self._context = Context(context.home, context.env_file, Progress())  # its warnings were shown at the start
        self._context.use(context.runtime, context.host)
        self._settings = settings
        self._stamps: list[Stamp] = []
        self._checked_at = float("-inf")
        self.names: list[str] = []
        self.resolved: dict[str, ResolvedVariant] = {}  # without those that have an error
        self.by_model: dict[str, tuple[str, ...]] = {}  # by served name, in lower case
        self.tasks: dict[str, str] = {}  # by variant, and by served name in lower case
        self.refresh()

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._checked_at > _FRESH_S

    def refresh(self) -> None:
        """Blocks."""
        self._checked_at = time.monotonic()
        home = self._context.home
        paths = Catalog(home).paths
        stamps = [stamp(path) for path in (home.config, home.config / "config.yaml", *paths.values())]
        if self._on_demand:
            stamps.append(stamp(last_runs_folder(home)))
        if stamps == self._stamps:
            return
        resolved = self._resolve_all(list(paths))
        as_last_run = self._resolve_as_last_run(list(paths)) if self._on_demand else {}
        by_model: dict[str, tuple[str, ...]] = {}
        for name, variant in (*resolved.items(), *as_last_run.items()):
            for model in map(str.lower, variant.settings.served_names):
                by_model[model] = tuple(dict.fromkeys((*by_model.get(model, ()), name)))
        self._stamps = stamps
        self.names = list(paths)
        self.resolved = resolved | as_last_run
        self.by_model = by_model
        tasks = {name: variant.settings.task for name, variant in self.resolved.items()}
        self.tasks = {model: tasks[names[0]] for model, names in by_model.items()} | tasks

    def _resolve_all(self, names: list[str]) -> dict[str, ResolvedVariant]:
        found = {}
        with suppress(ClubError):
            usual = self._context.resolver(self._settings)
            for name in names:
                try:
                    found[name] = usual.resolve(name)
                except ClubError:
                    with suppress(ClubError):
                        found[name] = self._context.resolver(self.settings_for(name)).resolve(name)
        return found

    def _resolve_as_last_run(self, names: list[str]) -> dict[str, ResolvedVariant]:
        found = {}
        for name in names:
            with suppress(ClubError):
                if last_run := load_last_run(self._context.home, name):
                    flags = (*self.settings_for(name), *last_run.launch.flags)
                    environment = environment_of(self._context, last_run.launch)
                    found[name] = self._context.resolver(flags, environment=environment).resolve(name)
        return found

    def would_serve(self, variant: str, model: str) -> bool:
        """`model` is in lower case."""
        return variant in self.resolved and model in map(str.lower, self.resolved[variant].settings.served_names)

    def canonical_name(self, typed: str) -> str:
        """Blocks."""
        return typed if typed in self.names else canonical_name(self._context.resolver(), typed)

    def configured_key(self, variant: str) -> str | None:
        """From the user's files or the gateway's environment."""
        resolved = self.resolved.get(variant)
        return resolved.settings.api_key.value if resolved and resolved.settings.api_key else None

    def settings_for(self, variant: str) -> list[str]:
        """Those of the gateway's --set flags that suit this variant and its engine. Blocks."""
        kept: list[str] = []
        for setting in self._settings:
            with suppress(ClubError):
                self._context.resolver([*kept, setting]).resolve(variant)
                kept.append(setting)
        return kept

    def startable(self, among: Collection[str], *, must_fit: bool = True) -> list[str]:
        """Those that are downloaded and fit. Blocks."""
        rig = read_rig(self._context.session())
        variants = {
            name: self._for_this_machine(variant, rig) for name, variant in self.resolved.items() if name in among
        }
        images = {variant.settings.image for variant in variants.values()}
        try:
            present = {image for image in images if self._context.runtime.image(image)}
        except ClubError:
            return []

        def can_start(variant: ResolvedVariant) -> bool:
            made_here = makeable(variant)
            has_image = variant.settings.image in present or "no_image" in made_here
            has_files = "no_weights" in made_here or all(looks_downloaded(file) for file in variant.files.values())
            if not (has_image and has_files):
                return False
            return not must_fit or variant.settings.on_cpu or verdict(variant, rig, None) not in (None, "no")

        return [name for name, variant in variants.items() if can_start(variant)]

    def _for_this_machine(self, variant: ResolvedVariant, rig: RigFacts) -> ResolvedVariant:
        """As a switch would run it."""
        if rig.gpus.cards or not variant.settings.cpu_image:
            return variant
        with suppress(ClubError):
            resolver = self._context.resolver(self.settings_for(variant.variant.name))
            return on_cpu_without_driver(self._context.session(), resolver, variant)
        return variant
