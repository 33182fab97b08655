"""Saves drafts as the user's variants."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from club.base.files import write_text
from club.commands.context import Context
from club.commands.sources import variant_file
from club.commands.sources.draft import Draft, Drafter
from club.errors import BadInput, ClubError, shorten, system_error
from club.variants.resolve import Resolver
from club.variants.resolved import ResolvedVariant

_FIRST_SIDE_PORT = 8100
_VALID_NAME = re.compile(r"[a-z0-9][a-z0-9._-]{0,99}(/[a-z0-9][a-z0-9._-]{0,99}){0,3}")


@dataclass(frozen=True)
class Skipped:
    name: str  # of a model, of a key in the other tool's config, or as MODEL: KEY
    reason: str


@dataclass(frozen=True)
class Batch:
    """The models of a source that has several."""

    origin: str
    drafts: Mapping[str, Callable[[], Draft]]  # by the model's name
    skipped: Sequence[Skipped] = ()
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class SavedBatch:
    variants: list[tuple[ResolvedVariant, Path]] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def save_all(drafter: Drafter, batch: Batch, group: str, settings: Mapping[str, Any], force: bool) -> SavedBatch:
    """One model's fault does not stop the others. Raises BadInput if none could be saved."""
    saved = SavedBatch(notes=list(batch.notes))
    taken: set[str] = set()
    for model, make_draft in batch.drafts.items():
        try:
            draft = make_draft()
            names = (f"{group}/{draft.slug}{f'-{number}' if number > 1 else ''}" for number in count(1))
            taken.add(name := next(name for name in names if name not in taken))
            saved.variants.append(save(drafter, draft, name, settings, force))
        except (ClubError, OSError) as error:
            problem = (error if isinstance(error, ClubError) else system_error(error)).problem
            saved.skipped.append(Skipped(model, f"{problem.message} {problem.hint}".strip()))
        else:
            saved.notes.extend(f"{model}: {note}" for note in draft.notes)
            saved.skipped.extend(Skipped(f"{model}: {key}", reason) for key, reason in draft.left_out.items())
    if not saved.variants:
        why = "".join(f" {each.name}: {each.reason}" for each in saved.skipped[:1]) or " It has no models."
        more = f"--json shows the reasons for all {len(saved.skipped)}." if saved.skipped[1:] else ""
        skipped = [asdict(each) for each in saved.skipped]
        raise BadInput("nothing_added", f"No variant was made from {batch.origin}.{why}", more, skipped=skipped)
    saved.skipped.extend(batch.skipped)
    return saved


def save(
    drafter: Drafter, draft: Draft, name: str, settings: Mapping[str, Any], force: bool
) -> tuple[ResolvedVariant, Path]:
    """`settings` outrank the draft's. Nothing is saved that would not load."""
    name = name.strip().lower()
    path = path_for(drafter.resolver, name, force)
    content = draft.content | ({"settings": {**draft.content.get("settings", {}), **settings}} if settings else {})
    resolved = drafter.resolver.resolve(drafter.adopt(name, content, name))
    if resolved.settings.task != "chat" and not resolved.service and resolved.sources["port"] == "default":
        content = content | {"settings": content["settings"] | {"port": _unused_port(drafter.context, name)}}
        resolved = drafter.resolver.resolve(drafter.adopt(name, content, name))
    write_text(path, variant_file.as_text(content))
    return resolved, path


def _unused_port(context: Context, name: str) -> int:
    """For a model that is to run beside a chat model, and so cannot have the usual one."""
    variants, _ = Resolver(context.home, context.environment()).resolve_all()
    taken = {each.settings.port for each in variants if each.variant.name != name}
    return next(port for port in count(_FIRST_SIDE_PORT) if port not in taken)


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
