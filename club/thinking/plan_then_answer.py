"""A grammar beside tools or a schema, for an engine that takes only one of them in a request.

The first request gets the thinking alone, under the grammar. The second continues after that thinking with the tools or
the schema. Its prompt starts with the first one's, so the engine reads it from its cache.
"""

import json
from dataclasses import dataclass, replace

from club.engines.base import Json
from club.engines.client import Client, ServerError
from club.engines.replies import Reply
from club.engines.streams import separated
from club.gbnf.nodes import CLOSE_TAG, ROOT, Grammar, Text
from club.thinking.fitting import grammar_text_for

LIMIT_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "n_predict")
_FOR_THE_ANSWER = ("response_format", "stop", "ignore_eos")  # the plan must be able to end
_PROBE_WORD = "Zplan"
_PROBE_PLAN = Grammar({ROOT: Text(f"{_PROBE_WORD}\n{CLOSE_TAG}")})
_PROBE_LIMIT_S = 180
_PROBE_TOKENS = 96
_PROBE_TOOL = {"type": "function", "function": {"name": "now", "parameters": {"type": "object", "properties": {}}}}


@dataclass(frozen=True)
class Handover:
    """How the second request brings the plan, so that its prompt ends just after the closing tag."""

    field: str = "reasoning_content"  # of the last message
    continues: str = "content"
    before: str = ""
    after: str = ""
    takes_schemas: bool = True  # tools it always takes


USUAL_HANDOVER = Handover()


def plan_request(body: Json, grammar_fields: Json) -> Json:
    """The tools stay in the prompt, though they cannot be called yet."""
    request = {key: value for key, value in body.items() if key not in _FOR_THE_ANSWER} | grammar_fields
    return request | {"tool_choice": "none"} if body.get("tools") else request


def answer_request(body: Json, plan: str, plan_tokens: int, handover: Handover) -> Json | None:
    """None if the plan has left no room under the request's token limit."""
    limits = {key: body[key] - plan_tokens for key in LIMIT_FIELDS if type(body.get(key)) is int and body[key] > 0}
    if min(limits.values(), default=2) < 2:  # a reply of one token can crash llama-server
        return None
    if "response_format" in body and handover.continues == "reasoning_content":
        handover = USUAL_HANDOVER  # no tool can be called, so the answer may as well be opened
    start = {"role": "assistant", "content": "", handover.field: handover.before + plan.rstrip("\n") + handover.after}
    continuing = {"continue_final_message": handover.continues, "add_generation_prompt": False}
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


def cannot_split(client: Client) -> bool:
    """Whether the engine leaves this model's thinking in the answer, however it is asked. Sends a grammar."""
    request = plan_request(_probe_chat(client), _probe_grammar(client)) | client.engine.split_thinking_fields
    reply = client.generate(request, _PROBE_LIMIT_S)
    return reply.was_inline or not reply.reasoning


def find_handover(client: Client) -> Handover | None:
    """None if this server cannot go on after a plan.

    Sends a grammar, so the server must have no budget. Raises ServerError if it does not answer.
    """
    chat = _probe_chat(client)
    marks = client.thinking.format
    reply = _unless_refused(client, plan_request(chat, _probe_grammar(client)))
    plan = reply and separated(reply, marks, inside=True)
    if not plan or plan.reasoning.strip() != _PROBE_WORD or (plan.was_inline and not cannot_split(client)):
        return None
    opening = marks.opening if client.thinking.model_opens else ""
    candidates = (
        USUAL_HANDOVER,
        Handover(continues="reasoning_content", after=marks.closing),  # the usual one would open the answer too
        Handover(before=marks.opening),  # the engine would leave out an opening that is no tag
        Handover("content", before=opening, after=f"\n{marks.closing}\n\n"),  # the engine does not know the tags
    )
    for handover in candidates:
        if _prompt_only_grows(client, chat | {"tools": [_PROBE_TOOL]}, handover):
            return replace(handover, takes_schemas=_schema_holds(client, chat, handover))
    return None


def shows_tools(client: Client) -> bool:
    """Whether the chat template tells the model of a request's tools."""
    chat = _probe_chat(client)
    return client.rendered(chat | {"tools": [_PROBE_TOOL]}) != client.rendered(chat)


def _probe_chat(client: Client) -> Json:
    chat = {"messages": [{"role": "user", "content": "Hello"}], "temperature": 0, "max_tokens": _PROBE_TOKENS}
    return chat | client.thinking_fields(True)


def _probe_grammar(client: Client) -> Json:
    return client.grammar_fields(grammar_text_for(_PROBE_PLAN, client))


def _prompt_only_grows(client: Client, chat: Json, handover: Handover) -> bool:
    def squeezed(text: str) -> str:
        return "".join(text.split())

    thinking = client.thinking
    first = client.prompt(plan_request(chat, {}))
    second = client.rendered(answer_request(chat, _PROBE_WORD, 0, handover) or {})
    added = (thinking.format.opening if thinking.model_opens else "") + _PROBE_WORD + thinking.format.closing
    return second is not None and squeezed(second) == squeezed(first + added)


def _schema_holds(client: Client, chat: Json, handover: Handover) -> bool:
    request = answer_request(chat | client.engine.answer_fields({"const": _PROBE_WORD}), _PROBE_WORD, 0, handover)
    answer = _unless_refused(client, request or {})
    return answer is not None and answer.content.strip() == json.dumps(_PROBE_WORD)


def _unless_refused(client: Client, request: Json) -> Reply | None:
    try:
        return client.generate(request, _PROBE_LIMIT_S)
    except ServerError as error:
        if error.status in (400, 404, 500):
            return None
        raise
