"""Reads settings from environment variables, and warns about variables that have no effect."""

import re
from collections.abc import Collection
from pathlib import Path

from club.base.paths import absolute
from club.engines.settings import FIELDS
from club.errors import suggest
from club.settings.club3090 import FOR_THE_TOOL, Unsupported, Variables
from club.settings.envfile import Variable
from club.settings.environment import Environment
from club.variants.overrides import Override

PREFIX = "CLUB_"
_NOT_SETTINGS = ("CLUB_HOME", "CLUB_CACHE", "CLUB_DEBUG", "CLUB_HOST", "CLUB_GATEWAY_KEY")


def environment_overrides(environment: Environment, club3090_names: Variables) -> tuple[list[Override], list[str]]:
    """The overrides, lowest precedence first, and a warning for each club-3090 variable that club does not support."""
    ranked: list[tuple[int, Override]] = []
    warnings = []
    for name, target in club3090_names.items():
        variable = environment.find(name)
        if variable is None:
            continue
        try:
            raw = target.translate(variable.value)
        except Unsupported as instead:
            warnings.append(f"{variable.source}: this has no effect. {instead}")
            continue
        if raw is not None:
            rank = -1 if target.is_weak else environment.ranks[variable.file]
            ranked.append((rank, _override(environment, target.key, raw, variable)))
    for variable in _club_variables(environment):
        if _key(variable) in FIELDS and variable.value.strip():
            override = _override(environment, _key(variable), variable.value, variable)
            ranked.append((environment.ranks[variable.file], override))
    return [override for _, override in sorted(ranked, key=lambda pair: pair[0])], warnings


def environment_warnings(environment: Environment, club3090_names: Collection[str]) -> list[str]:
    warnings = [
        f"{variable.source}: club has no such setting. {_suggest_variable(variable.name, club3090_names)}"
        for variable in _club_variables(environment)
        if _key(variable) not in FIELDS
        and variable.name not in _NOT_SETTINGS
        and not FOR_THE_TOOL.fullmatch(variable.name)
    ]
    warnings += [f"{variable.source}: this is given twice, and the first counts." for variable in environment.repeated]
    return warnings


def file_warnings(environment: Environment, club3090_names: Collection[str]) -> list[str]:
    """The shell is full of other programs' variables, but everything in a .env file is meant for club."""
    warnings = []
    for variable in environment.variables.values():
        if variable.file is None or not variable.value.strip():
            continue
        name = variable.name
        is_used = name in club3090_names or FOR_THE_TOOL.fullmatch(name) or name.startswith(PREFIX)
        if name in _NOT_SETTINGS and not FOR_THE_TOOL.fullmatch(name):
            warnings.append(f"{variable.source}: this has no effect in a .env file. Export it in your shell.")
        elif not is_used:
            warnings.append(f"{variable.source}: this has no effect. {_suggest_variable(name, club3090_names)}")
        elif re.search(r"\$\{|^[\u2018\u201c]", variable.value):
            warnings.append(f"{variable.source}: ${{...}} and curly quotes are taken as they are written.")
    return warnings


def _suggest_variable(name: str, club3090_names: Collection[str]) -> str:
    valid = [*(PREFIX + key for key in FIELDS), *club3090_names]
    suggestion = suggest(name, [known.lower() for known in valid])
    if suggestion.endswith("?"):
        return f"Did you mean {suggestion.removeprefix('Did you mean ').upper()}"
    return "`club show VARIANT` lists the settings. To pass a variable to the engine, use CLUB_ENV."


def _override(environment: Environment, key: str, raw: str, variable: Variable) -> Override:
    folder = variable.file.parent if variable.file else Path()
    if variable.name == "MODEL_DIR" and environment.checkout and not absolute(raw.strip(), folder).is_dir():
        # club-3090 resolves a relative MODEL_DIR from the folder of its compose file.
        compose_folders = sorted(environment.checkout.glob("models/*/*/compose/*/*"))
        folder = next((start for start in compose_folders if absolute(raw.strip(), start).is_dir()), folder)
    return Override(key, raw, variable.source, folder, shared=True)


def _club_variables(environment: Environment) -> list[Variable]:
    return [variable for name, variable in sorted(environment.variables.items()) if name.startswith(PREFIX)]


def _key(variable: Variable) -> str:
    return variable.name.removeprefix(PREFIX).lower()
