"""The user's config file."""

from collections.abc import Collection
from typing import Any

import msgspec

from club.base import yamlfile
from club.base.paths import SAVED_FILE, Home
from club.errors import suggest
from club.variants.compose.recipes import PREFIX as RECIPE_PREFIX
from club.variants.overrides import Override, from_document


class ConfigFile(msgspec.Struct):
    format: int = yamlfile.FORMAT
    settings: dict[str, Any] = {}
    variants: dict[str, dict[str, Any]] = {}


class UserConfig:
    def __init__(self, home: Home) -> None:
        own = [path for path in (home.config / "config.yaml", home.config / "config.yml") if path.exists()][:1]
        documents = [yamlfile.load(path) for path in (*own, home.config / SAVED_FILE) if path.exists()]
        self._files = [(document, document.convert(ConfigFile)) for document in documents]

    def overrides(self, variant: str) -> list[Override]:
        """Weakest first."""
        found = []
        for document, config in self._files:
            found += from_document(document, ("settings",), config.settings, shared=True)
            for name, settings in config.variants.items():
                if name.lower() == variant:
                    found += from_document(document, ("variants", name), settings)
        return found

    def warnings(self, variants: Collection[str]) -> list[str]:
        return [
            f"{document.where('variants', name)}: there is no variant {name}. {suggest(name, variants)}"
            for document, config in self._files
            for name in config.variants
            if name.lower() not in variants and not name.lower().startswith(RECIPE_PREFIX)
        ]
