"""Thinking stops at the budget, and an answer follows."""

from club.gates.context import GateContext
from club.gates.verdicts import Fail, Inconclusive, Skip
from club.thinking.budget import count_slack

_REQUESTED = 16
_LONGEST_TESTED = 2048
_ANSWER_TOKENS = 12
_HARD_QUESTION = "Work out, step by step and checking each step twice, how many primes there are below 5000."


def budget(context: GateContext) -> str:
    """Proves the server's own budget where it has one, and otherwise one sent with the request."""
    client = context.client
    spec = context.spec
    tokens = spec.budget or _REQUESTED
    if not spec.budget and context.has_budget:
        raise Skip("the server has a budget of its own, of a size that it does not tell")
    if tokens > min(_LONGEST_TESTED, (client.context or 2 * tokens) - 256):
        raise Skip(f"reaching a budget of {tokens} tokens would take too long, or more than the context")
    message = (spec.budget_message or "").strip()
    message_tokens = _count(context, spec.budget_message or "") if message else 64
    fields = {"ignore_eos": True, **client.thinking_fields(True)}
    if not spec.budget:
        fields |= client.engine.budget_fields(tokens)
    elif client.close_token is not None:  # or the model might finish thinking before the budget is reached
        fields |= client.engine.biased_fields(client.close_token, -100)
    slack = count_slack(tokens)
    reply = context.chat(tokens + slack + message_tokens + _ANSWER_TOKENS, _HARD_QUESTION, **fields)
    thinking, said_message, _ = reply.reasoning.partition(message) if message else (reply.reasoning, "", "")
    count = _count(context, thinking)
    if not reply.reasoning:
        raise Fail("The reply has no thinking that a budget could cut.", client.engine.no_think_block_fix)
    if not reply.content or count > tokens + slack + (0 if message else message_tokens):
        raise Fail(f"Thinking ran to {count} tokens under a budget of {tokens}.", client.engine.not_split_fix)
    if not said_message and count < tokens - slack:
        raise Inconclusive(f"The model stopped by itself after {count} of {tokens} tokens.", "Try again.")
    if message and not said_message:
        raise Fail("Thinking was cut without the budget message.", "Set it by reasoning_budget_message alone.")
    owner = "the server's" if spec.budget else "a request's"
    return f"thinking stopped after {count} tokens at {owner} budget of {tokens}, and an answer followed"


def _count(context: GateContext, text: str) -> int:
    tokens = context.client.tokens(text)
    if tokens is None:
        raise Inconclusive("Without /tokenize, the thinking cannot be counted.", "Give the engine's own address.")
    return len(tokens)
