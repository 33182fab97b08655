"""Ways of thinking by name, as the benchmark's arms and the gateway's model names give them."""

import re

from club.thinking.request import ThinkingMode

THINK = "think"
NO_THINK = "no-think"
USUAL_BUDGET = 1000
LISTED = (NO_THINK, f"budget-{USUAL_BUDGET}", THINK)


def without_grammar(name: str) -> ThinkingMode | None:
    """None for any other name, which may be a grammar's."""
    if name in (NO_THINK, "budget-0"):
        return ThinkingMode(think=False)
    budget = re.fullmatch(r"budget-([1-9][0-9]{0,5})", name)
    return ThinkingMode(budget=int(budget[1])) if budget else None
