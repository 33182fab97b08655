"""Model names: a served model or a variant, and after a colon a way of thinking."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from club.base.paths import Home
from club.errors import ClubError, shorten, suggest
from club.gateway.chat.target import ModelSelector, is_for_vectors
from club.gateway.refusal import Refusal
from club.gateway.upstreams.variants import Stamp, Variants, stamp
from club.thinking import effort, presets
from club.thinking.grammars import GrammarFile, grammar_paths, load_grammar
from club.thinking.request import ThinkingMode

# What Ollama and llama.cpp put after a colon: a size, a quantisation or the like.
_TAG = re.compile(r"(latest|instruct|chat|\d+(\.\d+)?[bm]|(ud-)?i?q\d|b?fp?(8|16|32))([-_.][\w.-]*)?", re.IGNORECASE)
MAX_NAME_CHARS = 500


class Presets:
    """Follows the user's grammar files."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._folder = home.config / "grammars"
        self._folder_stamp = stamp(self._folder)
        self._paths = grammar_paths(home)
        self._files: dict[str, tuple[Stamp, GrammarFile]] = {}

    @property
    def _grammars(self) -> dict[str, Path]:
        if (now := stamp(self._folder)) != self._folder_stamp:
            self._folder_stamp = now
            self._paths = grammar_paths(self._home)
        return self._paths

    @property
    def grammar_names(self) -> list[str]:
        return list(self._grammars)

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self._grammars, *presets.LISTED]))

    def __contains__(self, name: str) -> bool:
        return name in self.names or presets.without_grammar(name) is not None

    def mode(self, name: str) -> ThinkingMode:
        if mode := presets.without_grammar(name):
            return mode
        path = self._grammars.get(name)  # only ever a name: a client must not make the gateway open a path
        if path is None and name == presets.THINK:
            return ThinkingMode(think=True)
        if path is None:
            message = f"There is no preset {shorten(name)}. {suggest(name, self.names)}"
            raise Refusal(404, "model_not_found", message, "model")
        now = stamp(path)
        if now is None or name not in self._files or self._files[name][0] != now:
            try:
                self._files[name] = now, load_grammar(self._home, name)
            except ClubError as error:
                raise Refusal(400, "bad_grammar", f"{error} {error.problem.hint}", "model") from None
        return ThinkingMode(grammar=self._files[name][1])


class Models:
    def __init__(self, presets: Presets, variants: Variants, effort_presets: Mapping[str, str]) -> None:
        self.presets = presets
        self.variants = variants
        self._effort_presets = effort_presets

    def read(
        self, model: object, stack_names: Collection[str], may_switch: bool, tasks: tuple[str, ...] = ("chat",)
    ) -> ModelSelector:
        """`stack_names` are in lower case. A name that nothing has is fine, but a preset must be known."""
        if not isinstance(model, str):
            return ModelSelector(tasks=tasks)
        known = {*stack_names, *self.variants.names, *self.variants.by_model}
        name = model.strip().lower()[:MAX_NAME_CHARS]
        base, preset = (exact_name(name, known), "") if is_for_vectors(tasks) else self._split(name, known)
        variant = base if base in self.variants.names else None
        if base not in known and self._is_among_variants(base):
            message = f"There is no variant {shorten(base)}. {suggest(base, self.variants.names)}"
            raise Refusal(404, "model_not_found", message, "model")
        mode = self.presets.mode(preset) if preset else None
        with_name = self.variants.by_model.get(base, ())
        return ModelSelector(base, variant, preset or None, mode, may_switch, with_name, tasks=tasks)

    def with_effort(self, selector: ModelSelector, level: str | None) -> ModelSelector:
        """A preset in the model's name outranks the level."""
        if selector.preset or level is None:
            return selector
        preset = self._effort_presets[str(effort.nearest(level, list(self._effort_presets)))]
        return replace(selector, preset=preset, mode=self.presets.mode(preset), is_effort=True)

    def _split(self, name: str, known: Collection[str]) -> tuple[str, str]:
        """Both the model's name and the preset's may hold colons."""
        if name in known:
            return name, ""
        parts = [part.strip() for part in name.split(":")]
        for start in range(len(parts)):
            if (preset := ":".join(parts[start:])) in self.presets:
                return _without_tag(parts[:start], known), preset
        if len(parts) == 1 or not parts[-1] or _TAG.fullmatch(parts[-1]):
            return _without_tag(parts, known), ""
        return _without_tag(parts[:-1], known), parts[-1]

    def _is_among_variants(self, name: str) -> bool:
        """As `vllm/typo` is, while `Qwen/Qwen3.6-27B` is only a model's name."""
        group, slash, _ = name.partition("/")
        return bool(slash) and any(known.startswith(f"{group}/") for known in self.variants.names)


def exact_name(name: str, known: Collection[str]) -> str:
    """Any tag but `latest` could stand for another size of the model."""
    return name if name in known else name.removesuffix(":latest")


def _without_tag(parts: list[str], known: Collection[str]) -> str:
    """The longest start of the name that is known, or else all of it."""
    starts = (":".join(parts[:end]) for end in range(len(parts), 0, -1))
    return next((start for start in starts if start in known), ":".join(parts))
