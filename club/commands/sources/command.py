"""`club add`, and the variant behind whatever a command was given: a name, or a source."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from club.base import yamlfile
from club.commands.context import Context, SettingsArgument, as_flags
from club.commands.sources import from_ollama
from club.commands.sources.draft import Draft, Drafter, Quantisation
from club.commands.sources.from_disk import local_candidates
from club.commands.sources.from_hub import hub_candidates
from club.commands.sources.saving import SavedBatch, Skipped, path_for, save, save_all
from club.commands.sources.source import (
    ComposeFile,
    HubSource,
    LlamaSwapConfig,
    LocalWeights,
    OllamaSource,
    OneModel,
    SeveralModels,
    parse_source,
)
from club.errors import BadInput, shorten
from club.settings.command import SwitchCommand
from club.variants.other_weights import model_slug
from club.variants.overrides import from_flags
from club.variants.resolve import Resolver
from club.variants.resolved import ResolvedVariant
from club.variants.rewrite_compose import changes
from club.variants.saved import storable
from club.weights.ollama import model_named
from club.weights.other_tools import tool_folders

_GROUPS = {HubSource: "hub", LocalWeights: "local", ComposeFile: "compose", OllamaSource: "ollama"}


@dataclass(frozen=True)
class AddedVariant:
    variant: str
    path: Path


@dataclass(frozen=True)
class Added:
    """If the source has several models, the first five fields are of the first."""

    variant: str
    path: Path
    engine: str
    gates: tuple[str, ...]
    quantisations: list[Quantisation]
    notes: list[str]
    next_command: str
    variants: list[AddedVariant]
    skipped: list[Skipped]  # what could not be carried over from another tool


def adopt_source(context: Context, resolver: Resolver, typed: str, card: str | None) -> str:
    """If `typed` is a source, makes a variant for it that is not saved. Returns the name to resolve."""
    source = parse_source(typed, resolver.all_names)
    if source is None:
        return typed
    if isinstance(source, SeveralModels):
        hint = f"Run `club add {shlex.quote(typed.strip())}` for a variant of each, and switch to one of those."
        raise BadInput("usage", f"{shorten(typed, 200)} stands for several models.", hint)
    drafter = Drafter(context, resolver, card)
    draft = _draft(drafter, source)
    for note in draft.notes:
        context.progress.note(note)
    chosen = next((each.name for each in draft.quantisations if each.chosen), None)
    again = f"{source.repo}:{chosen}" if isinstance(source, HubSource) and chosen else typed.strip()
    return drafter.adopt(f"{_GROUPS[type(source)]}/{draft.slug}", draft.content, again)


def add(
    context: Context, typed: str, name: str | None, card: str | None, force: bool, settings: SettingsArgument
) -> Added:
    saved = storable(from_flags(as_flags(settings)))
    drafter = Drafter(context, context.resolver(settings, quiet=True), card)
    source = parse_source(typed)
    if source is None:
        hint = "Give ORG/REPO[:QUANT], ollama:NAME, a GGUF file, a model folder, a compose file or llama-swap's config."
        raise BadInput("no_such_source", f"{shorten(typed)} is neither a file nor a repository's name.", hint)
    if isinstance(source, SeveralModels):
        return _add_several(drafter, source, name or "my", saved, force)
    if name is not None:
        path_for(drafter.resolver, name, force)  # before the hub is asked
    draft = _draft(drafter, source)
    resolved, path = save(drafter, draft, name or f"my/{draft.slug}", saved, force)
    return _added(SavedBatch([(resolved, path)], notes=draft.notes + changes(resolved)), draft.quantisations)


def _add_several(drafter: Drafter, source: SeveralModels, group: str, settings: dict[str, Any], force: bool) -> Added:
    path_for(drafter.resolver, group, force=True)  # only checks the name
    if isinstance(source, LlamaSwapConfig):
        from club.commands.sources.llama_swap import drafts

        batch = drafts.batch(drafter, source.path)
    else:
        batch = from_ollama.batch(drafter)
    return _added(save_all(drafter, batch, group, settings, force), [])


def _added(saved: SavedBatch, quantisations: list[Quantisation]) -> Added:
    first, path = saved.variants[0]
    to_try = next((resolved for resolved, _ in saved.variants if resolved.settings.task == "chat"), first)
    return Added(
        variant=first.variant.name,
        path=path,
        engine=first.engine.name,
        gates=first.gates,
        quantisations=quantisations,
        notes=saved.notes,
        next_command=_switch_command(to_try),
        variants=[AddedVariant(resolved.variant.name, path) for resolved, path in saved.variants],
        skipped=saved.skipped,
    )


def _switch_command(resolved: ResolvedVariant) -> str:
    flags = ["--keep"] if resolved.settings.task != "chat" else []
    if any(weights.repo for weights in resolved.variant.model.weights):
        flags.append("--pull")
    return str(SwitchCommand(resolved.variant.name, flags=flags))


def _draft(drafter: Drafter, source: OneModel) -> Draft:
    environment = drafter.resolver.environment
    match source:
        case ComposeFile(path):
            is_plainly_named = path.stem.lower() in ("compose", "docker-compose")
            name = path.name if path.is_dir() else path.parent.name if is_plainly_named else path.stem
            return Draft(model_slug(name), {"format": yamlfile.FORMAT, "summary": f"Runs {path}", "compose": str(path)})
        case LocalWeights(path):
            return drafter.model(local_candidates(path), str(path))
        case OllamaSource(name):
            return from_ollama.draft(drafter, model_named(name, tool_folders(environment)))
        case HubSource(repo):
            return drafter.model(hub_candidates(source, environment, drafter.context.progress), repo)
