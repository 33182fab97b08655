"""One way of thinking, checked and turned into the request fields of the engine at hand."""

import json
from dataclasses import dataclass
from functools import cached_property

from club.catalog.grammars import GrammarFile
from club.client import Client
from club.engines.base import Json, thinking_fields
from club.engines.replies import Reply
from club.errors import BadInput
from club.gbnf.dialect import GrammarError
from club.gbnf.emit import emit
from club.gbnf.graph import combine
from club.gbnf.lint import objections
from club.gbnf.match import matches, starts
from club.gbnf.nodes import CLOSE_TAG, OPEN_TAG, Grammar, Text, seq
from club.gbnf.parse import parse
from club.gbnf.think import Halves, closing_with_token, join, naming_close_token, split
from club.gbnf.tighten import ignoring_spaces
from club.gbnf.weaknesses import QWEN_CLOSE_TOKEN
from club.settings.values import BUDGET_MESSAGE
from club.thinking.schema import AnswerSchema


def prefixed(grammar: Grammar, words: str) -> Grammar:
    return combine(lambda root: seq(Text(words), root), grammar)


def for_server(grammar: Grammar, client: Client) -> str:
    """In the server's dialect, closing the think block with the real token where the engine needs that."""
    if client.engine.splits_by_token and client.close_token is not None:
        grammar = closing_with_token(grammar, client.close_token)
    text = emit(grammar, client.engine.dialect)
    if hazards := objections(parse(text), client.engine.dialect, only_hazards=True):
        raise GrammarError(*hazards)
    return text


def halves_of(grammar: Grammar, client: Client) -> Halves | None:
    return split(naming_close_token(grammar, client.close_token or QWEN_CLOSE_TOKEN))


def fits(grammar: Grammar, text: str, cut_off: bool = False) -> bool:
    """White space aside, and with or without the opening tag, which an engine may have taken off."""
    loose, squeezed = ignoring_spaces(grammar), "".join(text.split())
    return any((starts if cut_off else matches)(loose, lead + squeezed) for lead in ("", OPEN_TAG))


@dataclass(frozen=True)
class Control:
    """With nothing set, thinking is as the server has it."""

    think: bool | None = None
    grammar: GrammarFile | None = None
    budget: int | None = None
    schema: AnswerSchema | None = None

    def __post_init__(self) -> None:
        if self.budget and self.has_grammar:
            message = "A budget beside a grammar or a schema crashes llama-server, and is a 500 on vLLM."
            raise BadInput("budget_with_grammar", message, "Use one of them: a grammar bounds thinking by itself.")
        if self.budget and self.think is False:
            raise BadInput("usage", "A budget needs thinking to be on.", "Use one of them.")

    @property
    def has_grammar(self) -> bool:
        return self.grammar is not None or self.schema is not None

    @property
    def system(self) -> str | None:
        """Tells the model the format that it will be held to."""
        parts = [self.grammar.about.system if self.grammar else None]
        if self.schema:
            parts.append(f"Your answer is one JSON value that meets this schema: {json.dumps(self.schema.schema)}")
        return " ".join(part for part in parts if part) or None


class Applied:
    """A control, for one server. Raises GrammarError where its grammar has no form there."""

    def __init__(self, control: Control, client: Client, budget_message: str | None = None) -> None:
        self.control, self._client = control, client
        self._budget_message = budget_message or BUDGET_MESSAGE
        file = control.grammar
        self._halves = halves_of(file.source.grammar, client) if file else None
        if self._halves and (control.think is False or control.budget == 0):
            raise BadInput(
                "usage", "With thinking off, the grammar's plan would land in the answer.", "Use one of them."
            )
        if file and control.schema and not self._halves:
            message = f"{file.name} has no think block to put in front of the schema's answer."
            raise BadInput("usage", message, "Use a grammar that writes </think>.")

    @property
    def thinks_first(self) -> bool:
        return self._halves is not None

    @cached_property
    def _whole(self) -> Grammar | None:
        file, schema = self.control.grammar, self.control.schema
        if schema and self._halves:
            return join(self._halves.think, prefixed(schema.grammar, "\n\n"))
        return schema.grammar if schema else file.source.grammar if file else None

    @cached_property
    def fields(self) -> Json:
        engine, control = self._client.engine, self.control
        if self._whole:
            return engine.grammar_fields(for_server(self._whole, self._client)) | thinking_fields(self.thinks_first)
        if control.budget:
            message = engine.message_fields(self._budget_message)
            return engine.budget_fields(control.budget) | message | thinking_fields(True)
        think = False if control.budget == 0 else control.think
        return {} if think is None else thinking_fields(think)

    def was_obeyed(self, reply: Reply) -> bool:
        """Whether the grammar held, as far as the reply got."""
        cut_off = reply.finish_reason == "length"
        if self._whole is None:
            return True
        if not self.thinks_first:
            return fits(self._whole, reply.content, cut_off)
        whole = naming_close_token(self._whole, self._client.close_token or QWEN_CLOSE_TOKEN)
        closed = fits(whole, reply.reasoning + CLOSE_TAG + reply.content, cut_off)
        return closed or (not reply.content and fits(whole, reply.reasoning, cut_off))
