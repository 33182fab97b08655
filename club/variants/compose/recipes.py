"""club-3090's catalog, read from the user's checkout each time, so that it is never stale."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

import msgspec
import yaml

from club.base.files import read_text
from club.errors import BadInput, Problem, shorten, suggest
from club.variants.schema import Weights

PREFIX = "club-3090:"
T = TypeVar("T")

_MAX_BYTES = 8 << 20
_PROFILES = "scripts/lib/profiles"
_CONTAINER_MODEL_DIR = "/root/.cache/huggingface/"


class _Row(msgspec.Struct, frozen=True):
    model: str
    compose_path: str
    engine: str = ""
    weights_variant: str | None = None
    weights_companions: tuple[str, ...] | None = None
    drafter: str | None = None
    tp: int = 1
    max_ctx: int = 0
    status: str = "production"
    status_note: str | None = None
    offload: Any = None


class _WeightsRow(msgspec.Struct, frozen=True):
    local_subdir: str | None = None
    path: str | None = None
    hf_repo: str | None = None
    revision: str | None = None
    files: tuple[str, ...] | None = None
    size_gb: Any = None

    @property
    def folder(self) -> PurePosixPath:
        return PurePosixPath(self.local_subdir or self.path or "/")

    @property
    def size_bytes(self) -> int | None:
        return round(self.size_gb * 10**9) if isinstance(self.size_gb, int | float) else None


class _ModelFile(msgspec.Struct, frozen=True):
    display_name: str | None = None
    weights: dict[str, _WeightsRow] = {}


class _DrafterFile(msgspec.Struct, frozen=True):
    download: _WeightsRow | bool | None = None
    local_model_path: str | None = None


class _EngineFile(msgspec.Struct, frozen=True):
    type: str = ""
    install: dict[str, Any] = {}


@dataclass(frozen=True)
class Recipe:
    slug: str
    compose_file: Path
    model: str
    engine: str  # club's name for it
    status: str
    note: str
    cards: int
    context: int
    variables: Mapping[str, str]  # what switch.sh would export
    sources: tuple[_WeightsRow, ...]  # its own weights first

    @property
    def name(self) -> str:
        return PREFIX + self.slug.lower()

    @property
    def size_bytes(self) -> int | None:
        return self.sources[0].size_bytes if self.sources else None

    def is_downloaded(self, model_dir: Path) -> bool:
        own = self.sources[0] if self.sources else _WeightsRow()
        patterns = own.files or ("config.json", "*.gguf")
        return own.folder.name != "" and any(any((model_dir / own.folder).glob(pattern)) for pattern in patterns)

    def weights_at(self, path: Path, model_dir: Path) -> Weights | None:
        """Where a file or folder that the recipe's command names comes from."""
        if not path.is_relative_to(model_dir) or ".." in path.parts:
            return None
        local = PurePosixPath(path.relative_to(model_dir))
        for source in self.sources:
            if local == source.folder and local.suffix != ".gguf":
                return Weights(str(local), source.hf_repo, revision=source.revision, size_bytes=source.size_bytes)
        for source in (source for source in self.sources if local.is_relative_to(source.folder)):
            inside = local.relative_to(source.folder)
            listed = [name for name in source.files or () if PurePosixPath(name).name == local.name]
            is_covered = not source.files or any(inside.match(pattern) for pattern in source.files)
            if local.suffix == ".gguf" and (listed or is_covered):
                file = listed[0] if listed else str(inside)
                return Weights(str(local), source.hf_repo, file, source.revision, size_bytes=source.size_bytes)
        return None


class Recipes:
    def __init__(self, checkout: Path | None) -> None:
        self.checkout = checkout
        self._profiles: dict[tuple[str, str], Any] = {}

    @cached_property
    def _rows(self) -> dict[str, tuple[str, Any, Path]]:
        """By slug in lower case: the slug, its row, and the file that holds it."""
        if self.checkout is None:
            return {}
        core, local = (
            self.checkout / _PROFILES / "registry.yaml",
            self.checkout / f"{_PROFILES}-local/registry.local.json",
        )
        found = {core: _converted(_load(core).get("entries") or {}, dict[str, Any], core), local: _load(local)}
        rows = ((slug, row, path) for path, rows in found.items() for slug, row in rows.items())
        return {slug.lower(): (slug, row, path) for slug, row, path in rows if isinstance(row, dict)}

    @property
    def slugs(self) -> list[str]:
        return list(self._rows)

    @property
    def live_slugs(self) -> list[str]:
        return [slug for slug, (_, row, _) in self._rows.items() if row.get("status") != "deprecated"]

    def read_all(self, problems: list[Problem]) -> list[Recipe]:
        """Adds to `problems`: a fault in club-3090's files must not hide club's own variants."""
        recipes = []
        try:
            for slug in self.live_slugs:
                try:
                    recipes.append(self.recipe(slug))
                except BadInput as error:
                    problems += [error.problem] if error.problem not in problems else []
        except BadInput as error:
            problems.append(error.problem)
        return sorted(recipes, key=lambda recipe: (recipe.model.lower(), recipe.cards))

    def recipe(self, typed: str) -> Recipe:
        slug = typed.strip().lower().removeprefix(PREFIX)
        if self.checkout is None or not self._rows:
            hint = "Run club in an up-to-date checkout of club-3090, or set CLUB3090_DIR to one."
            raise BadInput("unknown_variant", "club-3090's catalog was not found.", hint)
        if slug not in self._rows:
            raise BadInput("unknown_variant", f"club-3090 has no recipe {shorten(slug)}.", suggest(slug, self._rows))
        slug, given, path = self._rows[slug]
        row = _converted(given, _Row, path, slug)
        model = self._profile("models", row.model, _ModelFile)
        engine = self._profile("engines", row.engine, _EngineFile)
        wanted = [row.weights_variant or "", *(row.weights_companions or ()), *model.weights]
        own = [model.weights.get(name, _WeightsRow()) for name in dict.fromkeys(wanted)]
        return Recipe(
            slug=slug,
            compose_file=self.checkout / row.compose_path,
            model=model.display_name or row.model,
            engine={"vllm": "vllm", "llama.cpp": "llamacpp"}.get(engine.type, "openai" if engine.type else ""),
            status=row.status,
            note=" ".join((row.status_note or "").split()),
            cards=row.tp,
            context=row.max_ctx,
            variables=_exported(row, engine),
            sources=(*own, *self._drafter_weights(row)),
        )

    def _drafter_weights(self, row: _Row) -> list[_WeightsRow]:
        drafter = self._profile("drafters", row.drafter or "", _DrafterFile)
        if not (isinstance(drafter.download, _WeightsRow) and drafter.local_model_path):
            return []
        folder = drafter.local_model_path.removeprefix(_CONTAINER_MODEL_DIR)
        return [msgspec.structs.replace(drafter.download, local_subdir=folder)]

    def _profile(self, folder: str, name: str, kind: type[T]) -> T:
        """Empty if there is none. A profile's id may differ from its file's name."""
        assert self.checkout is not None
        if (folder, "") not in self._profiles:
            self._profiles[folder, ""] = ({}, self.checkout)
            for pattern in (f"{_PROFILES}/{folder}/*.yml", f"{_PROFILES}-local/{folder}*/*.yml"):
                for path in sorted(self.checkout.glob(pattern)):
                    profile = _load(path)
                    self._profiles[folder, str(profile.get("id") or path.stem)] = (profile, path)
        profile, path = self._profiles.get((folder, name), self._profiles[folder, ""])
        return _converted(profile, kind, path)


def _exported(row: _Row, engine: _EngineFile) -> dict[str, str]:
    variables = {"THREADS": str(max(1, (os.cpu_count() or 2) // 2))} if row.offload else {}
    image = str(engine.install.get("spec", ""))
    if engine.type == "vllm" and engine.install.get("method") == "docker_image":
        _, is_nightly, commit = image.rpartition(":nightly-")
        variables |= {"VLLM_NIGHTLY_SHA": commit} if is_nightly else {"VLLM_IMAGE": image}
    return variables


def _load(path: Path) -> dict[str, Any]:
    if not path.is_file():
        return {}
    try:
        loaded = yaml.load(read_text(path, _MAX_BYTES), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    except (yaml.YAMLError, ValueError) as error:
        message = f"{path} cannot be read: {' '.join(str(error).split())[:200]}"
        raise BadInput("bad_file", message, "Correct it, or restore it with git.") from None
    return _converted(loaded or {}, dict[str, Any], path)


def _converted(value: Any, kind: type[T], path: Path, where: str = "") -> T:
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        message = f"{path}{where and f', {where}'}: {error}."
        raise BadInput("bad_file", message, "Correct it. If club-3090 has changed its format, upgrade club.") from None
