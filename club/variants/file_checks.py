"""Whether the engine will be able to load its files. Only headers are read."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from club.engines.settings import Settings
from club.errors import Problem
from club.variants.metadata.description import Description
from club.variants.metadata.on_disk import describe
from club.variants.mounts import extra_mounts
from club.variants.resolved import ModelFile, ResolvedVariant
from club.weights import gguf
from club.weights.defects import first_problem
from club.weights.files import index_of, size_on_disk, weight_files

DOWNLOADABLE = frozenset({"no_weights", "broken_weights"})  # the problems that a download solves


def weights_problems(resolved: ResolvedVariant) -> list[Problem]:
    return [problem for file in resolved.files.values() if (problem := file_problem(resolved, file))]


def mount_problems(resolved: ResolvedVariant) -> list[Problem]:
    """Docker would put an empty folder in the place of what is missing. For a cache, that is as it should be."""
    sources = list(extra_mounts(resolved).values())
    if resolved.service:
        sources += [Path(mount["source"]) for mount in resolved.service.mounts if mount.get("read_only")]
    others = [path for path in sources if not any(file.path.is_relative_to(path) for file in resolved.files.values())]
    hint = "Put it there, or correct the path."
    return [
        Problem("no_mount", f"{path} is to be mounted, and is missing.", hint) for path in others if _is_missing(path)
    ]


def _is_missing(path: Path) -> bool:
    with suppress(PermissionError):
        return not path.exists()
    return False


def looks_downloaded(file: ModelFile) -> bool:
    """By names and sizes alone, which is quick enough for a list."""
    with suppress(OSError):
        least_bytes = 0.9 * ((file.known and file.known.size_bytes) or 1)  # the catalog's size may be rounded
        return all(part.is_file() for part in _parts(file)) and size_on_disk(file.path) >= least_bytes
    return False


def file_problem(resolved: ResolvedVariant, file: ModelFile) -> Problem | None:
    is_gguf = file.key != "chat_template" and not file.is_folder
    with suppress(PermissionError):  # the engine runs as root, and may read what this user cannot
        if problem := first_problem(_parts(file), file.key, is_gguf):
            return replace(problem, hint=_how_to_get(resolved, file))
        if file.key == "weights":
            return _unfit_for_task(resolved, file) or (_missing_mtp_head(resolved, file) if is_gguf else None)
    return None


def _parts(file: ModelFile) -> list[Path]:
    if not file.is_folder:
        return [file.path] if file.path.is_dir() else weight_files(file.path)
    optional = [path for path in (index_of(file.path), file.path / "tokenizer.json") if os.path.lexists(path)]
    return [file.path / "config.json", *optional, *weight_files(file.path)]


def _unfit_for_task(resolved: ResolvedVariant, file: ModelFile) -> Problem | None:
    """Both engines would load such a model, and answer with numbers that look healthy."""
    settings = resolved.settings
    is_set_up_by_hand = resolved.service or {"--pooling", "--pooler-config", "--hf-overrides"} & {*settings.extra_flags}
    found = describe(file.path) if settings.is_pooling and not is_set_up_by_hand else None
    return task_problem(str(file.path), found, settings) if found and found.kind else None


def task_problem(name: str, found: Description, settings: Settings) -> Problem | None:
    if settings.task == "embed" and not settings.pooling and found.pooling in (None, "rank"):
        message = f"{name} does not say how to make one vector of its tokens, and the wrong way gives poor vectors."
        return Problem("no_pooling", message, "Add --set pooling=mean, cls or last, as the model's card says.")
    if settings.task == "rerank" and not found.has_classifier:
        message = f"{name} has no classifier head, so its scores would mean nothing."
        hint = "Use a copy that has one: a GGUF with the tensor cls.output, or a sequence-classification model."
        return Problem("no_classifier", message, hint)
    return None


def _missing_mtp_head(resolved: ResolvedVariant, file: ModelFile) -> Problem | None:
    settings = resolved.settings
    if not settings.draft or settings.drafter != "mtp" or gguf.read_header(file.path).has_mtp_head:
        return None
    message = f"{file.path} has no MTP head, so it cannot draft."
    return Problem("no_mtp_head", message, "Use a GGUF with MTP layers, or add --set draft=0.")


def _how_to_get(resolved: ResolvedVariant, file: ModelFile) -> str:
    if file.known and (file.known.repo or file.known.recipe):
        return f"Run `{resolved.command('pull')}`, or set model_dir to where you keep them."
    if resolved.service:
        return f"Check the command and the mounts in {resolved.service.path}, or fetch the file again."
    return (
        "Check the setting chat_template."
        if file.key == "chat_template"
        else f"Check the settings model_dir and {file.key}, or fetch the file again."
    )
