"""Whether the engine will find its weights."""

import shlex

from club.blueprint import Blueprint, ModelFile
from club.errors import Problem


def weights_problems(blueprint: Blueprint) -> list[Problem]:
    return [problem for file in blueprint.files.values() if (problem := _problem(blueprint, file))]


def _problem(blueprint: Blueprint, file: ModelFile) -> Problem | None:
    is_folder = file.key == "weights" and blueprint.engine.weights_are_folder
    needed = file.path / "config.json" if is_folder else file.path
    if not needed.is_file():
        return Problem("no_weights", f"The {file.key} are missing: there is no {needed}.", _how_to_get(file))
    return None


def _how_to_get(file: ModelFile) -> str:
    known = file.known
    if known is None or known.repo is None:
        return f"Check the settings model_dir and {file.key}."
    source = [known.repo, known.file] if known.file else [known.repo]
    command = shlex.join(["hf", "download", *source, "--local-dir", str(file.path.parent if known.file else file.path)])
    return f"Run `{command}`, or set model_dir to where they are."
