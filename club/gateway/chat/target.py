"""What the translation needs to know about the requested model, and about the stack that will answer."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from club.engines.base import Engine, Json
from club.engines.think_detection import ModelThinking
from club.gateway.chat.template import ChatTemplate
from club.stacks.spec import StackSpec
from club.thinking.grammars import GrammarFile
from club.thinking.plan_then_answer import Handover
from club.thinking.request import ThinkingMode


@dataclass(frozen=True)
class ModelSelector:
    """A request's `model`, taken apart."""

    base: str = ""
    variant: str | None = None  # if that is what `base` names
    preset: str | None = None
    mode: ThinkingMode | None = None
    may_switch: bool = False
    variants_with_name: tuple[str, ...] = ()  # those that serve `base` as their model's name
    is_effort: bool = False  # the preset stands for the request's effort level
    may_wake: bool = True  # a stack that was stopped for being idle
    tasks: tuple[str, ...] = ("chat",)  # of the stacks that may answer, the best first; empty for any

    def suits(self, task: str) -> bool:
        return not self.tasks or task in self.tasks

    @property
    def needs_named_model(self) -> bool:
        return bool(self.base) and is_for_vectors(self.tasks)


def is_for_vectors(tasks: Sequence[str]) -> bool:
    """Then only the very model that is named may answer, since another's vectors would spoil the user's index."""
    return "embed" in tasks


@dataclass(frozen=True)
class Converted:
    """A grammar, as one engine takes it."""

    fields: Json
    plan: str | None  # its think block alone, if it has one
    system: str | None
    caveat: str = ""  # what is given up on this stack
    fields_beside_tools: Json | None = None

    @property
    def thinks(self) -> bool:
        return self.plan is not None


class Target(Protocol):
    engine: Engine
    spec: StackSpec
    names: list[str]
    template: ChatTemplate
    fires: bool | None  # whether a grammar reaches the thinking; None until that is known
    has_budget: bool
    plans: bool  # whether plan-then-answer works
    shows_tools: bool  # False where the chat template is known to leave them out
    handover: Handover
    effort_levels: list[str] | None  # those that the chat template reads

    @property
    def takes_template_options(self) -> bool:
        """Whether a request may have `chat_template_kwargs`."""

    @property
    def thinking(self) -> ModelThinking: ...

    @property
    def takes_budgets(self) -> bool: ...

    def converted(self, file: GrammarFile) -> Converted:
        """Raises Refusal."""


def clients_grammar(text: str) -> GrammarFile:
    """Its comments are only comments, even those that look like a file's `#:` lines."""
    plain = text.lstrip("\ufeff").replace("\r\n", "\n")
    return GrammarFile("The grammar", Path("request"), re.sub("(?m)^#: ", "#  ", plain))
