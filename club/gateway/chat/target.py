"""What the translation needs to know about the requested model, and about the stack that will answer."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from club.engines.base import Engine, Json
from club.stacks.spec import StackSpec
from club.thinking.grammars import GrammarFile
from club.thinking.request import ThinkingMode


@dataclass(frozen=True)
class ModelSelector:
    """A request's `model`, taken apart."""

    base: str = ""
    variant: str | None = None  # if that is what `base` names
    preset: str | None = None
    mode: ThinkingMode | None = None
    may_switch: bool = False


@dataclass(frozen=True)
class Converted:
    """A grammar, as one engine takes it."""

    fields: Json
    thinks: bool  # it has a think block
    system: str | None
    caveat: str = ""  # what is given up on this stack


class Target(Protocol):
    engine: Engine
    spec: StackSpec
    names: list[str]
    fires: bool | None  # whether a grammar reaches the thinking; None until that is known
    has_budget: bool

    def converted(self, file: GrammarFile, schema: Json | None = None) -> Converted:
        """Raises Refusal."""


def clients_grammar(text: str) -> GrammarFile:
    """Its comments are only comments, even those that look like a file's `#:` lines."""
    plain = text.lstrip("\ufeff").replace("\r\n", "\n")
    return GrammarFile("The grammar", Path("request"), re.sub("(?m)^#: ", "#  ", plain))
