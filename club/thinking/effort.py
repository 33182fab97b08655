"""Effort levels, as clients name them and as chat templates read them."""

from collections.abc import Sequence
from contextlib import suppress
from types import MappingProxyType

from club.engines.client import Client, ServerError
from club.thinking.presets import THINK, USUAL_BUDGET

LEVELS = ("minimal", "low", "medium", "high", "xhigh", "max")
DEFAULT_PRESETS = MappingProxyType({"low": f"budget-{USUAL_BUDGET}", "medium": "budget-4000", "high": THINK})


def nearest(level: str, among: Sequence[str]) -> str | None:
    """Of two that are equally near, the higher."""
    known = [other for other in reversed(LEVELS) if other in among]
    return min(known, key=lambda other: abs(LEVELS.index(other) - LEVELS.index(level)), default=None)


def template_levels(client: Client) -> list[str]:
    """The levels that the server's chat template accepts. Empty if it does not read any."""
    prompts = {}
    for level in ("low", "medium", "high", "xhigh"):
        options = client.thinking_fields(True)["chat_template_kwargs"] | {"reasoning_effort": level}
        with suppress(ServerError):
            prompts[level] = client.prompt(
                {"messages": [{"role": "user", "content": "Hi"}], "chat_template_kwargs": options}
            )
    return list(prompts) if len(set(prompts.values())) > 1 else []
