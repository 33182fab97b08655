"""A variant with every setting resolved. Preflight and rendering both work from it, so they cannot disagree."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from club.catalog.schema import Weights
from club.catalog.variants import Catalog, Variant
from club.engines import ENGINES, Engine
from club.engines.base import Conflict
from club.errors import BadInput, shorten, suggest
from club.paths import Home, absolute
from club.settings.config import Config
from club.settings.environment import Environment
from club.settings.overrides import Override
from club.settings.schema import FIELDS, Settings

_ENGINE_SPECIFIC = frozenset().union(*(engine.own_settings for engine in ENGINES.values()))
_REQUIRED = ("image", "weights", "served_names")


@dataclass(frozen=True)
class ModelFile:
    """Something that the engine reads from the host."""

    key: str  # the setting that names it
    path: Path
    mount: Path  # the host folder that is mounted for it
    target: PurePosixPath  # where that folder appears in the container
    known: Weights | None

    @property
    def in_container(self) -> str:
        return str(self.target / self.path.relative_to(self.mount))


@dataclass(frozen=True)
class Blueprint:
    variant: Variant
    engine: Engine
    settings: Settings
    sources: Mapping[str, str]  # for each setting that applies to the engine
    overridden: tuple[str, ...]  # the settings that the user changed
    warnings: tuple[str, ...]

    @property
    def files(self) -> dict[str, ModelFile]:
        wanted = {"weights": self.settings.weights, "projector": self.settings.vision and self.settings.projector}
        return {key: self._file(key, name) for key, name in wanted.items() if name}

    def _file(self, key: str, name: str) -> ModelFile:
        folder = self.settings.model_dir
        path = absolute(name, folder)
        known = next((weights for weights in self.variant.model.weights if folder / weights.path == path), None)
        if path.is_relative_to(folder):
            return ModelFile(key, path, folder, PurePosixPath("/models"), known)
        return ModelFile(key, path, path.parent, PurePosixPath(f"/{key}"), known)


class Resolver:
    """Precedence: flag, environment, .env, the config file, the variant."""

    def __init__(self, home: Home, environment: Environment, flags: Sequence[Override] = ()) -> None:
        self.home = home
        self.catalog = Catalog(home)
        self.environment = environment
        self._config = Config(home)
        self._flags = flags

    def warnings(self) -> list[str]:
        return self._config.warnings(self.catalog.paths) + self.environment.warnings()

    def resolve(self, name: str) -> Blueprint:
        variant = self.catalog.variant(name)
        engine = _engine_of(variant)
        users = [*self._config.overrides(variant.name), *self.environment.overrides(), *self._flags]
        is_made_here = any(weights.recipe for weights in variant.model.weights)
        values: dict[str, Any] = {"model_dir": (self.home.cache if is_made_here else self.home.data) / "models"}
        sources = {key: "default" for key in FIELDS if key in engine.own_settings or key not in _ENGINE_SPECIFIC}
        warnings = []
        for override in (*variant.settings, *users):
            if override.key in sources:
                values[override.key], sources[override.key] = override.value(), override.source
            elif override.shared:
                warnings.append(f"{override.source}: {override.key} does not apply to {engine.title}, so it is unused.")
            else:
                message = f"{override.source}: {override.key} does not apply to {engine.title}."
                raise BadInput("bad_setting", message, f"Remove it. `club show {variant.name}` lists those that do.")
        for key in _REQUIRED:
            if key not in values:
                raise BadInput("bad_file", f"{variant.path}: the setting `{key}` is missing.", "Add it under settings.")
        settings = Settings(**values)
        for conflict in _conflicts(variant, engine, settings):
            message = f"{sources[conflict.key]}: {conflict.key}: {conflict.message}"
            raise BadInput("bad_setting", message, conflict.hint)
        overridden = tuple(dict.fromkeys(override.key for override in users if override.key in sources))
        return Blueprint(variant, engine, settings, sources, overridden, (*warnings, *engine.cautions(settings)))


def _engine_of(variant: Variant) -> Engine:
    if variant.engine not in ENGINES:
        message = f"{variant.engine_source}: engine: {shorten(variant.engine)} is not known."
        raise BadInput("bad_file", message, suggest(variant.engine, ENGINES))
    return ENGINES[variant.engine]


def _conflicts(variant: Variant, engine: Engine, settings: Settings) -> list[Conflict]:
    found = engine.conflicts(settings)
    if settings.kv_cache not in engine.kv_cache_types:
        message = f"{engine.title} has no type {settings.kv_cache}."
        found.append(Conflict("kv_cache", message, suggest(settings.kv_cache, engine.kv_cache_types)))
    limit = variant.model.max_context
    if limit and settings.context > limit:
        found.append(Conflict("context", f"{variant.model.name} holds {limit} tokens at most.", "Lower it."))
    if settings.gpu[0] not in ("auto", "none") and len(settings.gpu) < settings.cards:
        message = f"{variant.name} needs {settings.cards} cards, and this names {len(settings.gpu)}."
        found.append(Conflict("gpu", message, "Name more cards, or use gpu=auto."))
    for argument in settings.extra_args:
        flag = argument.partition("=")[0].replace("_", "-")
        if flag in engine.managed_arguments:
            hint = f"Use the setting {engine.managed_arguments[flag]} instead."
            found.append(Conflict("extra_args", f"club sets {flag} itself.", hint))
    return found
