"""What a request says about thinking, in any of the spellings that clients use."""

from dataclasses import dataclass
from typing import Any

from club.engines.base import Json
from club.errors import shorten
from club.gateway.chat.fields import optional, take_object
from club.gateway.refusal import Refusal
from club.thinking.effort import LEVELS

_MAX_BUDGET = 1_000_000
_ENGINE_BUDGETS = ("thinking_budget_tokens", "thinking_token_budget", "reasoning_budget_tokens", "reasoning_budget")
_THINKING_TYPES = (None, "enabled", "adaptive", "auto", "disabled")


@dataclass(frozen=True)
class ThinkingFields:
    think: bool | None  # True only in an engine's own spelling
    budget: int | None
    # What is asked in an engine's own spelling is refused if it cannot apply. The rest gives way, with a reason,
    # because clients send it to every model by default.
    is_budget_strict: bool
    would_like_thinking: bool
    effort: str | None


def take_thinking_fields(rest: Json) -> ThinkingFields:
    """Removes them from `rest`."""
    options = take_object(rest, "chat_template_kwargs")
    reasoning = _as_object(rest, "reasoning")
    thinking = _as_object(rest, "thinking")
    think = _as_object(rest, "think")
    if thinking.get("type") not in _THINKING_TYPES:
        raise Refusal(400, "bad_request", "`thinking.type` must be enabled, adaptive or disabled.", "thinking")
    efforts = [rest.pop("reasoning_effort", None), options.pop("reasoning_effort", None)]
    effort = _effort([*efforts, *(holder.get("effort") for holder in (reasoning, thinking, think))])
    strict_budget = _budget({name: rest.pop(name, None) for name in _ENGINE_BUDGETS})
    other_budgets = {
        "reasoning.max_tokens": reasoning.get("max_tokens"),
        "thinking.budget_tokens": thinking.get("budget_tokens"),
    }
    other_budget = _budget(other_budgets | {"thinking_budget": rest.pop("thinking_budget", None)})
    budget = other_budget if strict_budget is None else strict_budget
    wishes = [optional(holder, "enabled", bool) for holder in (reasoning, thinking, think)]
    if "type" in thinking:
        wishes.append(thinking["type"] != "disabled")
    if isinstance(options.get("thinking"), bool):  # other templates read this one, so it stays
        wishes.append(options["thinking"])
    switch = _switch([options.pop("enable_thinking", None), rest.pop("enable_thinking", None)])
    if options:
        rest["chat_template_kwargs"] = options
    is_off = budget == 0 or effort == "none" or False in wishes
    return ThinkingFields(
        think=False if is_off else switch,
        budget=budget or None,
        is_budget_strict=strict_budget is not None,
        would_like_thinking=True in wishes,
        effort=None if effort == "none" else effort,
    )


def _as_object(rest: Json, key: str) -> Json:
    """Some clients give only a boolean or an effort level."""
    if isinstance(rest.get(key), bool):
        return {"enabled": rest.pop(key)}
    if isinstance(rest.get(key), str):
        return {"effort": rest.pop(key)}
    return take_object(rest, key)


def _effort(given: list[Any]) -> str | None:
    levels = [str(level).lower() for level in given if level not in (None, "", "auto", "default")]
    for level in levels:
        if level not in ("none", "off", *LEVELS):
            message = f"The effort cannot be {shorten(level)}. Give none, {', '.join(LEVELS)}."
            raise Refusal(400, "bad_request", message, "reasoning_effort")
    return "none" if {"none", "off"} & set(levels) else next(iter(levels), None)


def _budget(fields: Json) -> int | None:
    given = {name: value for name, value in fields.items() if value not in (None, -1)}
    first = next(iter(given.values()), None)
    for name, value in given.items():
        if type(value) is not int or not 0 <= value <= _MAX_BUDGET or value != first:
            message = f"Give one budget, as a whole number from 0 to {_MAX_BUDGET}, or -1 for none."
            raise Refusal(400, "bad_budget", message, name)
    return first


def _switch(fields: list[Any]) -> bool | None:
    given = [value for value in fields if value is not None]
    if any(value is not given[0] or not isinstance(value, bool) for value in given):
        raise Refusal(400, "bad_request", "Say once whether to think, as true or false.", "chat_template_kwargs")
    return next(iter(given), None)
