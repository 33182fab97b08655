"""Model names: a served model or a variant, and after a colon a way of thinking."""

import time
from dataclasses import dataclass
from pathlib import Path

from club.catalog.grammars import GrammarFile, grammar_paths, load_grammar
from club.catalog.variants import Catalog
from club.errors import ClubError, shorten, suggest
from club.gateway.refusal import Refusal
from club.paths import Home
from club.thinking import presets
from club.thinking.control import Control

_FRESH_S = 1  # a user's new file shows within this time


@dataclass(frozen=True)
class Wanted:
    base: str = ""
    variant: str | None = None  # if that is what `base` names
    preset: str | None = None
    control: Control | None = None
    may_switch: bool = False


class Models:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._read_at = float("-inf")
        self._variants: list[str] = []
        self._paths: dict[str, Path] = {}
        self._files: dict[str, GrammarFile] = {}

    def _refresh(self) -> None:
        if time.monotonic() - self._read_at > _FRESH_S:
            self._variants, self._paths = list(Catalog(self._home).paths), grammar_paths(self._home)
            self._files, self._read_at = {}, time.monotonic()

    @property
    def variants(self) -> list[str]:
        self._refresh()
        return self._variants

    @property
    def presets(self) -> list[str]:
        self._refresh()
        return list(dict.fromkeys([*self._paths, *presets.LISTED]))

    def read(self, model: object, served: list[str], may_switch: bool) -> Wanted:
        """Any name will do for the model, so that a client outlasts a switch to another. A preset must be known."""
        if not isinstance(model, str):
            return Wanted()
        base, colon, preset = model.rpartition(":")
        if not colon or model in served:
            is_preset = model not in served and (
                model.lower() in self.presets or presets.without_grammar(model.lower())
            )
            base, preset = ("", model) if is_preset and model.lower() not in self.variants else (model, "")
        name, preset = base.strip().lower(), preset.strip().lower()
        variant = name if name in self.variants else None
        if not variant and base not in served and self._is_among_variants(name):
            raise Refusal(
                404, "model_not_found", f"There is no variant {shorten(base)}. {suggest(name, self._variants)}", "model"
            )
        return Wanted(base, variant, preset or None, self._control(preset) if preset else None, may_switch)

    def _is_among_variants(self, name: str) -> bool:
        """As `vllm/typo` is, while `Qwen/Qwen3.6-27B` is only a model's name."""
        group, slash, _ = name.partition("/")
        return bool(slash) and any(known.startswith(f"{group}/") for known in self._variants)

    def _control(self, preset: str) -> Control:
        if control := presets.without_grammar(preset):
            return control
        if preset not in self._paths:  # only ever a name: a client must not make the gateway open a path
            raise Refusal(
                404,
                "model_not_found",
                f"There is no preset {shorten(preset)}. {suggest(preset, self.presets)}",
                "model",
            )
        if preset not in self._files:
            try:
                self._files[preset] = load_grammar(self._home, preset)
            except ClubError as error:
                raise Refusal(400, "bad_grammar", f"{error} {error.problem.hint}", "model") from None
        return Control(grammar=self._files[preset])
