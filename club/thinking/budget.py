"""Finds out whether a server holds a thinking budget of its own, which no page of it tells.

A grammar must never reach such a server: when the budget forces a token that the grammar bans, llama-server aborts.
"""

from collections.abc import Callable

from club.engines.base import Json
from club.engines.client import Client, NoAnswer
from club.engines.replies import Reply
from club.errors import Problem

Generate = Callable[[int, Json], Reply]

# In the 500 of a newer llama-server, whose budget was too large for the probe to find.
COLLISION = "Unexpected empty grammar stack"
QUICK_REACH = 12
_ASKED = 4
_LETTER = "q"

SERVER_BUDGET = Problem(
    "budget_with_grammar",
    "This server has a thinking budget of its own, and a grammar would crash it.",
    "Use the budget without a grammar, or switch to a variant without reasoning_budget.",
)


def count_slack(budget: int) -> int:
    """How far a count of think tokens may be from the budget: tokenizing a text again does not give the same count."""
    return max(4, budget // 20)


def has_server_budget(client: Client, generate: Generate, reach: int = QUICK_REACH) -> bool:
    """Makes the model think one letter over and over, and sees what cuts it off.

    Where a server's budget outranks a request's, any budget shows. In newer builds, where the request wins and the
    collision is only a 500, one shows if it is below `reach`. Raises NoAnswer where it cannot be told.
    """
    if not client.engine.has_server_budget:
        return False
    letter = client.tokens(_LETTER)
    if not letter:
        message = "Without /tokenize, club cannot tell whether the server has a thinking budget."
        raise NoAnswer("no_tokenizer", message, "Give the engine's own address, not a proxy's.")
    shown = client.template_thinking
    if shown and (shown.model_opens or not shown.format.has_usual_tags):
        return False  # one letter over and over opens no think block, and llama-server refuses it in some formats
    fields = {
        "messages": [{"role": "user", "content": "Think."}],
        **client.thinking_fields(True),
        **client.engine.inline_thinking_fields,  # or a block that was closed at once would look like none
        **client.engine.biased_fields(letter[-1], 100),
    }

    def is_cut(reply: Reply) -> bool:
        return bool(reply.content or reply.reasoning.strip().strip(_LETTER))

    asked = generate(QUICK_REACH, fields | client.engine.budget_fields(_ASKED))
    free = generate(reach, fields)
    if not any(reply.was_inline or reply.reasoning for reply in (asked, free)):
        return False  # the server sees no think block, so no budget can act
    return is_cut(free) or not is_cut(asked)
