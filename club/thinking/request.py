"""One way of thinking, checked and turned into the request fields of the engine at hand."""

import json
from dataclasses import dataclass, replace
from functools import cached_property

from club.engines.base import Json
from club.engines.client import Client
from club.engines.replies import Reply
from club.errors import BadInput, Problem
from club.gbnf.match import matches, starts
from club.gbnf.nodes import ANY, CLOSE_TAG, EMPTY, OPEN_TAG, ROOT, Grammar, Text, repeat
from club.gbnf.think import Halves, join
from club.gbnf.tighten import ignoring_spaces
from club.settings.values import BUDGET_MESSAGE
from club.thinking.fitting import (
    engine_form,
    grammar_text_for,
    loses_limits,
    names_unknown_tokens,
    split_think_block,
    with_named_closing,
)
from club.thinking.grammars import GrammarFile
from club.thinking.plan_then_answer import USUAL_HANDOVER
from club.thinking.relax import Relaxer
from club.thinking.schema import AnswerSchema

NO_TOKEN_LIMITS = Problem(
    "no_token_limits",
    "This vLLM cannot limit a line in tokens, so each line of thinking is bounded only by max_tokens.",
    "Use vLLM 0.32 or later.",
)
UNKNOWN_TOKENS = "club cannot tell whether a reply follows a grammar that names tokens by number, or negates one."
_ANY_TEXT = Grammar({ROOT: repeat(ANY, 0, None)})
_NOTHING = Grammar({ROOT: EMPTY})
_BLANK_LINE = Grammar({ROOT: Text("\n\n")})


def fits(grammar: Grammar, text: str, cut_off: bool = False) -> bool:
    """White space aside, and with or without the opening tag, which an engine may have taken off."""
    loose = ignoring_spaces(grammar)
    squeezed = "".join(text.split())
    return any((starts if cut_off else matches)(loose, lead + squeezed) for lead in ("", OPEN_TAG))


def plan_grammar(halves: Halves, client: Client) -> str:
    """The think block alone. Where a schema follows in the same request, with the blank line before the answer."""
    if not client.engine.joins_schemas:
        return grammar_text_for(join(halves.think, _NOTHING), client)
    return grammar_text_for(join(halves.think, _BLANK_LINE), client, replace(client.thinking.format, answer_closing=""))


def ensure_reachable(client: Client) -> None:
    """Refuses a thinking grammar for a model whose thinking it cannot reach."""
    if why := client.engine.why_no_grammars(client.thinking.format):
        hint = "Serve it with llama.cpp, or ask for a lower reasoning effort."
        raise BadInput("no_grammar", f"{why}.", hint)


def schema_instruction(schema: Json) -> str:
    return f"Your answer is one JSON value that meets this schema: {json.dumps(schema)}"


def budget_with_grammar() -> BadInput:
    message = "A budget beside a grammar or a schema crashes llama-server, and is a 500 on vLLM."
    return BadInput("budget_with_grammar", message, "Use one of them: a grammar bounds thinking by itself.")


@dataclass(frozen=True)
class ThinkingMode:
    """With nothing set, thinking is as the server has it."""

    think: bool | None = None
    grammar: GrammarFile | None = None
    budget: int | None = None
    schema: AnswerSchema | None = None

    def __post_init__(self) -> None:
        if self.budget and self.grammar:
            raise budget_with_grammar()
        if self.budget and self.think is False:
            raise BadInput("usage", "A budget needs thinking to be on.", "Use one of them.")

    @property
    def system(self) -> str | None:
        """Tells the model the format that it will be held to."""
        parts = [self.grammar.about.system if self.grammar else None]
        if self.schema:
            parts.append(schema_instruction(self.schema.schema))
        return " ".join(part for part in parts if part) or None


class ThinkingRequest:
    """A way of thinking, for one server. Raises GrammarError if the engine cannot express its grammar."""

    def __init__(self, mode: ThinkingMode, client: Client, budget_message: str | None = None) -> None:
        self.mode = mode
        self.handover = USUAL_HANDOVER  # for `needs_two_steps`
        self._client = client
        self._budget_message = budget_message or BUDGET_MESSAGE
        file = mode.grammar
        self._halves = split_think_block(file.source.grammar, client) if file else None
        if self._halves:
            ensure_reachable(client)
        if self._halves and (mode.think is False or mode.budget == 0):
            raise BadInput(
                "usage", "With thinking off, the grammar's plan would land in the answer.", "Use one of them."
            )
        if file and mode.schema and not self._halves:
            message = f"{file.name} has no think block to put in front of the schema's answer."
            raise BadInput("usage", message, "Use a grammar that writes </think>.")

    @property
    def thinks_first(self) -> bool:
        return self._halves is not None

    @cached_property
    def caveat(self) -> Problem | None:
        """What is given up on this server."""
        file = self.mode.grammar
        return NO_TOKEN_LIMITS if file and loses_limits(file.source.grammar, self._client) else None

    @cached_property
    def _whole(self) -> Grammar | None:
        """What a reply must match. An answer to a schema is validated apart."""
        if self.mode.schema and self._halves:
            return join(self._halves.think, _ANY_TEXT)
        return self.mode.grammar.source.grammar if self.mode.grammar else None

    @cached_property
    def plan(self) -> str | None:
        return plan_grammar(self._halves, self._client) if self._halves else None

    @cached_property
    def fields_beside_tools(self) -> Json:
        """For an engine that takes both at once. What a format puts before an answer would rule a tool call out."""
        client = self._client
        marks = client.thinking.format
        if not (self._halves and (marks.answer_opening or marks.answer_closing)):
            return self.fields
        bare = replace(marks, answer_opening="", answer_closing="")
        return self.fields | client.grammar_fields(grammar_text_for(join(self._halves.think, _ANY_TEXT), client, bare))

    @property
    def needs_two_steps(self) -> bool:
        """If so, `plan` goes in a request of its own, before the one with `fields`."""
        return bool(self.mode.schema and self._halves) and not self._client.engine.joins_schemas

    @cached_property
    def fields(self) -> Json:
        engine = self._client.engine
        mode = self.mode
        if mode.schema is None:
            return self._thinking_fields()
        schema = Relaxer(engine).answer(mode.schema.schema)
        if engine.joins_schemas and self._client.is_gateway and self.thinks_first:
            return engine.answer_fields(schema) | self._thinking_fields()  # the gateway joins the two itself
        if engine.joins_schemas:
            return engine.schema_fields(schema, self.plan) | self._client.thinking_fields(self.thinks_first)
        return engine.answer_fields(schema) | (
            self._thinking_fields() if mode.budget else self._client.thinking_fields(self.thinks_first)
        )

    def _thinking_fields(self) -> Json:
        engine = self._client.engine
        mode = self.mode
        if self._whole:
            grammar = grammar_text_for(self._whole, self._client)
            return self._client.grammar_fields(grammar) | self._client.thinking_fields(self.thinks_first)
        if mode.budget:
            message = {} if self._client.is_gateway else engine.message_fields(self._budget_message)
            return engine.budget_fields(mode.budget) | message | self._client.thinking_fields(True)
        think = False if mode.budget == 0 else mode.think
        return {} if think is None else self._client.thinking_fields(think)

    @property
    def can_be_checked(self) -> bool:
        """If not, `was_obeyed` finds only some violations."""
        return self._whole is None or not names_unknown_tokens(self._whole, self._client)

    def was_obeyed(self, reply: Reply) -> bool:
        """Whether the grammar held, as far as the reply got."""
        cut_off = reply.finish_reason == "length"
        if self._whole is None:
            return True
        whole = engine_form(self._whole, self._client)
        if not self.thinks_first:
            return fits(whole, reply.content, cut_off)
        whole = with_named_closing(whole, self._client)
        closed = fits(whole, reply.reasoning + CLOSE_TAG + reply.content, cut_off)
        return closed or (not reply.content and fits(whole, reply.reasoning, cut_off))
