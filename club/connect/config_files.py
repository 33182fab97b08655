"""Sets keys in a client's JSON or TOML file, and leaves the rest of it as it is."""

import itertools
import json
import os
import shutil
from collections.abc import MutableMapping
from pathlib import Path
from typing import Any

from club.base.files import read_text, replacing
from club.base.paths import absolute
from club.engines.base import Json
from club.errors import BadInput

_MOVED_BY = {"~/.claude/": "CLAUDE_CONFIG_DIR", "~/.codex/": "CODEX_HOME", "~/.config/": "XDG_CONFIG_HOME"}


def located(name: str) -> str:
    for folder, variable in _MOVED_BY.items():
        if name.startswith(folder) and os.environ.get(variable):
            return str(Path(os.environ[variable], name.removeprefix(folder)))
    return name


def merged(name: str, keys: Json, text: str = "") -> str:
    import tomlkit

    is_toml = name.endswith(".toml")
    try:
        document = tomlkit.parse(text) if is_toml else json.loads(text.strip() or "{}")
        if not isinstance(document, dict):
            raise ValueError("it does not hold an object")
    except (ValueError, RecursionError, tomlkit.exceptions.TOMLKitError) as error:
        hint = "Correct it (JSON has no comments), or leave out --write and add the lines by hand."
        raise BadInput("bad_file", f"{name} cannot be read, so it was not changed: {error}.", hint) from None
    _update(document, keys)
    return tomlkit.dumps(document) if is_toml else json.dumps(document, indent=2, ensure_ascii=False) + "\n"


def write(name: str, keys: Json) -> Path | None:
    """Returns the copy of the earlier file, if that had to change."""
    path = absolute(name).resolve()
    before = read_text(path) if path.exists() else ""
    after = merged(name, keys, before)
    if after == before:
        return None
    copy = None
    with replacing(path) as scratch:
        scratch.touch(0o600)
        scratch.write_text(after, encoding="utf-8")
        if path.exists():
            copies = (path.with_name(f"{path.name}.before-club-{number}") for number in itertools.count(1))
            copy = next(each for each in copies if not each.exists())
            shutil.copy2(path, copy)
            shutil.copymode(path, scratch)
    return copy


def _update(target: MutableMapping[str, Any], keys: Json) -> None:
    for key, value in keys.items():
        if (
            isinstance(value, dict) and isinstance(target.get(key), dict) and key != "club"
        ):  # club's own entry is replaced
            _update(target[key], value)
        else:
            target[key] = value
