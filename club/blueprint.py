"""A variant with every setting resolved. Preflight and rendering both work from it, so they cannot disagree."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from club.catalog.schema import GATE_NAMES, Weights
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
        warnings += _settle_budget(engine, values, sources, users)
        settings = Settings(**values)
        for conflict in _conflicts(variant, engine, settings):
            message = f"{sources[conflict.key]}: {conflict.key}: {conflict.message}"
            raise BadInput("bad_setting", message, conflict.hint)
        overridden = tuple(dict.fromkeys(override.key for override in users if override.key in sources))
        return Blueprint(variant, engine, settings, sources, overridden, (*warnings, *engine.cautions(settings)))


def _settle_budget(engine: Engine, values: dict[str, Any], sources: dict[str, str], users: list[Override]) -> list[str]:
    budget, source = values.get("reasoning_budget"), sources["reasoning_budget"]
    if budget == 0:  # llama-server's own budget of 0 lets thinking run on unbounded
        values.update(reasoning_budget=None, reasoning=False)
        sources["reasoning"] = f"reasoning_budget=0, from {source}"
    elif budget and not engine.has_server_budget:
        [field] = engine.budget_fields(budget)
        message = f"{source}: {engine.title} has no server-side reasoning_budget."
        hint = f"Send {field} with each request, as `club ask --budget {budget}` does, or use llamacpp/budget."
        if not any(override.source == source and override.shared for override in users):
            raise BadInput("bad_setting", message, hint)
        values["reasoning_budget"] = None
        return [f"{message} {hint}"]
    elif budget and values.get("reasoning") is False:
        return [f"{source}: thinking is off by default, so the budget holds only for requests that turn it on."]
    return []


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
    for gate in settings.skip_gates or ():
        if gate not in GATE_NAMES[1:]:
            found.append(Conflict("skip_gates", f"{shorten(gate)} cannot be skipped.", suggest(gate, GATE_NAMES[1:])))
    return found + _argument_conflicts(variant, engine, settings)


def _argument_conflicts(variant: Variant, engine: Engine, settings: Settings) -> list[Conflict]:
    given = {argument.partition("=")[0].replace("_", "-"): "extra_args" for argument in settings.extra_args}
    given |= {name: "env" for name, _ in settings.env}
    found = [
        Conflict(key, f"club sets {name} itself.", f"Use the setting {engine.managed_arguments[name]} instead.")
        for name, key in given.items()
        if name in engine.managed_arguments
    ]
    # A variant that lists both gates, as the demo's do, may be run either way.
    is_for_grammars = "fire" in variant.gates and "budget" not in variant.gates
    if settings.reasoning_budget and (is_for_grammars or given.keys() & engine.grammar_arguments):
        message = f"{variant.name} takes a grammar, and a budget beside one crashes {engine.title}."
        found.append(Conflict("reasoning_budget", message, "Use llamacpp/budget for a budget."))
    return found
