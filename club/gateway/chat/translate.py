"""Rewrites a chat request for one engine, so that nothing in it is silently dropped and nothing crashes the engine."""

from dataclasses import dataclass, replace

from club.engines.base import Json
from club.engines.think_format import USUAL_OPTION
from club.errors import BadInput
from club.gateway.chat import history, turns
from club.gateway.chat.call_or_answer import SchemaStep
from club.gateway.chat.decision import Decision, continues_a_reply, decide
from club.gateway.chat.request import ChatRequest
from club.gateway.chat.target import ModelSelector, Target
from club.gateway.chat.template import TemplateRules
from club.gateway.refusal import Refusal
from club.thinking import effort
from club.thinking.plan_then_answer import LIMIT_FIELDS
from club.thinking.relax import Relaxer
from club.thinking.request import ThinkingMode, schema_instruction


@dataclass(frozen=True)
class Translation:
    body: Json
    thinking: str  # how it is bounded, for the response header
    ignored: list[str]  # what has no effect, likewise
    plan_fields: Json | None  # with these, the thinking is asked for first, in a request of its own
    keeps_one_call: bool  # the engine was not told that the client takes only one tool call
    schema_step: SchemaStep | None = None  # for an answer in a schema, where the model may call a tool instead


def translate(chat: ChatRequest, selector: ModelSelector, target: Target) -> Translation:
    """Blocks the first time that it needs a grammar converted, or to know what the chat template takes."""
    _refuse_unsupported(chat, target)
    engine = target.engine
    ignored: list[str] = []
    asked = chat
    if chat.has_tools and not chat.forces_tool and not target.shows_tools:
        chat = _without_tools(chat, ignored)
    chat = _with_one_outcome_where_needed(chat, ignored)
    decision = decide(chat, selector, target)
    body = chat.rest | decision.fields
    body["model"] = next((name for name in target.names if name.lower() == selector.base.lower()), target.names[0])
    body |= dict.fromkeys(too_few_tokens(body, target), engine.least_max_tokens)
    if chat.other:
        body["structured_outputs"] = chat.other

    relaxer = Relaxer(engine)
    try:
        schema = None if chat.schema is None else relaxer.answer(chat.schema)
        body |= _tool_fields(chat, target, relaxer)
    except BadInput as error:
        raise Refusal(400, error.problem.code, f"{error} {error.problem.hint}") from None
    ignored += [f"schema.{keyword}" for keyword in sorted(relaxer.dropped)]

    schema_step = None
    if schema is not None and chat.has_tools:
        schema_step = SchemaStep(
            engine, engine.answer_fields(schema), _can_resume(chat, decision, target), target.handover
        )
    elif schema is not None:
        body |= _schema_fields(schema, decision, target)

    keeps_one_call = False
    if _tool_rules_block_thinking(chat, decision, target):
        keeps_one_call = body.pop("parallel_tool_calls", None) is False
        if any(_function(tool).get("strict") for tool in body["tools"]):
            body["tools"] = [tool | {"function": _function(tool) | {"strict": False}} for tool in body["tools"]]
            ignored.append("tools.strict")

    body["messages"] = _messages(asked, decision, target, ignored)
    if body["messages"][-1].get("role") != "assistant" and body.get("continue_final_message"):
        body |= {"continue_final_message": False, "add_generation_prompt": True}
    if options := _template_options(chat, selector, decision, target, body["messages"]):
        body["chat_template_kwargs"] = options
        if not target.takes_template_options:
            del body["chat_template_kwargs"]
            if "chat_template_kwargs" in chat.rest or chat.thinking.think is not None:
                ignored.append("chat_template_kwargs")
    plan_fields = engine.grammar_fields(decision.plan) if decision.plan and not engine.joins_schemas else None
    return Translation(body, decision.header, ignored, plan_fields, keeps_one_call, schema_step)


def too_few_tokens(body: Json, target: Target) -> list[str]:
    """The fields that ask for so short a reply that it can crash the engine. It reads 1.0 and true as 1."""
    numbers = {key: body[key] for key in LIMIT_FIELDS if isinstance(body.get(key), int | float)}
    return [key for key, number in numbers.items() if -1 < number < target.engine.least_max_tokens > 0]


def _refuse_unsupported(chat: ChatRequest, target: Target) -> None:
    if kinds := sorted(chat.other.keys() - target.engine.other_constraints):
        message = f"{target.engine.title} would ignore `{kinds[0]}`. Use a grammar."
        raise Refusal(400, "unsupported", message, "structured_outputs")
    if chat.rest.get("reasoning_budget_message") not in (None, target.spec.budget_message):
        message = "Not every engine reads a request's budget message. Use the stack's setting reasoning_budget_message."
        raise Refusal(400, "unsupported", message, "reasoning_budget_message")


def _with_one_outcome_where_needed(chat: ChatRequest, ignored: list[str]) -> ChatRequest:
    """For a request with both tools and a schema that cannot leave the choice to the model."""
    if chat.schema is None or not chat.has_tools:
        return chat
    if chat.forces_tool:  # the reply is a call, so there is no answer to hold to the schema
        return replace(chat, schema=None)
    if chat.rest.get("n") not in (None, 1):
        return _without_tools(chat, ignored)
    return chat


def _without_tools(chat: ChatRequest, ignored: list[str]) -> ChatRequest:
    ignored.append("tools")
    return replace(chat, rest=chat.rest | {"tool_choice": "none"}, has_tools=False)


def _messages(chat: ChatRequest, decision: Decision, target: Target, ignored: list[str]) -> list[Json]:
    rules = TemplateRules(target.template, with_tools=bool(chat.rest.get("tools")))
    messages = history.normalised(chat.rest["messages"], _system_message(chat, decision), ignored)
    messages = turns.repaired(messages, rules, continues_last=continues_a_reply(chat, target))
    return history.without_unreadable_media(messages, rules, target.spec.vision, ignored)


def _schema_fields(schema: Json, decision: Decision, target: Target) -> Json:
    engine = target.engine
    is_joined = decision.plan and engine.joins_schemas
    return engine.schema_fields(schema, decision.plan) if is_joined else engine.answer_fields(schema)


def _can_resume(chat: ChatRequest, decision: Decision, target: Target) -> bool:
    """Whether a second request can go on after the thinking of the first."""
    if decision.label == "off" or continues_a_reply(chat, target):
        return False
    return bool(target.fires) if target.engine.grammar_beside_tools else target.plans and target.handover.takes_schemas


def _tool_fields(chat: ChatRequest, target: Target, relaxer: Relaxer) -> Json:
    engine = target.engine
    fields: Json = {}
    tools = chat.rest.get("tools")
    if tools and (chat.forces_tool or not engine.grammar_beside_tools):  # otherwise they are only part of the prompt
        fields["tools"] = [
            tool | {"function": _function(tool) | {"parameters": relaxer.parameters(_function(tool).get("parameters"))}}
            for tool in tools
        ]
        choice = chat.rest.get("tool_choice")
        if isinstance(choice, dict) and not engine.takes_named_tool_choice:
            name = _function(choice).get("name")
            fields["tools"] = [tool for tool in fields["tools"] if tool["function"].get("name") == name]
            fields["tool_choice"] = "required"
            if not fields["tools"]:
                raise BadInput(
                    "bad_request", "`tool_choice` names a function that is not in `tools`.", "Name one that is."
                )
    return fields


def _function(tool: Json) -> Json:
    function = tool.get("function")
    return function if isinstance(function, dict) else {}


def _tool_rules_block_thinking(chat: ChatRequest, decision: Decision, target: Target) -> bool:
    """For `strict` and `parallel_tool_calls: false`, vLLM adds a constraint that forbids `</think>`."""
    reaches_thinking = target.engine.constraints_bind_thinking and target.fires is not False
    return chat.has_tools and not chat.forces_tool and reaches_thinking and decision.label != "off"


def _system_message(chat: ChatRequest, decision: Decision) -> str | None:
    if (decision.plan or chat.rest.get("tools")) and chat.schema is not None and not chat.grammar:
        return " ".join(filter(None, (decision.system, schema_instruction(chat.schema))))
    return decision.system


def _template_options(
    chat: ChatRequest, selector: ModelSelector, decision: Decision, target: Target, messages: list[Json]
) -> Json:
    options: Json = {}
    # Otherwise Qwen3.6 drops earlier think blocks at each new question, and the prompt changes from there on.
    if chat.has_tools or any("reasoning_content" in message for message in messages):
        options["preserve_thinking"] = True
    level = chat.thinking.effort
    is_outranked = selector.mode not in (None, ThinkingMode(think=True)) and not selector.is_effort
    if level and not is_outranked and (accepted := effort.nearest(level, target.effort_levels or ())):
        options["reasoning_effort"] = accepted
    decided = decision.fields.get("chat_template_kwargs", {})
    switched = target.thinking.options(decided[USUAL_OPTION]) if decided else {}
    if decided and not decided[USUAL_OPTION]:
        return {**options, **chat.rest.get("chat_template_kwargs", {}), **switched}
    return {**switched, **options, **chat.rest.get("chat_template_kwargs", {})}  # an effort level is a way to be on
