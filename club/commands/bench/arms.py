"""An arm is one way of thinking, with the system message that goes with it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath

from club.base.paths import Home, built_in
from club.errors import BadInput, suggest
from club.thinking import presets
from club.thinking.grammars import load_grammar
from club.thinking.request import ThinkingMode

FREE = "free"
TERSE = "prompt-terse"
_PUBLISHED = ":published"
_ALIASES = {"off": presets.NO_THINK, "thinking-off": presets.NO_THINK, "terse": TERSE, "budget": presets.LISTED[1]}
_BE_TERSE = "Think in three short lines and no more: what is wanted, how you will do it, and which edge cases matter."


@dataclass(frozen=True)
class Arm:
    name: str
    mode: ThinkingMode

    def system(self, task: str) -> str:
        """The problem's own system message, and then how to think."""
        return " ".join(filter(None, (task, _BE_TERSE if self.name == TERSE else self.mode.system)))


def read_arms(typed: Sequence[str], home: Home, as_published: bool) -> list[Arm]:
    every = [FREE, *presets.LISTED, TERSE, *sorted(path.stem for path in built_in("grammars").glob("*.gbnf"))]
    words = [word.strip() for listed in typed for word in listed.split(",") if word.strip()]
    if not words:
        raise BadInput("usage", "--arms is empty.", suggest("", every))
    arms: dict[str, Arm] = {}
    for word in (each for given in words for each in (every if given.lower() == "all" else [given])):
        try:
            arm = _arm(word, home, as_published)
        except BadInput as error:
            if error.problem.code != "unknown_grammar":
                raise
            raise BadInput(
                "unknown_arm", f"There is no arm {word!r}.", f"{suggest(word, every)} A .gbnf file works too."
            ) from None
        if arms.setdefault(arm.name, arm) != arm:
            raise BadInput(
                "usage", f"Two different arms would both be called {arm.name}.", "Rename the grammar's file."
            )
    return list(arms.values())


def plain_name(typed: str) -> str:
    return _ALIASES.get(typed.strip().lower(), typed.strip().lower())


def _arm(word: str, home: Home, as_published: bool) -> Arm:
    name = plain_name(word)
    if mode := ThinkingMode(think=True) if name in (FREE, TERSE) else presets.without_grammar(name):
        return Arm(name, mode)
    is_asked = name.endswith(_PUBLISHED)
    file = load_grammar(home, word[: -len(_PUBLISHED)] if is_asked else word)
    name = PurePath(file.name).stem if file.name.lower().endswith(".gbnf") else PurePath(file.name).name
    if plain_name(name) in (FREE, TERSE) or presets.without_grammar(plain_name(name)):
        raise BadInput("usage", f"{word} would be reported as the built-in arm {name}.", "Rename the file.")
    if is_asked or (as_published and file.is_built_in):
        return Arm(name + _PUBLISHED, ThinkingMode(grammar=file.as_published()))
    return Arm(name, ThinkingMode(grammar=file))
