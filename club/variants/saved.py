"""saved.yaml: the settings that `--save` keeps. club never rewrites the user's own config.yaml."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from club.base import yamlfile
from club.base.files import write_private
from club.base.paths import SAVED_FILE, Home
from club.base.secrets import Secrets, environment_secrets
from club.engines.settings import FIELDS
from club.errors import BadInput
from club.settings.schema import format_value
from club.variants.config import ConfigFile
from club.variants.overrides import Override

_HEADING = "# Written by `--save`. It outranks config.yaml. Delete a line to undo it.\n"


def storable(overrides: Sequence[Override]) -> dict[str, Any]:
    """As they mean the same from any folder."""
    values: dict[str, Any] = {}
    secrets = Secrets(environment_secrets(os.environ))
    for override in overrides:
        value = override.value()
        if override.key == "api_key":
            raise BadInput("bad_setting", "club does not save a key in a file.", "Set CLUB_API_KEY instead.")
        typed = format_value(value)
        if FIELDS[override.key].metadata["private"] and secrets.hide_in_setting(typed) != typed:
            message = f"{override.key} holds a password or a token, and club does not save one in a file."
            raise BadInput("bad_setting", message, f"Set CLUB_{override.key.upper()} instead.")
        if override.key == "env":
            values["env"] = values.get("env", {}) | dict(value)
        else:
            values[override.key] = str(value) if isinstance(value, Path) else override.raw
    return values


def save_settings(home: Home, variant: str, values: dict[str, Any]) -> Path:
    path = home.config / SAVED_FILE
    saved = yamlfile.load(path).convert(ConfigFile) if path.exists() else ConfigFile()
    saved.variants[variant] = saved.variants.get(variant, {}) | values
    _write(path, saved)
    return path


def forget_settings(home: Home, variant: str) -> None:
    path = home.config / SAVED_FILE
    saved = yamlfile.load(path).convert(ConfigFile) if path.exists() else ConfigFile()
    if saved.variants.pop(variant, None) is not None:
        _write(path, saved)


def _write(path: Path, saved: ConfigFile) -> None:
    shared = {"settings": saved.settings} if saved.settings else {}
    write_private(path, _HEADING + yamlfile.dump({"format": yamlfile.FORMAT, **shared, "variants": saved.variants}))
