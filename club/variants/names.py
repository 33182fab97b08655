"""club-3090's other names for variants: aliases, and `/default`."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec

from club.base import yamlfile
from club.base.paths import built_in
from club.errors import BadInput, shorten, suggest
from club.settings.club3090 import PIN_PREFIX, model_variable
from club.settings.environment import Environment
from club.variants.catalog import SHORT_NAMED_MODELS, Catalog
from club.variants.overrides import Override, from_document

_DEFAULT = re.compile(r"([^/]+)/(?:(single|dual|multi[0-9]{1,2})/)?default")
_CARDS = {"single": "1", "dual": "2"}


class _Alias(msgspec.Struct, frozen=True):
    variant: str
    settings: dict[str, Any] = {}


class _NamesFile(msgspec.Struct, frozen=True):
    format: int
    aliases: dict[str, _Alias]
    defaults: dict[str, dict[str, str]]
    recommended: dict[str, tuple[str, ...]]


@dataclass(frozen=True)
class ResolvedName:
    variant: str
    why: str = ""  # empty for a variant's own name
    settings: tuple[Override, ...] = ()


class Names:
    def __init__(
        self,
        catalog: Catalog,
        environment: Environment,
        count_cards: Callable[[], int],
        is_recipe: Callable[[str], bool] = lambda _: False,
    ) -> None:
        self._is_recipe = is_recipe
        self._catalog = catalog
        self._environment = environment
        self._count_cards = count_cards

    @cached_property
    def _document(self) -> yamlfile.Document:
        return yamlfile.load(built_in("models") / "names.yaml")

    @cached_property
    def _file(self) -> _NamesFile:
        return self._document.convert(_NamesFile)

    @property
    def defaults(self) -> list[str]:
        return [f"{group}/default" for group in self._file.defaults]

    @property
    def aliases(self) -> list[str]:
        return list(self._file.aliases)

    @property
    def recommended(self) -> dict[str, tuple[str, ...]]:
        """For each purpose, the variants that suit it, the best first."""
        return self._file.recommended

    def meaning(self, typed: str) -> ResolvedName:
        name = typed.strip().lower()
        if name not in self._catalog.paths and (default := _DEFAULT.fullmatch(name)):
            return self._default(default[1], default[2])
        return self._unaliased(typed, "")

    def _unaliased(self, typed: str, why: str) -> ResolvedName:
        name = typed.strip().lower()
        model, _, short = name.partition("/")
        if name not in self._catalog.paths and model in SHORT_NAMED_MODELS and short in self._catalog.paths:
            return ResolvedName(short, why or "its short name")
        if name in self._catalog.paths or name not in self._file.aliases:
            return ResolvedName(typed, why)
        alias = self._file.aliases[name]
        settings = from_document(self._document, ("aliases", name, "settings"), alias.settings)
        return ResolvedName(alias.variant, why or "club-3090's name for it", tuple(settings))

    def _default(self, group: str, shape: str | None) -> ResolvedName:
        pin = None if shape else self._environment.find(model_variable(PIN_PREFIX, group))
        if pin:
            meaning = self._unaliased(pin.value, f"pinned by {pin.source}")
            pinned = meaning.variant.strip().lower()
            if pinned not in self._catalog.paths and not self._is_recipe(pinned):
                message = f"{pin.source}: club has no variant {shorten(pin.value)}."
                raise BadInput("unknown_variant", message, "Pin another with `switch --set-default VARIANT`.")
            return meaning
        if group not in self._file.defaults:
            hint = suggest(f"{group}/default", self.defaults)
            raise BadInput("unknown_variant", f"club has no default for {shorten(group)}.", hint)
        choices = self._file.defaults[group]
        if shape:
            count = _CARDS.get(shape) or shape.removeprefix("multi")
        else:
            count = str(max(int(cards) for cards in choices if int(cards) <= max(1, self._count_cards())))
        if count not in choices:
            message = f"{group} has no default for {count} cards."
            raise BadInput("unknown_variant", message, f"Use {group}/default, or name a variant from `club list`.")
        return self._unaliased(choices[count], f"the default for {count} card{'' if count == '1' else 's'}")
