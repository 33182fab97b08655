"""One streamed question, and the figures about its answer."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from club.engines.base import Drafts, Json
from club.engines.client import Client, NoAnswer, ServerError
from club.engines.replies import Reply
from club.engines.streams import InlineTags, Piece, separated
from club.engines.think_detection import ModelThinking
from club.errors import BadInput, Problem
from club.thinking.budget import COLLISION, SERVER_BUDGET, count_slack, has_server_budget
from club.thinking.plan_then_answer import Handover, answer_request, plan_request, total_usage
from club.thinking.request import ThinkingMode, ThinkingRequest

SILENCE_LIMIT_S = 600  # a long prompt, or other clients, may come first
_LONGEST_MESSAGE_TOKENS = 64


@dataclass(frozen=True)
class Answer:
    reply: Reply
    think_tokens: int | None
    seconds: float
    tokens_per_second: float | None

    @property
    def draft_acceptance(self) -> float | None:
        drafts = self.reply.drafts
        return drafts.accepted / drafts.drafted if drafts and drafts.drafted else None


def ensure_safe(mode: ThinkingMode, client: Client, server_budget: int | None) -> None:
    """Refuses a grammar for a server that it would crash."""

    def generate(max_tokens: int, fields: Json) -> Reply:
        return client.generate({"temperature": 0, "max_tokens": max_tokens, **fields}, SILENCE_LIMIT_S)

    if mode.grammar is None or client.is_gateway:  # the gateway makes this check itself
        return
    if server_budget or has_server_budget(client, generate):
        raise BadInput(SERVER_BUDGET.code, SERVER_BUDGET.message, SERVER_BUDGET.hint)


def ask(
    client: Client, thinking: ThinkingRequest, body: Json, show: Callable[[Piece], None] = lambda _: None
) -> Answer:
    return counted(client, streamed(client, thinking, body, show))


def counted(client: Client, answer: Answer) -> Answer:
    return replace(answer, think_tokens=_think_tokens(client, answer.reply))


def streamed(
    client: Client, thinking: ThinkingRequest, body: Json, show: Callable[[Piece], None] = lambda _: None
) -> Answer:
    """Without the count of think tokens, which can take a further request."""
    model = client.template_thinking or ModelThinking(opened_when=frozenset())
    started = time.monotonic()
    first_at = None

    def timed(piece: Piece) -> None:
        nonlocal first_at
        first_at = first_at or time.monotonic()
        show(piece)

    try:
        if thinking.needs_two_steps:
            reply = _plan_then_answer(client, body | thinking.fields, str(thinking.plan), thinking.handover, timed)
        else:
            tags = InlineTags(model.format, inside=thinking.thinks_first)
            reply = client.stream(body | thinking.fields, SILENCE_LIMIT_S, timed, tags)
    except ServerError as error:
        if thinking.mode.grammar and COLLISION in str(error):
            raise BadInput(SERVER_BUDGET.code, SERVER_BUDGET.message, SERVER_BUDGET.hint) from None
        raise
    ended = time.monotonic()
    # If the template opened the block and the server does not split it, that shows only once the closing has come.
    reply = separated(reply, model.format, inside=None in model.opened_when)
    writing_s = ended - (first_at or started)
    speed = (reply.completion_tokens - 1) / writing_s if reply.completion_tokens > 1 and writing_s > 0 else None
    return Answer(reply, None, ended - started, speed)


def _plan_then_answer(
    client: Client, body: Json, grammar: str, handover: Handover, show: Callable[[Piece], None]
) -> Reply:
    planning = plan_request(body, client.grammar_fields(grammar))
    plan = client.stream(planning, SILENCE_LIMIT_S, show, InlineTags(client.thinking.format, inside=True))
    request = answer_request(body, plan.reasoning, plan.completion_tokens, handover)
    if request is None or plan.finish_reason == "length":
        return replace(plan, finish_reason="length")
    answer = client.stream(request, SILENCE_LIMIT_S, show)
    usage = total_usage(plan.usage, answer.usage)
    parts = [step.drafts for step in (plan, answer) if step.drafts]
    drafts = Drafts(sum(part.drafted for part in parts), sum(part.accepted for part in parts)) if parts else None
    return replace(
        answer, reasoning=plan.reasoning, completion_tokens=usage["completion_tokens"], usage=usage, drafts=drafts
    )


def _think_tokens(client: Client, reply: Reply) -> int | None:
    told = (reply.usage.get("completion_tokens_details") or {}).get("reasoning_tokens")
    if told or not reply.reasoning:
        return int(told or 0)
    try:
        tokens = client.tokens(reply.reasoning)
    except NoAnswer:
        return None
    return None if tokens is None else len(tokens)


def find_violation(client: Client, thinking: ThinkingRequest, answer: Answer) -> Problem | None:
    """What was asked for and silently not done."""
    mode = thinking.mode
    reply = answer.reply
    if not thinking.was_obeyed(reply):
        return Problem("grammar_ignored", "The server ignored the grammar.", "`club verify` finds out why.")
    budget = mode.budget
    if budget and (answer.think_tokens or 0) > budget + count_slack(budget) + _LONGEST_MESSAGE_TOKENS:
        message = f"The server ignored the budget: it thought for {answer.think_tokens} tokens."
        return Problem("budget_ignored", message, "See `club verify --gates budget`; a server's own budget may win.")
    if mode.schema and (violation := mode.schema.violation(reply.content)):
        hint = f"{client.engine.title} does not enforce every keyword. Ask again, or state this rule in the question."
        if reply.finish_reason == "length":
            hint = "Raise --max-tokens, or give strings a maxLength."
        return Problem("invalid_answer", f"The answer does not meet the schema: {violation}.", hint)
    return None
