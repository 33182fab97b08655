"""The flags of club-3090's switch.sh that do not switch: --explain, and those about defaults."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from club.commands.context import Context, SettingsArgument
from club.commands.resolving import resolve
from club.errors import BadInput, ClubError, shorten, suggest
from club.fit.report import FitReport, fit_report
from club.fit.rig_facts import read_rig
from club.settings.club3090 import PIN_PREFIX, model_variable
from club.settings.envfile import set_variable
from club.settings.environment import Environment

_EXPLAINED_SETTINGS = ("image", "port", "cards", "context", "kv_cache", "draft", "vision", "reasoning")


@dataclass(frozen=True)
class Default:
    name: str
    variant: str
    why: str


@dataclass(frozen=True)
class Pin:
    model: str
    variant: str | None
    path: Path | None  # the file that was changed


@dataclass(frozen=True)
class Explanation:
    """The keys are those of switch.sh --explain --json."""

    slug: str
    registry: dict[str, Any]
    card: str | None
    fit: FitReport | None
    benchmarks: list[Any] = field(default_factory=list)


def list_defaults(context: Context) -> list[Default]:
    resolver = context.resolver()
    pinned = [pin for pin in resolver.environment.pins if pin.lower() in resolver.catalog.paths]
    names = [
        *resolver.names.defaults,
        *(f"{resolver.resolve(pin).variant.model.name.lower()}/default" for pin in pinned),
    ]
    meanings = {name: resolver.names.meaning(name) for name in names}
    return [Default(name, meaning.variant, meaning.why) for name, meaning in meanings.items()]


def set_default(context: Context, typed: str) -> Pin:
    resolver = context.resolver()
    variant = resolver.resolve(typed).variant
    name = typed.strip().lower()
    pinned = variant.name if name.endswith("/default") else name  # an alias stays, since it may bring settings
    pin = Pin(variant.model.name.lower(), pinned, resolver.environment.writable)
    _save(context, resolver.environment, pin)
    return pin


def clear_default(context: Context, typed: str) -> Pin:
    resolver = context.resolver()
    model = typed.strip().lower().removesuffix("/default")
    variable = resolver.environment.find(model_variable(PIN_PREFIX, model))
    models = [name.removesuffix("/default") for name in resolver.names.defaults]
    if variable is None and model not in models:
        raise BadInput("unknown_variant", f"There is no default for {shorten(typed)}.", suggest(model, models))
    pin = Pin(model, None, (variable.file or resolver.environment.writable) if variable else None)
    _save(context, resolver.environment, pin)
    return pin


def _save(context: Context, environment: Environment, pin: Pin) -> None:
    name = model_variable(PIN_PREFIX, pin.model)
    if pin.path:
        set_variable(pin.path, name, pin.variant)
    if (variable := environment.find(name)) and variable.file is None:
        context.progress.warn(f"{name} is also set in your shell, where it wins. Unset it.")


def explain(context: Context, typed: str, settings: SettingsArgument) -> Explanation:
    resolver = context.resolver(settings, quiet=True)
    resolved = resolve(context, resolver, typed)
    variant = resolved.variant
    registry = {"engine": resolved.engine.name, "model": variant.model.name, "summary": variant.summary}
    registry |= {key: getattr(resolved.settings, key) for key in _EXPLAINED_SETTINGS}
    try:
        fit = fit_report(resolved, read_rig(context.session()), resolver.environment.get("CLUB3090_CARD"))
    except ClubError as error:
        context.progress.warn(f"{error} {error.problem.hint}")
        return Explanation(variant.name, registry, None, None)
    return Explanation(variant.name, registry, fit.card, fit)
