"""`club add`, and the variant behind whatever a command was given: a name, or a source."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from club.base import yamlfile
from club.base.files import write_text
from club.base.progress import amount
from club.commands.context import Context, SettingsArgument, as_flags
from club.commands.sources import choose, variant_file
from club.commands.sources.candidates import Candidate
from club.commands.sources.from_disk import local_candidates
from club.commands.sources.from_hub import Repository
from club.commands.sources.source import ComposeFile, HubSource, LocalWeights, Source, parse_source
from club.engines.memory import GpuMemory
from club.errors import BadInput, shorten
from club.fit.facts import forecast_of
from club.fit.forecast import Verdict
from club.fit.named_cards import named_cards
from club.fit.rig_facts import read_rig
from club.pull.hub import Hub
from club.variants.metadata.description import Description
from club.variants.other_weights import model_slug
from club.variants.overrides import from_flags
from club.variants.resolve import Resolver
from club.variants.rewrite_compose import changes
from club.variants.saved import storable

_PATIENCE_S = 5
_ASSUMED_CARD = "RTX 3090"
_VALID_NAME = re.compile(r"[a-z0-9][a-z0-9._-]{0,99}(/[a-z0-9][a-z0-9._-]{0,99}){0,3}")
_FITS = {"fits": "fits", "tight": "tight", "no": "does not fit", "unknown": "unknown"}


@dataclass(frozen=True)
class Quantisation:
    name: str
    size_bytes: int
    fits: Verdict
    chosen: bool


@dataclass(frozen=True)
class Added:
    variant: str
    path: Path
    engine: str
    gates: tuple[str, ...]
    quantisations: list[Quantisation]
    notes: list[str]
    next_command: str


@dataclass(frozen=True)
class _Draft:
    slug: str
    content: dict[str, Any]
    quantisations: list[Quantisation] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def adopt_source(context: Context, resolver: Resolver, typed: str, card: str | None) -> str:
    """If `typed` is a source, makes a variant for it that is not saved. Returns the name to resolve."""
    source = parse_source(typed, resolver.all_names)
    if source is None:
        return typed
    draft = _draft(context, resolver, source, card)
    for note in draft.notes:
        context.progress.note(note)
    group = {HubSource: "hub", LocalWeights: "local", ComposeFile: "compose"}[type(source)]
    chosen = next((each.name for each in draft.quantisations if each.chosen), None)
    again = f"{source.repo}:{chosen}" if isinstance(source, HubSource) and chosen else typed.strip()
    return _adopt(resolver, f"{group}/{draft.slug}", draft.content, again)


def add(
    context: Context, typed: str, name: str | None, card: str | None, force: bool, settings: SettingsArgument
) -> Added:
    saved = storable(from_flags(as_flags(settings)))
    resolver = context.resolver(settings, quiet=True)
    source = parse_source(typed)
    if source is None:
        hint = "Give ORG/REPO[:QUANT], a GGUF file, a model folder or a compose file."
        raise BadInput("no_such_source", f"{shorten(typed)} is neither a file nor a repository's name.", hint)
    if name is not None:
        _path_for(resolver, name, force)  # before the hub is asked
    draft = _draft(context, resolver, source, card)
    name = (name or f"my/{draft.slug}").strip().lower()
    path = _path_for(resolver, name, force)
    content = draft.content | ({"settings": draft.content.get("settings", {}) | saved} if saved else {})
    resolved = resolver.resolve(_adopt(resolver, name, content, name))  # nothing is saved that would not load
    write_text(path, variant_file.as_text(content))
    notes = draft.notes + changes(resolved)
    command = f"club switch {name}{' --pull' if isinstance(source, HubSource) else ''}"
    return Added(name, path, resolved.engine.name, resolved.gates, draft.quantisations, notes, command)


def _path_for(resolver: Resolver, typed: str, force: bool) -> Path:
    name = typed.strip().lower()
    if not _VALID_NAME.fullmatch(name):
        hint = "Use letters, digits, dots, hyphens and slashes, as in my/qwen3-8b."
        raise BadInput("usage", f"A variant cannot be named {shorten(typed)}.", hint)
    folder = resolver.home.config / "variants"
    existing = resolver.catalog.paths.get(name)
    if existing and not force:
        raise BadInput("would_overwrite", f"There is a variant {name} already.", "Give another --name, or add --force.")
    return existing if existing and existing.is_relative_to(folder) else folder / f"{name}.yaml"


def _adopt(resolver: Resolver, name: str, content: dict[str, Any], typed: str) -> str:
    resolver.catalog.adopt(name, yamlfile.parse(variant_file.as_text(content), Path(typed)), typed)
    return name


def _draft(context: Context, resolver: Resolver, source: Source, card: str | None) -> _Draft:
    if isinstance(source, ComposeFile):
        path = source.path
        is_plainly_named = path.stem.lower() in ("compose", "docker-compose")
        name = path.name if path.is_dir() else path.parent.name if is_plainly_named else path.stem
        content = {"format": yamlfile.FORMAT, "summary": f"Runs {path}", "compose": str(path)}
        return _Draft(model_slug(name), content)
    if isinstance(source, LocalWeights):
        return _model_draft(context, resolver, local_candidates(source.path), str(source.path), card)
    context.progress.working(f"Asking the hub about {source.repo}")
    candidates = Repository(Hub(resolver.environment, context.progress, _PATIENCE_S), source).candidates()
    return _model_draft(context, resolver, candidates, source.repo, card)


def _model_draft(
    context: Context, resolver: Resolver, candidates: list[Candidate], origin: str, card: str | None
) -> _Draft:
    memories = _memories(context, card or resolver.environment.get("CLUB3090_CARD"))

    def size(candidate: Candidate, found: Description) -> choose.Sizing:
        content = variant_file.model_variant(candidate, found, origin)
        content["settings"]["context"] = 256
        resolved = resolver.resolve(_adopt(resolver, "candidate", content, origin))
        on = memories or named_cards(_ASSUMED_CARD)
        sizing = choose.size(forecast_of(resolved), on, resolved.engine, set(resolved.overridden))
        return sizing if memories and not resolved.settings.on_cpu else choose.capped(sizing)

    sample = candidates[0].describe()  # quantisations of one model share an architecture
    sizings = [size(candidate, sample) for candidate in candidates]
    chosen = candidates[choose.best(sizings)]
    found = chosen.describe()
    if found.task not in ("chat", "complete"):
        hint = "Name the language model. A projector beside it is found by itself."
        raise BadInput("not_a_chat_model", f"{origin} is a {shorten(found.kind)} model, which writes no text.", hint)
    sizing = size(chosen, found)
    content = variant_file.model_variant(chosen, found, origin)
    content["settings"] |= sizing.settings
    quantisations = [
        Quantisation(each.quant, each.weights.size_bytes or 0, its.verdict, each is chosen)
        for each, its in zip(candidates, sizings, strict=True)
        if each.quant and len(candidates) > 1
    ]
    notes = [*_table(quantisations, assumed=not memories), *variant_file.caveats(found)]
    if sizing.verdict == "no":
        notes.append(f"It does not fit {'these cards' if memories else f'an {_ASSUMED_CARD}'}.")
    return _Draft(model_slug(chosen.name), content, quantisations, notes)


def _memories(context: Context, card: str | None) -> list[GpuMemory]:
    """Empty if no card can be read."""
    return named_cards(card) if card else read_rig(context.session()).gpus.memories


def _table(quantisations: Sequence[Quantisation], assumed: bool) -> list[str]:
    if not quantisations:
        return []
    cards = f"one {_ASSUMED_CARD} (no card was found; --card names others)" if assumed else "these cards"
    rows = [
        f"{'*' if each.chosen else ' '} {each.name:<14} {amount(each.size_bytes):>8}  {_FITS[each.fits]}"
        for each in quantisations
    ]
    return ["\n".join([f"On {cards}, with {choose.USEFUL_CONTEXT:,} tokens; * is chosen:", *rows])]
