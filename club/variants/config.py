"""The user's config file."""

from collections.abc import Callable, Collection
from typing import Any

import msgspec

from club.base import yamlfile
from club.base.paths import Home
from club.errors import suggest
from club.variants.overrides import Override, from_document


class _ConfigFile(msgspec.Struct):
    format: int = yamlfile.FORMAT
    settings: dict[str, Any] = {}
    variants: dict[str, dict[str, Any]] = {}


class UserConfig:
    def __init__(self, home: Home) -> None:
        names = [home.config / "config.yaml", home.config / "config.yml"]
        path = next((path for path in names if path.exists()), None)
        self._document = yamlfile.load(path) if path else yamlfile.Document(names[0])
        self._config = self._document.convert(_ConfigFile)

    def overrides(self, variant: str) -> list[Override]:
        """Weakest first."""
        found = from_document(self._document, ("settings",), self._config.settings, shared=True)
        for name, settings in self._config.variants.items():
            if name.lower() == variant:
                found += from_document(self._document, ("variants", name), settings)
        return found

    def warnings(self, variants: Collection[str], is_recipe: Callable[[str], bool]) -> list[str]:
        return [
            f"{self._document.where('variants', name)}: there is no variant {name}. {suggest(name, variants)}"
            for name in self._config.variants
            if name.lower() not in variants and not is_recipe(name)
        ]
