"""A variant with every setting resolved. Preflight and rendering both work from it, so they cannot disagree."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from club.base.paths import Home
from club.engines import ENGINES, Engine, club3090_variables
from club.engines.settings import FIELDS, Settings
from club.errors import BadInput, shorten, suggest
from club.settings.club3090 import SHARED, for_model
from club.settings.environment import Environment
from club.variants.catalog import Catalog, Variant
from club.variants.config import UserConfig
from club.variants.conflicts import conflicts
from club.variants.from_environment import environment_overrides, environment_warnings
from club.variants.names import Names
from club.variants.overrides import Override
from club.variants.resolved import ResolvedVariant

_ENGINE_SPECIFIC = frozenset().union(*(engine.own_settings for engine in ENGINES.values()))
_REQUIRED = ("image", "weights", "served_names")


class Resolver:
    """Precedence: flag, environment, .env, the config file, the variant."""

    def __init__(
        self,
        home: Home,
        environment: Environment,
        flags: Sequence[Override] = (),
        count_cards: Callable[[], int] = int,
    ) -> None:
        """`count_cards` gives the number of cards in the rig, which decides what NAME/default means."""
        self.home = home
        self.catalog = Catalog(home)
        self.environment = environment
        self.names = Names(self.catalog, environment, self._count_usable_cards)
        self._count_cards = count_cards
        self._config = UserConfig(home)
        self._flags = flags

    def _count_usable_cards(self) -> int:
        """Those that the user named for every variant, or else all that there are."""
        shared = [*self._config.overrides(""), *environment_overrides(self.environment, SHARED)[0], *self._flags]
        named = next((override.value() for override in reversed(shared) if override.key == "gpu"), ("auto",))
        return self._count_cards() if named == ("auto",) else len(named)

    def warnings(self) -> list[str]:
        return self._config.warnings(self.catalog.paths) + environment_warnings(self.environment, club3090_variables())

    def resolve(self, name: str) -> ResolvedVariant:
        meaning = self.names.meaning(name)
        variant = self.catalog.variant(meaning.variant)
        engine = _engine_of(variant)
        from_environment, warnings = self._from_environment(variant, engine)
        users = [*self._config.overrides(variant.name), *from_environment, *self._flags]
        sources = {key: "default" for key in FIELDS if key in engine.own_settings or key not in _ENGINE_SPECIFIC}
        values: dict[str, Any] = {}
        values["model_dir"], sources["model_dir"] = self._default_model_dir(variant)
        for override in (*variant.settings, *meaning.settings, *users):
            if override.key in sources:
                values[override.key] = _merged(override, values)
                sources[override.key] = override.source
            elif override.shared:
                warnings.append(f"{override.source}: {override.key} does not apply to {engine.title}, so it is unused.")
            else:
                message = f"{override.source}: {override.key} does not apply to {engine.title}."
                raise BadInput("bad_setting", message, f"Remove it. `club show {variant.name}` lists those that do.")
        for key in _REQUIRED:
            if key not in values:
                raise BadInput("bad_file", f"{variant.path}: the setting `{key}` is missing.", "Add it under settings.")
        warnings += _apply_budget(engine, values, sources, users)
        if values.get("draft") and values.get("prefix_caching") and _only_draft_changed(users):
            values["prefix_caching"] = False
            sources["prefix_caching"] = f"off beside draft, from {sources['draft']}"
        warnings += _suit_wsl(engine, values, sources) if self.environment.is_wsl else []
        settings = Settings(**values)
        for conflict in conflicts(variant, engine, settings):
            message = f"{sources[conflict.key]}: {conflict.key}: {conflict.message}"
            raise BadInput("bad_setting", message, conflict.hint)
        overridden = tuple(dict.fromkeys(override.key for override in users if override.key in sources))
        return ResolvedVariant(
            variant,
            engine,
            settings,
            sources,
            overridden,
            (*warnings, *engine.warnings(settings)),
            self.environment.is_wsl,
        )

    def _from_environment(self, variant: Variant, engine: Engine) -> tuple[list[Override], list[str]]:
        found, warnings = environment_overrides(
            self.environment, for_model(variant.model.name, engine.club3090_variables)
        )
        if [override.value() for override in variant.settings if override.key == "gpu"][-1:] == [("none",)]:
            # A card that is chosen for the whole rig must not move a CPU variant onto it.
            found = [override for override in found if override.key != "gpu" or override.source.endswith("CLUB_GPU")]
        return found, warnings

    def _default_model_dir(self, variant: Variant) -> tuple[Path, str]:
        if any(weights.recipe for weights in variant.model.weights):
            return self.home.cache / "models", "default"
        originals = self.environment.checkout and self.environment.checkout / "models-cache"
        if originals and originals.is_dir():
            return originals, "club-3090's checkout"
        return self.home.data / "models", "default"


def _merged(override: Override, values: Mapping[str, Any]) -> Any:
    value = override.value()
    return tuple((dict(values.get("env", ())) | dict(value)).items()) if override.key == "env" and value else value


def _only_draft_changed(users: Sequence[Override]) -> bool:
    """A variant's prefix caching is safe only for as long as it does not draft."""
    return {override.key for override in users} & {"draft", "prefix_caching"} == {"draft"}


def _suit_wsl(engine: Engine, values: dict[str, Any], sources: Mapping[str, str]) -> list[str]:
    variables = dict(values.get("env", ()))
    harmful = [name for name, part in engine.harmful_on_wsl.items() if part in variables.get(name, "")]
    values["env"] = tuple((name, value) for name, value in variables.items() if name not in harmful)
    return [f"{sources['env']}: {name} is left out, as it crashes {engine.title} under WSL2." for name in harmful]


def _apply_budget(engine: Engine, values: dict[str, Any], sources: dict[str, str], users: list[Override]) -> list[str]:
    budget = values.get("reasoning_budget")
    source = sources["reasoning_budget"]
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
