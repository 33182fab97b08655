"""`club ask`."""

import json
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from club.base.files import read_text
from club.base.progress import Progress
from club.commands.context import Context
from club.commands.grammar_choice import GrammarChoice, grammar_errors
from club.commands.target import Server, Target
from club.engines.base import Json
from club.engines.client import Client
from club.engines.streams import Piece
from club.errors import BadInput, ClubError, Problem
from club.events import Generated
from club.settings.values import BUDGET_MESSAGE
from club.thinking import ask as asking, plan_then_answer
from club.thinking.budget import count_slack
from club.thinking.presets import USUAL_BUDGET
from club.thinking.request import UNKNOWN_TOKENS, ThinkingMode, ThinkingRequest, budget_with_grammar
from club.thinking.schema import read_schema

_USUAL_MAX_TOKENS = 8192


@dataclass(frozen=True)
class Usage:
    prompt_tokens: int | None
    completion_tokens: int
    think_tokens: int | None
    seconds: float
    tokens_per_second: float | None
    draft_acceptance: float | None


@dataclass(frozen=True)
class AskResult:
    reasoning: str
    content: str
    finish_reason: str | None
    usage: Usage
    thinking: str  # how it was bounded
    free: "AskResult | None" = None  # with `compare`: the same question with free thinking
    problem: Problem | None = None  # the server ignored the grammar, the budget or the schema

    def raise_if_failed(self) -> None:
        if self.problem:
            raise ClubError(self.problem.code, self.problem.message, self.problem.hint, **self.as_json())

    def as_json(self) -> Json:
        data = {key: value for key, value in asdict(self).items() if key not in ("free", "problem")}
        return data | {"free": self.free.as_json()} if self.free else data


@dataclass(frozen=True)
class Question:
    text: str
    system: str | None
    max_tokens: int | None
    temperature: float | None

    def body(self, mode: ThinkingMode, context_tokens: int | None) -> Json:
        system = mode.system if self.system is None else self.system
        messages = [{"role": "system", "content": system}] if system else []
        body: Json = {
            "messages": [*messages, {"role": "user", "content": self.text}],
            "max_tokens": self.max_tokens or min(_USUAL_MAX_TOKENS, (context_tokens or _USUAL_MAX_TOKENS) // 2),
        }
        return body if self.temperature is None else body | {"temperature": self.temperature}


def thinking_mode(
    context: Context,
    grammar: GrammarChoice,
    budget: int | None,
    think: bool,
    schema: str | os.PathLike[str] | dict[str, Any] | None,
    compare: bool,
) -> ThinkingMode:
    if budget is not None and budget < 0:
        raise BadInput("usage", f"The budget cannot be {budget}.", "Give 0 or more tokens.")
    if budget and schema is not None:
        raise budget_with_grammar()
    needs_default = (schema is not None or compare) and think and budget is None
    file = grammar.load(context.home) if grammar.is_given or needs_default else None
    answer = None
    if isinstance(schema, dict):
        answer = read_schema(json.dumps(schema), "The schema")
    elif schema is not None:
        answer = read_schema(read_text(Path(schema)), os.fspath(schema))
    return ThinkingMode(None if think else False, file, budget, answer)


def ask(context: Context, server: Server, question: Question, mode: ThinkingMode, compare: bool) -> AskResult:
    if not question.text.strip():
        raise BadInput("usage", "The question is empty.", "Give some text.")
    if question.max_tokens is not None and question.max_tokens < 2:
        raise BadInput("usage", "A reply of under 2 tokens can crash llama.cpp.", "Raise max_tokens.")
    progress = context.progress
    target = server.find(context)
    with grammar_errors(mode.grammar):
        thinking = ThinkingRequest(mode, target.client, target.spec.budget_message)
        asking.ensure_safe(mode, target.client, target.spec.budget)
        handover = plan_then_answer.find_handover(target.client) if thinking.needs_two_steps else None
        if handover and handover.takes_schemas:
            thinking.handover = handover
        elif thinking.needs_two_steps:
            progress.warn(
                f"This server cannot follow a grammar with a schema, so thinking gets {USUAL_BUDGET} tokens at most."
            )
            mode = ThinkingMode(budget=USUAL_BUDGET, schema=mode.schema)
            thinking = ThinkingRequest(mode, target.client, target.spec.budget_message)
        if thinking.caveat:
            progress.warn(f"{thinking.caveat.message} {thinking.caveat.hint}")
        if not thinking.can_be_checked:
            progress.warn(UNKNOWN_TOKENS)
        if mode.budget and target.spec.budget:
            progress.warn(f"The server has a budget of {target.spec.budget}, which overrides yours on older builds.")
        free = None
        if compare:
            progress.working("Asking with free thinking")
            free = _ask_once(target, question, ThinkingRequest(ThinkingMode(think=True), target.client), Progress())
            progress.working("Asking with bounded thinking")
        result = _ask_once(target, question, thinking, Progress() if compare else progress)
    if not result.problem:
        _warn_of_cuts(progress, target, mode, result)
    return replace(result, free=free)


def _ask_once(target: Target, question: Question, thinking: ThinkingRequest, progress: Progress) -> AskResult:
    body = question.body(thinking.mode, target.client.context)
    return streamed_reply(target.client, thinking, body, lambda piece: progress.emit(Generated(*piece)))


def streamed_reply(client: Client, thinking: ThinkingRequest, body: Json, show: Callable[[Piece], None]) -> AskResult:
    answer = asking.ask(client, thinking, body, show)
    reply = answer.reply
    usage = Usage(
        prompt_tokens=reply.usage.get("prompt_tokens"),
        completion_tokens=reply.completion_tokens,
        think_tokens=answer.think_tokens,
        seconds=round(answer.seconds, 3),
        tokens_per_second=answer.tokens_per_second,
        draft_acceptance=answer.draft_acceptance,
    )
    problem = asking.find_violation(client, thinking, answer)
    return AskResult(reply.reasoning, reply.content, reply.finish_reason, usage, _title(thinking.mode), None, problem)


def _title(mode: ThinkingMode) -> str:
    if mode.grammar:
        return mode.grammar.name
    if mode.budget:
        return f"budget {mode.budget}"
    return "no thinking" if mode.think is False or mode.budget == 0 else "free"


def _warn_of_cuts(progress: Progress, target: Target, mode: ThinkingMode, result: AskResult) -> None:
    was_cut = mode.budget and abs((result.usage.think_tokens or 0) - mode.budget) <= count_slack(mode.budget)
    if was_cut and not target.stack and BUDGET_MESSAGE.strip() not in result.reasoning:
        progress.warn("This server cut the thinking without a closing message, which costs accuracy.")
    if result.finish_reason == "length":
        progress.warn("The reply was cut off at the token limit; --max-tokens raises it.")
