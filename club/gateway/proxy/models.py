"""Model names: a served model or a variant, and after a colon a way of thinking."""

import time
from pathlib import Path

from club.base.paths import Home
from club.errors import ClubError, shorten, suggest
from club.gateway.chat.target import ModelSelector
from club.gateway.refusal import Refusal
from club.thinking import presets
from club.thinking.grammars import GrammarFile, grammar_paths, load_grammar
from club.thinking.request import ThinkingMode
from club.variants.catalog import Catalog

_Stamp = tuple[int, int, int] | None
_FRESH_S = 1  # a user's new variant shows within this time


class Models:
    """Follows the user's files. Listing them would be a third of a request's cost, so it is done only when it must."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._own_grammars = home.config / "grammars"
        self._variants = list(Catalog(home).paths)
        self._variants_at = time.monotonic()
        self._paths_stamp = _stamp(self._own_grammars)
        self._paths = grammar_paths(home)
        self._files: dict[str, tuple[_Stamp, GrammarFile]] = {}

    @property
    def variants(self) -> list[str]:
        if time.monotonic() - self._variants_at > _FRESH_S:
            self._variants = list(Catalog(self._home).paths)
            self._variants_at = time.monotonic()
        return self._variants

    @property
    def _grammars(self) -> dict[str, Path]:
        if (stamp := _stamp(self._own_grammars)) != self._paths_stamp:
            self._paths_stamp = stamp
            self._paths = grammar_paths(self._home)
        return self._paths

    @property
    def presets(self) -> list[str]:
        return list(dict.fromkeys([*self._grammars, *presets.LISTED]))

    def read(self, model: object, served: list[str], may_switch: bool) -> ModelSelector:
        """Any name will do for the model, so that a client outlasts a switch to another. A preset must be known."""
        if not isinstance(model, str):
            return ModelSelector()
        base, colon, preset = model.rpartition(":")
        if not colon or model in served:
            is_preset = model not in served and (
                model.lower() in self.presets or presets.without_grammar(model.lower())
            )
            base, preset = ("", model) if is_preset and model.lower() not in self.variants else (model, "")
        name = base.strip().lower()
        preset = preset.strip().lower()
        variant = name if name in (self._variants if base in served else self.variants) else None
        if not variant and base not in served and self._is_among_variants(name):
            raise Refusal(
                404, "model_not_found", f"There is no variant {shorten(base)}. {suggest(name, self._variants)}", "model"
            )
        return ModelSelector(base, variant, preset or None, self._control(preset) if preset else None, may_switch)

    def _is_among_variants(self, name: str) -> bool:
        """As `vllm/typo` is, while `Qwen/Qwen3.6-27B` is only a model's name."""
        group, slash, _ = name.partition("/")
        return bool(slash) and any(known.startswith(f"{group}/") for known in self._variants)

    def _control(self, preset: str) -> ThinkingMode:
        if mode := presets.without_grammar(preset):
            return mode
        path = self._grammars.get(preset)
        if path is None:  # only ever a name: a client must not make the gateway open a path
            raise Refusal(
                404,
                "model_not_found",
                f"There is no preset {shorten(preset)}. {suggest(preset, self.presets)}",
                "model",
            )
        stamp = _stamp(path)
        if stamp is None or preset not in self._files or self._files[preset][0] != stamp:
            try:
                self._files[preset] = stamp, load_grammar(self._home, preset)
            except ClubError as error:
                raise Refusal(400, "bad_grammar", f"{error} {error.problem.hint}", "model") from None
        return ThinkingMode(grammar=self._files[preset][1])


def _stamp(path: Path) -> _Stamp:
    """Changes when the file is written or replaced, or the folder gains or loses one."""
    try:
        found = path.stat()
    except OSError:
        return None
    return found.st_ino, found.st_ctime_ns, found.st_size
