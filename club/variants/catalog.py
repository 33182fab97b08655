"""Finds and reads variants. A file is opened only when it is needed, so a bad one does not affect the others."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from club.base import yamlfile
from club.base.paths import Home, absolute, built_in, is_built_in
from club.errors import BadInput, shorten, suggest
from club.variants.compose.recipes import Recipe
from club.variants.overrides import Override, from_document
from club.variants.schema import Model, VariantFile

MAX_INHERITANCE = 16
_MODEL_FILE = "model.yaml"
# Their variants are named ENGINE/NAME. Those of any other model are named MODEL/ENGINE/NAME.
SHORT_NAMED_MODELS = ("qwen3.6-27b", "smollm2-135m", "tiny-mtp")


@dataclass(frozen=True)
class Variant:
    name: str
    path: Path
    summary: str
    notice: str | None
    model: Model
    engine: str
    engine_source: str
    template: str | None
    gates: tuple[str, ...]
    settings: tuple[Override, ...]  # weakest first
    depth: int  # how many it inherits from
    has_built_in_model: bool = False
    has_built_in_gates: bool = False
    compose: Path | None = None  # a file to run in place of a template
    recipe: Recipe | None = None
    typed: str | None = None  # the source that names it, if it is not saved

    @classmethod
    def of_recipe(cls, recipe: Recipe) -> "Variant":
        path = recipe.compose_file
        return cls(
            name=recipe.name,
            path=path,
            summary=f"club-3090's recipe, with the status {recipe.status}",
            notice=None,
            model=Model(recipe.model),
            engine=recipe.engine,
            engine_source=str(path),
            template=None,
            gates=("serves",),
            settings=(),
            depth=0,
            compose=path,
            recipe=recipe,
        )


class Catalog:
    def __init__(self, home: Home) -> None:
        self._user_folder = home.config / "variants"
        self._variants: dict[Path, Variant] = {}
        self._models: dict[str, Model] = {}
        self._unsaved: dict[str, Variant] = {}

    @cached_property
    def _built_in(self) -> dict[str, Path]:
        found = {}
        for path in built_in("models").glob("*/*/*.yaml"):
            model = path.parents[1].name
            found[f"{'' if model in SHORT_NAMED_MODELS else f'{model}/'}{path.parent.name}/{path.stem}"] = path
        return found

    @cached_property
    def paths(self) -> dict[str, Path]:
        """By name. The user's files shadow the built-in ones."""
        own = {
            path.relative_to(self._user_folder).with_suffix("").as_posix().lower(): path
            for path in sorted(self._user_folder.rglob("*"))
            if path.suffix.lower() in (".yaml", ".yml") and not path.name.startswith(".")
        }
        return dict(sorted((self._built_in | own).items()))

    def has_built_in(self, name: str) -> bool:
        return name in self._built_in

    def variant(self, wanted: str) -> Variant:
        name = wanted.strip().lower()
        if name in self._unsaved:
            return self._unsaved[name]
        if name not in self.paths:
            hint = f"{suggest(name, self.paths)} `club list` shows them all."
            raise BadInput("unknown_variant", f"There is no variant {shorten(wanted)}.", hint)
        return self._read(name, self.paths[name], ())

    def adopt(self, name: str, document: yamlfile.Document, typed: str) -> None:
        """Makes a variant that has no file reachable by this name."""
        self._unsaved[name] = replace(self._inherited(name, document, ()), typed=typed)

    def _read(self, name: str, path: Path, children: tuple[Path, ...]) -> Variant:
        if path not in self._variants:
            self._variants[path] = self._inherited(name, yamlfile.load(path), children)
        return self._variants[path]

    def _inherited(self, name: str, document: yamlfile.Document, children: tuple[Path, ...]) -> Variant:
        path = document.path
        own = document.convert(VariantFile)
        parent = self._parent(name, document, own.extends, children) if own.extends else None
        engine = own.engine or (parent.engine if parent else "")
        compose = absolute(own.compose, path.parent) if own.compose else parent.compose if parent else None
        if not (engine or compose):
            raise document.error((), "the key `engine` is missing.", "Add `engine`, or `extends` with a variant.")
        gates = own.gates if own.gates is not None else parent.gates if parent else ()
        model = self._model_of(name, document, own, parent)
        return Variant(
            name=name,
            path=path,
            summary=own.summary or (f"Based on {parent.name}" if parent else ""),
            notice=own.notice if own.notice is not None or not parent else parent.notice,
            model=model,
            engine=engine.lower(),
            engine_source=parent.engine_source if parent and not own.engine else document.where("engine"),
            template=own.template or (parent.template if parent else None),
            gates=tuple(dict.fromkeys(("serves", *gates))),
            settings=(*(parent.settings if parent else ()), *from_document(document, ("settings",), own.settings)),
            depth=parent.depth + 1 if parent else 0,
            has_built_in_model=any(model is known for known in self._models.values()),
            has_built_in_gates=is_built_in(path) or bool(own.gates is None and parent and parent.has_built_in_gates),
            compose=compose,
        )

    def _parent(self, name: str, document: yamlfile.Document, extends: str, children: tuple[Path, ...]) -> Variant:
        # A file may extend the built-in variant that it shadows. Built-in variants never inherit from a user's.
        among = self._built_in if extends.lower() == name or self._built_in.get(name) == document.path else self.paths
        path = among.get(extends.lower())
        if path is None:
            raise document.error(("extends",), f"there is no variant {shorten(extends)}.", suggest(extends, among))
        depth = len(children) + (self._variants[path].depth if path in self._variants else 0)
        if path in children or depth >= MAX_INHERITANCE:
            message = f"variants extend each other in a circle, or more than {MAX_INHERITANCE} deep."
            raise document.error(("extends",), message, "Extend a built-in variant instead.")
        return self._read(extends.lower(), path, (*children, document.path))

    def _model_of(self, name: str, document: yamlfile.Document, own: VariantFile, parent: Variant | None) -> Model:
        if isinstance(own.model, Model):
            if len(own.model.think_tags) != 2:
                raise document.error(("model", "think_tags"), "expected two tags.", "Give the opening and closing one.")
            return own.model
        if own.model:
            known = [path.parent.name for path in built_in("models").glob(f"*/{_MODEL_FILE}")]
            if own.model.lower() not in known:
                raise document.error(("model",), f"there is no model {shorten(own.model)}.", suggest(own.model, known))
            return self._model(own.model.lower())
        if parent:
            return parent.model
        return self._model(document.path.parents[1].name) if self._built_in.get(name) == document.path else Model(name)

    def _model(self, folder: str) -> Model:
        if folder not in self._models:
            self._models[folder] = yamlfile.load(built_in("models") / folder / _MODEL_FILE).convert(Model)
        return self._models[folder]
