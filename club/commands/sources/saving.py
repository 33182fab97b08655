"""Saves drafts as the user's variants."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from club.base.files import write_text
from club.commands.sources import variant_file
from club.commands.sources.draft import Draft, Drafter
from club.errors import BadInput, shorten
from club.variants.resolve import Resolver
from club.variants.resolved import ResolvedVariant

_VALID_NAME = re.compile(r"[a-z0-9][a-z0-9._-]{0,99}(/[a-z0-9][a-z0-9._-]{0,99}){0,3}")


def save(
    drafter: Drafter, draft: Draft, name: str, settings: Mapping[str, Any], force: bool
) -> tuple[ResolvedVariant, Path]:
    """`settings` outrank the draft's. Nothing is saved that would not load."""
    name = name.strip().lower()
    path = path_for(drafter.resolver, name, force)
    content = draft.content | ({"settings": {**draft.content.get("settings", {}), **settings}} if settings else {})
    resolved = drafter.resolver.resolve(drafter.adopt(name, content, name))
    write_text(path, variant_file.as_text(content))
    return resolved, path


def path_for(resolver: Resolver, typed: str, force: bool) -> Path:
    name = typed.strip().lower()
    if not _VALID_NAME.fullmatch(name):
        hint = "Use letters, digits, dots, hyphens and slashes, as in my/qwen3-8b."
        raise BadInput("usage", f"A variant cannot be named {shorten(typed)}.", hint)
    folder = resolver.home.config / "variants"
    existing = resolver.catalog.paths.get(name)
    if existing and not force:
        raise BadInput("would_overwrite", f"There is a variant {name} already.", "Give another --name, or add --force.")
    return existing if existing and existing.is_relative_to(folder) else folder / f"{name}.yaml"
