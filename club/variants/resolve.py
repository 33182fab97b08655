"""A variant with every setting resolved. Preflight and rendering both work from it, so they cannot disagree."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from club.base.paths import Home, is_built_in
from club.engines import ENGINES, GENERIC, Engine, club3090_variables
from club.engines.settings import FIELDS, Settings
from club.errors import BadInput, ClubError, Problem, shorten, suggest
from club.rig.compose import Compose
from club.settings.club3090 import SHARED, Variables, for_model
from club.settings.environment import Environment
from club.variants.catalog import Catalog, Variant
from club.variants.compose.recipes import PREFIX as RECIPE_PREFIX, Recipe, Recipes
from club.variants.config import UserConfig
from club.variants.conflicts import conflicts
from club.variants.from_environment import environment_overrides, environment_warnings, file_warnings
from club.variants.names import Names, ResolvedName
from club.variants.offload import suit_offload
from club.variants.other_weights import suit_weights
from club.variants.overrides import Override
from club.variants.resolve_compose import COMPOSE_SETTINGS, file_settings, read_service, resolved_service
from club.variants.resolved import ResolvedVariant
from club.variants.tasks import suit_task

_NOT_FOR_EVERY_ENGINE = frozenset({"service"}).union(*(engine.own_settings for engine in ENGINES.values()))
_USUAL_DRAFT = 3
_REQUIRED = ("image", "weights", "served_names")
_FOR_FILES = (  # the settings that decide which files and images a variant uses
    *("model_dir", "weights", "vision", "projector", "draft", "drafter", "draft_model", "chat_template"),
    *("task", "image", "cpu_image", "gpu", "service", "mounts", "extra_args", "env"),
)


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
        self.recipes = Recipes(environment.checkout)
        self.names = Names(self.catalog, environment, self._count_usable_cards, self.is_recipe)
        self._count_cards = count_cards
        self._config = UserConfig(home)
        self._flags = list(flags)
        self._is_for_files = False

    def for_files_only(self) -> "Resolver":
        """Its variants tell which files and images they use, even if they could not boot. They must not be run."""
        resolver = copy(self)
        resolver._is_for_files = True
        return resolver

    def with_flags(self, flags: Sequence[Override]) -> "Resolver":
        """In place of its own."""
        resolver = copy(self)
        resolver._flags = list(flags)
        return resolver

    def add_flag(self, flag: Override) -> None:
        self._flags.append(flag)

    def flag_value(self, key: str) -> Any:
        """None unless --set gives it."""
        return next((flag.value() for flag in reversed(self._flags) if flag.key == key), None)

    def _users_overrides(self, variant: str, club3090_names: Variables) -> list[Override]:
        """Weakest first."""
        from_environment, _ = environment_overrides(self.environment, club3090_names)
        return [*self._config.overrides(variant), *from_environment, *self._flags]

    def _count_usable_cards(self) -> int:
        """Those that the user named for every variant, or else all that there are."""
        shared = self._users_overrides("", SHARED)
        named = next((override.value() for override in reversed(shared) if override.key == "gpu"), ("auto",))
        return self._count_cards() if named == ("auto",) else len(named)

    def warnings(self) -> list[str]:
        configured = self._config.warnings(self.catalog.paths)
        return configured + environment_warnings(self.environment, club3090_variables())

    def file_warnings(self) -> list[str]:
        """About variables in a .env file that mean nothing to club. They may mean something to a compose file."""
        return file_warnings(self.environment, club3090_variables())

    @property
    def all_names(self) -> list[str]:
        return [*self.catalog.paths, *self.names.aliases, *self.names.defaults, *self.recipes.slugs]

    def is_recipe(self, typed: str) -> bool:
        name = typed.strip().lower()
        return name.startswith(RECIPE_PREFIX) or (name not in self.catalog.paths and name in self.recipes.slugs)

    def is_known(self, typed: str) -> bool:
        name = self.names.meaning(typed).variant.strip().lower()
        return name in self.catalog.paths or self.is_recipe(name)

    def resolve(self, name: str) -> ResolvedVariant:
        meaning = self.names.meaning(name)
        if self.is_recipe(meaning.variant):
            variant = Variant.of_recipe(self.recipes.recipe(meaning.variant))
        else:
            variant = self.catalog.variant(meaning.variant)
        found = self._resolve_compose_file(variant) if variant.compose else self._resolve_template(variant, meaning)
        return replace(found, asked_as=name)

    def resolve_all(self) -> tuple[list[ResolvedVariant], list[Problem]]:
        found = []
        errors: dict[str, ClubError] = {}  # by message, since one bad setting can break every variant
        for name in self.catalog.paths:
            try:
                found.append(self.resolve(name))
            except ClubError as error:
                errors[str(error)] = error
        if not found:
            raise next(iter(errors.values()))
        return found, [error.problem for error in errors.values()]

    def pinned_variants(self) -> list[ResolvedVariant]:
        """Those that the user's files pin by name, without this command's flags. One that is broken is left out."""
        resolver = self.with_flags(())
        found = []
        for name, path in self.catalog.paths.items():
            with suppress(ClubError):
                own = () if is_built_in(path) else self.catalog.variant(name).settings
                if any(each.key == "pin" and not each.shared for each in (*own, *self._config.overrides(name))):
                    found.append(resolver.resolve(name))
        return [resolved for resolved in found if resolved.settings.pin]

    def _resolve_template(self, variant: Variant, meaning: ResolvedName) -> ResolvedVariant:
        engine = _engine_of(variant, ENGINES)
        from_environment, warnings = self._from_environment(variant, engine)
        users = [*self._config.overrides(variant.name), *from_environment, *self._flags]
        keys = [key for key in FIELDS if key in engine.own_settings or key not in _NOT_FOR_EVERY_ENGINE]
        given = [*variant.settings, *meaning.settings, *users]
        values, sources, unused = self._merge(variant, given, keys, engine.title)
        warnings += unused
        for key in _REQUIRED:
            if key not in values:
                raise BadInput("bad_file", f"{variant.path}: the setting `{key}` is missing.", "Add it under settings.")
        variant, about_weights = suit_weights(variant, values, sources)
        warnings += about_weights + _apply_budget(engine, values, sources, users)
        variant, about_offload = suit_offload(variant, values, sources)
        warnings += about_offload
        _suit_drafting(values, sources, users)
        if values.get("cpu_image") and values.get("gpu") == ("none",) and not _has("image", users):
            values["image"] = values["cpu_image"]
            sources["image"] = sources["cpu_image"]
        warnings += _suit_wsl(engine, values, sources) if self.environment.is_wsl else []
        warnings += suit_task(variant, engine, values, sources, users)
        settings = Settings(**values)
        for conflict in () if self._is_for_files else conflicts(variant, engine, settings):
            message = f"{sources[conflict.key]}: {conflict.key}: {conflict.message}"
            raise BadInput("bad_setting", message, conflict.hint)
        warnings += engine.warnings(settings)
        overridden = _overridden(users, sources)
        resolved = ResolvedVariant(variant, engine, settings, sources, overridden, tuple(warnings))
        return replace(resolved, on_wsl=self.environment.is_wsl, names_port=_names_port(given))

    def _resolve_compose_file(self, variant: Variant) -> ResolvedVariant:
        """The file itself reads club-3090's variables for the engine. club reads only those for what it manages."""
        theirs = {name: known for name, known in SHARED.items() if variant.recipe and known.key in COMPOSE_SETTINGS}
        users = self._users_overrides(variant.name, theirs)
        given = [*variant.settings, *users]
        values, sources, _ = self._merge(variant, given, COMPOSE_SETTINGS, "a compose file")
        engine = _engine_of(variant, {**ENGINES, GENERIC.name: GENERIC}) if variant.engine else None
        service = read_service(variant, engine, (values, sources), self.environment, self._compose)
        defaults = file_settings(variant, service, self._count_cards)
        values, sources, unused = self._merge(variant, [*defaults, *given], COMPOSE_SETTINGS, "a compose file")
        resolved = resolved_service(variant, service, values, sources)
        warnings = (*unused, *resolved.warnings)
        return replace(
            resolved, overridden=_overridden(users, sources), warnings=warnings, on_wsl=self.environment.is_wsl
        )

    @cached_property
    def _compose(self) -> Compose:
        return Compose.find(self.environment.get("COMPOSE_BIN"))

    def _merge(
        self, variant: Variant, overrides: Sequence[Override], keys: Sequence[str], subject: str
    ) -> tuple[dict[str, Any], dict[str, str], list[str]]:
        """The values, the source of each of `keys`, and warnings. `overrides` come weakest first."""
        sources = dict.fromkeys(keys, "default")
        values: dict[str, Any] = {}
        warnings = []
        values["model_dir"], sources["model_dir"] = self._default_model_dir(variant)
        if self._is_for_files:
            needed = sources.keys() & {*_FOR_FILES, *_REQUIRED}
            overrides = [override for override in overrides if override.key in needed]
        for override in overrides:
            if override.key in sources:
                values[override.key] = _merged(override, values)
                sources[override.key] = override.source
            elif override.shared:
                warnings.append(f"{override.source}: {override.key} does not apply to {subject}, so it is unused.")
            else:
                message = f"{override.source}: {override.key} does not apply to {subject}."
                instead = "Change it in the file, or by the file's own variables." if variant.compose else "Remove it."
                show = f"club show {shlex.quote(variant.typed or variant.name)}"
                raise BadInput("bad_setting", message, f"{instead} `{show}` lists those that do.")
        return values, sources, warnings

    def model_dir_of(self, recipe: Recipe) -> Path:
        """Without running Compose."""
        users = self._users_overrides(recipe.name, SHARED)
        given = [override.value() for override in users if override.key == "model_dir"]
        return given[-1] if given else self._default_model_dir(Variant.of_recipe(recipe))[0]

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


def _has(key: str, overrides: Sequence[Override]) -> bool:
    return any(override.key == key for override in overrides)


def _overridden(users: Sequence[Override], sources: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(override.key for override in users if override.key in sources))


def _suit_drafting(values: dict[str, Any], sources: dict[str, str], users: Sequence[Override]) -> None:
    if values.get("draft_model") and not _has("drafter", users):
        values["drafter"] = "model"
        sources["drafter"] = sources["draft_model"]
        if not values.get("draft") and not _has("draft", users):
            values["draft"] = _USUAL_DRAFT
            sources["draft"] = sources["draft_model"]
    # A variant's prefix caching is safe only for as long as it does not draft.
    if (
        values.get("draft")
        and values.get("prefix_caching")
        and _has("draft", users)
        and not _has("prefix_caching", users)
    ):
        values["prefix_caching"] = False
        sources["prefix_caching"] = f"off beside draft, from {sources['draft']}"


def _names_port(given: Sequence[Override]) -> bool:
    """A port that a file gives to every variant is only a default. One from the shell is meant for this command."""
    ports = [override for override in given if override.key == "port"]
    return bool(ports) and (not ports[-1].shared or ports[-1].source.startswith("environment,"))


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


def _engine_of(variant: Variant, among: Mapping[str, Engine]) -> Engine:
    if variant.engine not in among:
        message = f"{variant.engine_source}: engine: {shorten(variant.engine)} is not known."
        raise BadInput("bad_file", message, suggest(variant.engine, among))
    return among[variant.engine]
