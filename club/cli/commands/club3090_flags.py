"""The flags of club-3090's switch.sh that are no switch: --explain and those about defaults."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from club.cli import output
from club.cli.commands.fit import print_fit
from club.cli.options import resolve
from club.errors import BadInput, ClubError, shorten, suggest
from club.fit.outlook import Outlook
from club.fit.report import fit_report
from club.settings.club3090 import PIN_PREFIX, model_variable
from club.settings.envfile import set_variable
from club.variants.resolve import Resolver


def _defaults(among: Resolver, _: Any, as_json: bool) -> None:
    pinned = [
        f"{among.resolve(pin).variant.model.name.lower()}/default"
        for pin in among.environment.pins
        if pin.lower() in among.catalog.paths
    ]
    meanings = {name: among.names.meaning(name) for name in (*among.names.defaults, *pinned)}
    found = [{"name": name, "variant": meaning.variant, "why": meaning.why} for name, meaning in meanings.items()]
    rows = [list(entry.values()) for entry in found]
    output.result(as_json, {"defaults": found}, lambda: output.columns([["NAME", "MEANS", "WHY"], *rows]))


def _set_default(among: Resolver, typed: str, as_json: bool) -> None:
    variant = among.resolve(typed).variant
    model, name = variant.model.name.lower(), typed.strip().lower()
    pinned = variant.name if name.endswith("/default") else name  # an alias stays, since it may bring settings
    path = _pin(among, model, pinned, among.environment.writable)
    data = {"model": model, "variant": pinned, "path": path}
    output.result(as_json, data, lambda: output.stdout(f"{model}/default is now {pinned}, as saved in {path}."))


def _clear_default(among: Resolver, typed: str, as_json: bool) -> None:
    model = typed.strip().lower().removesuffix("/default")
    pin = among.environment.find(model_variable(PIN_PREFIX, model))
    models = [name.removesuffix("/default") for name in among.names.defaults]
    if pin is None and model not in models:
        raise BadInput("unknown_variant", f"There is no default for {shorten(typed)}.", suggest(model, models))
    path = pin and _pin(among, model, None, pin.file or among.environment.writable)
    said = f"{model}/default is no longer pinned in {path}." if path else f"{model}/default was not pinned."
    output.result(as_json, {"model": model, "path": path}, lambda: output.stdout(said))


def _pin(among: Resolver, model: str, variant: str | None, path: Path) -> Path:
    name = model_variable(PIN_PREFIX, model)
    set_variable(path, name, variant)
    if (found := among.environment.find(name)) and found.file is None:
        output.warn(f"{name} is also set in your shell, where it wins. Unset it.")
    return path


def _explain(among: Resolver, typed: str, as_json: bool) -> None:
    resolved = resolve(among, typed)
    variant, settings = resolved.variant, resolved.settings
    registry = {"engine": resolved.engine.name, "model": variant.model.name, "summary": variant.summary}
    shown = ("image", "port", "cards", "context", "kv_cache", "draft", "vision", "reasoning")
    data: dict[str, Any] = {"slug": variant.name, "registry": registry | {key: getattr(settings, key) for key in shown}}
    try:
        found = fit_report(resolved, Outlook(among.home), among.environment.get("CLUB3090_CARD"))
    except ClubError as error:
        found = None
        output.warn(f"{error} {error.problem.hint}")

    def for_people() -> None:
        output.stdout(f"{variant.name}: {variant.summary}\n")
        output.columns(
            [["FACT", "VALUE"], *([key, str(value)] for key, value in data["registry"].items() if key != "summary")]
        )
        if found:
            output.stdout()
            print_fit(found)
        output.stdout("\nclub ships no speed figures: `club bench run` measures your rig.")

    output.result(
        as_json, data | {"card": found and found.card, "fit": found and asdict(found), "benchmarks": []}, for_people
    )


ACTIONS: dict[str, Callable[[Resolver, Any, bool], None]] = {
    "defaults": _defaults,
    "set_default": _set_default,
    "clear_default": _clear_default,
    "explain": _explain,
}
