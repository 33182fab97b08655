"""`club find`: the models that other tools have put on this machine."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from club.commands.context import Context, SettingsArgument
from club.commands.sources import from_ollama
from club.commands.sources.candidates import Candidate
from club.commands.sources.draft import Drafter
from club.commands.sources.from_disk import local_candidates, models_in_folder
from club.errors import BadInput, Problem, system_error
from club.fit.forecast import Verdict
from club.weights import ollama
from club.weights.files import size_on_disk, weight_files
from club.weights.other_tools import OLLAMA, ToolFolder, tool_folders


@dataclass(frozen=True)
class FoundModel:
    source: str  # what `switch` and `add` take
    tool: str
    path: Path
    bytes: int
    task: str | None = None
    fits: Verdict | None = None  # None without cards to go by
    context: int | None = None  # that a switch would give it
    problem: Problem | None = None  # why it cannot run


@dataclass(frozen=True)
class FoundModels:
    models: list[FoundModel]
    folders: list[Path]  # all that were looked in


def find(context: Context, card: str | None, settings: SettingsArgument) -> FoundModels:
    drafter = Drafter(context, context.resolver(settings), card)
    has_cards = bool(drafter.memories)
    folders = tool_folders(drafter.resolver.environment)
    models: dict[str, FoundModel] = {}
    for folder in folders:
        if problem := folder.access_problem:
            context.progress.warn(f"{problem.message} {problem.hint}")
            continue
        context.progress.working(f"Looking in {folder.path}")
        for model in _ollamas(drafter, folder) if folder.tool == OLLAMA else _others(drafter, folder):
            models.setdefault(model.source, model if has_cards else replace(model, fits=None))
    return FoundModels(list(models.values()), [folder.path for folder in folders])


def _ollamas(drafter: Drafter, folder: ToolFolder) -> Iterator[FoundModel]:
    for model in ollama.models_in(folder.path):
        try:
            found = FoundModel(model.source, OLLAMA, model.weights, size_on_disk(model.weights))
        except BadInput as error:
            yield FoundModel(model.source, OLLAMA, model.manifest, 0, problem=error.problem)
        else:
            yield _examined(drafter, found, partial(from_ollama.checked_candidate, model))


def _others(drafter: Drafter, folder: ToolFolder) -> Iterator[FoundModel]:
    seen = set()  # several revisions of a repository share the files that did not change
    for path in models_in_folder(folder):
        files = frozenset(map(os.path.realpath, weight_files(path)))
        if files not in seen:
            seen.add(files)
            found = FoundModel(str(path), folder.tool, path, size_on_disk(path))
            yield _examined(drafter, found, partial(_only_candidate, path))


def _only_candidate(path: Path) -> Candidate:
    return local_candidates(path)[0]


def _examined(drafter: Drafter, model: FoundModel, read: Callable[[], Candidate]) -> FoundModel:
    try:
        candidate = read()
        model = replace(model, task=candidate.describe().task)
        draft = drafter.model([candidate], model.source)
    except BadInput as error:
        return replace(model, problem=error.problem)
    except OSError as error:
        return replace(model, problem=system_error(error).problem)
    return replace(model, fits=draft.fits, context=draft.content["settings"]["context"])
