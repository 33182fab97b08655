"""`club show` and `club render`. Neither needs a GPU, Docker or weights."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from club.base.files import write_text
from club.base.paths import COMPOSE_FILE, built_in
from club.base.secrets import Secrets, find_secrets
from club.commands.context import Context, SettingsArgument
from club.commands.resolving import resolve
from club.engines.settings import FIELDS
from club.errors import BadInput, ClubError, shorten, suggest
from club.settings.values import AUTO_CONTEXT, Secret
from club.variants.resolved import ResolvedVariant
from club.variants.rewrite_compose import changes

_FILE_NAMES = {"compose": COMPOSE_FILE, "kubernetes": "kubernetes.yaml"}


@dataclass(frozen=True)
class Setting:
    value: Any
    source: str
    meaning: str

    @property
    def is_built_in(self) -> bool:
        return self.source.startswith(f"{built_in('models')}/")


@dataclass(frozen=True)
class VariantSettings:
    variant: str
    engine: str
    gates: tuple[str, ...]
    settings: dict[str, Setting]
    summary: str
    model: str
    notes: list[str]


@dataclass(frozen=True)
class Rendered:
    variant: str
    compose: str
    path: Path | None
    manifests: str = ""  # for Kubernetes; `compose` is then empty


def show(context: Context, variant: str, settings: SettingsArgument) -> VariantSettings:
    resolved = resolve(context, context.resolver(settings, quiet=True), variant)
    return VariantSettings(
        variant=resolved.variant.name,
        engine=resolved.engine.name,
        gates=resolved.gates,
        settings={
            key: Setting(_public_value(key, getattr(resolved.settings, key)), source, FIELDS[key].metadata["meaning"])
            for key, source in resolved.sources.items()
        },
        summary=resolved.variant.summary,
        model=resolved.variant.model.name,
        notes=changes(resolved) or resolved.engine.context_notes(resolved.settings),
    )


def _public_value(key: str, value: Any) -> Any:
    if key == "env":
        secrets = Secrets(find_secrets(dict(value)))
        return {name: secrets.hide_all(text) for name, text in value}
    if key == "extra_args":
        return tuple(Secrets().hide_in_arguments(value))
    if key == "context" and value == AUTO_CONTEXT:
        return "auto"
    return str(value) if isinstance(value, Secret) else value


def render(context: Context, variant: str, target: str, folder: Path | None, settings: SettingsArgument) -> Rendered:
    from club.variants.render import is_rendered

    if target not in _FILE_NAMES:
        raise BadInput("usage", f"There is no target {shorten(target)}.", suggest(target, _FILE_NAMES))
    resolver = context.resolver(settings, quiet=True)
    resolved = resolve(context, resolver, variant)
    path = folder and folder / _FILE_NAMES[target]
    if target == "kubernetes":
        rendered = Rendered(resolved.variant.name, "", path, _manifests(context, resolved))
    else:
        compose = _compose_file(context, resolved, resolver.environment.get("CLUB3090_CARD"))
        rendered = Rendered(resolved.variant.name, compose, path)
    if path and path.exists() and not is_rendered(path):
        raise BadInput("would_overwrite", f"{path} exists, and club did not write it.", "Move it, or use another DIR.")
    if path:
        write_text(path, rendered.compose or rendered.manifests)
    return rendered


def _compose_file(context: Context, resolved: ResolvedVariant, named_cards: str | None) -> str:
    from club.variants import render as templates
    from club.variants.card_variables import card_mask

    resolved.refuse_cluster_settings()
    if resolved.settings.keep_cache:
        context.progress.warn("keep_cache is left out: conversations are saved only for a stack that club runs.")
    if resolved.settings.sleep:
        context.progress.warn("sleep is left out: only a stack that club runs is put to sleep.")
        resolved = resolved.with_settings(sleep=False)
    if resolved.auto_settings:
        resolved = _settled(context, resolved, named_cards)
    cards = {} if resolved.settings.on_cpu else _choose_cards(context, resolved)
    mask = card_mask(resolved, [index for index in cards.values() if index is not None])
    return templates.render(resolved, context.home, list(cards), variables=mask)


def _settled(context: Context, resolved: ResolvedVariant, named_cards: str | None) -> ResolvedVariant:
    from club.fit.report import fit_report, place
    from club.fit.rig_facts import read_rig

    rig = read_rig(context.session())
    if named_cards and not resolved.settings.on_cpu and (fit := fit_report(resolved, rig, named_cards)).context:
        return resolved.with_settings(context=fit.context, offload=fit.offload)
    placement = place(resolved, rig)
    if placement.problems:
        hint = "Give a number: `club fit VARIANT --card CARDS` shows what fits."
        message = f"{resolved.auto_settings[0]}=auto needs the cards. {placement.problems[0].message}"
        raise BadInput("bad_setting", message, hint)
    return placement.settle(resolved)


def _choose_cards(context: Context, resolved: ResolvedVariant) -> dict[str, int | None]:
    """Each card with its index. They are named by UUID where they can be read, since indices can change at a reboot."""
    from club.fit import choice

    settings = resolved.settings
    try:
        cards = context.host.read_cards()
    except ClubError:
        cards = None
    candidates = choice.allowed(cards, settings.gpu) if cards else []
    if len(candidates) >= settings.cards:
        chosen = choice.choose(choice.after_stop(candidates, {}), settings.cards, 0)
        return {gpu.card.uuid: gpu.card.index for gpu in chosen}
    indices = [str(index) for index in range(settings.cards)]
    named = indices if settings.gpu == ("auto",) else settings.gpu[: settings.cards]
    return {name: int(name) if name.isdigit() else None for name in named}


def _manifests(context: Context, resolved: ResolvedVariant) -> str:
    from club.cluster import render as for_cluster

    made = for_cluster.workload_for(resolved, context.home, context.environment(), context.progress)
    for note in for_cluster.notes(made, resolved.settings):
        context.progress.note(note)
    return for_cluster.render(made, resolved.settings)
