"""The settings in which a stack differs from its variant, kept in the stack's folder."""

import os
from pathlib import Path

import msgspec

from club.base import stored
from club.base.secrets import Secrets, environment_secrets
from club.engines.settings import FIELDS
from club.settings.schema import format_value
from club.variants.resolved import ResolvedVariant

_FILE = "overrides.json"


class _Overrides(msgspec.Struct):
    format: int = stored.FORMAT
    settings: dict[str, str] = {}
    shape: str = ""  # what the history of boots knows these settings by


def overrides_of(resolved: ResolvedVariant) -> dict[str, str]:
    """As they would be typed. Secrets are hidden."""
    own = {key: FIELDS[key].default for key in resolved.overridden if not resolved.service}
    own |= {override.key: override.value() for override in resolved.variant.settings}
    values = {key: getattr(resolved.settings, key) for key in resolved.overridden}
    changed = {key: format_value(value, key) for key, value in values.items() if key not in own or value != own[key]}
    return _hidden(changed)


def _hidden(settings: dict[str, str]) -> dict[str, str]:
    secrets = Secrets(environment_secrets(os.environ))
    return {key: secrets.hide_in_setting(value) for key, value in settings.items()}


def save_overrides(folder: Path, resolved: ResolvedVariant, shape: str) -> None:
    stored.save(folder / _FILE, _Overrides(settings=overrides_of(resolved), shape=shape))


def load_overrides(folder: Path) -> dict[str, str]:
    return _hidden((stored.load_if_possible(folder / _FILE, _Overrides) or _Overrides()).settings)


def load_shape(folder: Path) -> str:
    return (stored.load_if_possible(folder / _FILE, _Overrides) or _Overrides()).shape
