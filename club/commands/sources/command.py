"""`club add`, and the variant behind whatever a command was given: a name, or a source."""

from dataclasses import dataclass
from pathlib import Path

from club.base import yamlfile
from club.commands.context import Context, SettingsArgument, as_flags
from club.commands.sources import from_ollama
from club.commands.sources.draft import Draft, Drafter, Quantisation
from club.commands.sources.from_disk import local_candidates
from club.commands.sources.from_hub import hub_candidates
from club.commands.sources.saving import path_for, save
from club.commands.sources.source import ComposeFile, HubSource, LocalWeights, OllamaSource, Source, parse_source
from club.errors import BadInput, shorten
from club.variants.other_weights import model_slug
from club.variants.overrides import from_flags
from club.variants.resolve import Resolver
from club.variants.rewrite_compose import changes
from club.variants.saved import storable
from club.weights.ollama import model_named
from club.weights.other_tools import tool_folders

_GROUPS = {HubSource: "hub", LocalWeights: "local", ComposeFile: "compose", OllamaSource: "ollama"}


@dataclass(frozen=True)
class Added:
    variant: str
    path: Path
    engine: str
    gates: tuple[str, ...]
    quantisations: list[Quantisation]
    notes: list[str]
    next_command: str


def adopt_source(context: Context, resolver: Resolver, typed: str, card: str | None) -> str:
    """If `typed` is a source, makes a variant for it that is not saved. Returns the name to resolve."""
    source = parse_source(typed, resolver.all_names)
    if source is None:
        return typed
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
        hint = "Give ORG/REPO[:QUANT], ollama:NAME, a GGUF file, a model folder or a compose file."
        raise BadInput("no_such_source", f"{shorten(typed)} is neither a file nor a repository's name.", hint)
    if name is not None:
        path_for(drafter.resolver, name, force)  # before the hub is asked
    draft = _draft(drafter, source)
    resolved, path = save(drafter, draft, name or f"my/{draft.slug}", saved, force)
    name = resolved.variant.name
    notes = draft.notes + changes(resolved)
    command = f"club switch {name}{' --pull' if isinstance(source, HubSource) else ''}"
    return Added(name, path, resolved.engine.name, resolved.gates, draft.quantisations, notes, command)


def _draft(drafter: Drafter, source: Source) -> Draft:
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
