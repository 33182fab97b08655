"""A grammar beside tools or a schema, for an engine that takes only one of them in a request.

The first request gets the thinking alone, under the grammar. The second continues after that thinking with the tools or
the schema. Its prompt starts with the first one's, so the engine reads it from its cache.
"""

import json

from club.engines.base import Json, thinking_fields
from club.engines.client import Client, ServerError
from club.gbnf.nodes import CLOSE_TAG, OPEN_TAG, ROOT, Grammar, Text
from club.thinking.request import grammar_text_for

LIMIT_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "n_predict")
_FOR_THE_ANSWER = ("response_format", "stop", "ignore_eos")  # the plan must be able to end
_PROBE_WORD = "Zplan"
_PROBE_PLAN = Grammar({ROOT: Text(f"{_PROBE_WORD}\n{CLOSE_TAG}")})
_PROBE_LIMIT_S = 180
_PROBE_TOOL = {"type": "function", "function": {"name": "now", "parameters": {"type": "object", "properties": {}}}}


def plan_request(body: Json, grammar_fields: Json) -> Json:
    """The tools stay in the prompt, though they cannot be called yet."""
    request = {key: value for key, value in body.items() if key not in _FOR_THE_ANSWER} | grammar_fields
    return request | {"tool_choice": "none"} if body.get("tools") else request


def answer_request(body: Json, plan: str, plan_tokens: int) -> Json | None:
    """None if the plan has left no room under the request's token limit."""
    limits = {key: body[key] - plan_tokens for key in LIMIT_FIELDS if type(body.get(key)) is int and body[key] > 0}
    if min(limits.values(), default=2) < 2:  # a reply of one token can crash llama-server
        return None
    start = {"role": "assistant", "reasoning_content": plan.rstrip("\n"), "content": ""}
    continuing = {"continue_final_message": "content", "add_generation_prompt": False}
    return body | limits | continuing | {"messages": [*body["messages"], start]}


def total_usage(plan: Json, answer: Json) -> Json:
    """As if one request had made both."""
    thinking = plan.get("completion_tokens", 0)
    completion = thinking + answer.get("completion_tokens", 0)
    return plan | {
        "completion_tokens": completion,
        "total_tokens": plan.get("prompt_tokens", 0) + completion,
        "completion_tokens_details": {"reasoning_tokens": thinking},
    }


def total_timings(plan: Json, answer: Json) -> Json:
    """llama-server's own figures. Reading the plan again counts as part of the writing."""
    summed = ("predicted_n", "predicted_ms", "draft_n", "draft_n_accepted")
    total = plan | {key: plan.get(key, 0) + answer.get(key, 0) for key in summed if key in plan or key in answer}
    if total.get("predicted_n") and total.get("predicted_ms"):
        total["predicted_ms"] += answer.get("prompt_ms", 0)
        total["predicted_per_token_ms"] = total["predicted_ms"] / total["predicted_n"]
        total["predicted_per_second"] = 1000 / total["predicted_per_token_ms"]
    return total


def works_on(client: Client) -> bool:
    """Sends a grammar, so the server must have no budget. Raises ServerError if it does not answer."""
    chat = {"messages": [{"role": "user", "content": "Hello"}], "temperature": 0, "max_tokens": 64}
    chat |= thinking_fields(True)
    try:
        return _prompt_only_grows(client, chat | {"tools": [_PROBE_TOOL]}) and _both_steps_hold(client, chat)
    except ServerError as error:
        if error.status in (400, 404, 500):
            return False
        raise


def _prompt_only_grows(client: Client, chat: Json) -> bool:
    first = client.prompt(plan_request(chat, {}))
    second = client.prompt(answer_request(chat, _PROBE_WORD, 0) or {})
    added = "".join(second.removeprefix(first).split())
    return second.startswith(first) and added.removeprefix(OPEN_TAG) == _PROBE_WORD + CLOSE_TAG


def _both_steps_hold(client: Client, chat: Json) -> bool:
    chat = chat | client.engine.answer_fields({"const": _PROBE_WORD})
    grammar = client.engine.grammar_fields(grammar_text_for(_PROBE_PLAN, client))
    plan = client.generate(plan_request(chat, grammar), _PROBE_LIMIT_S)
    if plan.reasoning.strip() != _PROBE_WORD or plan.was_inline:
        return False
    answer = client.generate(answer_request(chat, plan.reasoning, 0) or {}, _PROBE_LIMIT_S)
    return answer.content.strip() == json.dumps(_PROBE_WORD)
