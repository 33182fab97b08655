"""Rewrites a chat request for the engine at hand, so that nothing in it is silently dropped and nothing crashes it.

The client's own fields come first, and one that cannot apply is refused. A preset gives way instead, to a budget where
it can. docs/gateway.md has the table.
"""

from dataclasses import dataclass, field

from club.engines.base import Json, thinking_fields
from club.gateway.chat.request import ChatRequest
from club.gateway.chat.schemas import for_engine
from club.gateway.chat.target import Converted, ModelSelector, Target, clients_grammar
from club.gateway.refusal import Refusal
from club.thinking.presets import USUAL_BUDGET
from club.thinking.request import ThinkingMode

_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "n_predict")
_OWN_FIELDS_WIN = "the request's own fields come before the preset"
_WOULD_SWALLOW = "on this stack a schema, a regex or a forced tool call would swallow the thinking"
_SERVER_BUDGET = "this stack has a thinking budget of its own"


@dataclass(frozen=True)
class Decision:
    label: str  # for the response header
    fields: Json = field(default_factory=dict)
    why: str = ""  # where it is not what the model name or the request asked for
    system: str | None = None
    holds_schema: bool = False

    @property
    def header(self) -> str:
        return f'{self.label}; reason="{self.why}"' if self.why else self.label


def translate(chat: ChatRequest, selector: ModelSelector, target: Target) -> tuple[Json, str]:
    """Returns the body, and the header that says how thinking is bounded."""
    for kind in chat.other.keys() - target.engine.other_constraints:
        raise Refusal(
            400, "unsupported", f"{target.engine.title} would ignore `{kind}`. Use a grammar.", "structured_outputs"
        )
    if chat.rest.get("reasoning_budget_message") not in (None, target.spec.budget_message):
        message = "Not every engine reads a request's budget message. Use the stack's setting reasoning_budget_message."
        raise Refusal(400, "unsupported", message, "reasoning_budget_message")
    decision = _decide(chat, selector, target)
    body: Json = (
        chat.rest | decision.fields | {"model": selector.base if selector.base in target.names else target.names[0]}
    )
    if options := chat.rest.get("chat_template_kwargs"):
        body["chat_template_kwargs"] = options | decision.fields.get("chat_template_kwargs", {})
    if chat.schema is not None and not decision.holds_schema:
        schema = for_engine(chat.schema, target.engine, "response_format", must_hold=True)
        body["response_format"] = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
    if chat.has_tools:
        body["tools"] = for_engine(body["tools"], target.engine, "tools", must_hold=chat.forces_tool)
    if chat.other:
        body["structured_outputs"] = chat.other
    if decision.system and not any(message.get("role") in ("system", "developer") for message in body["messages"]):
        body["messages"] = [{"role": "system", "content": decision.system}, *body["messages"]]
    body |= dict.fromkeys(too_few_tokens(body, target), target.engine.least_max_tokens)
    return body, decision.header


def too_few_tokens(body: Json, target: Target) -> list[str]:
    """The fields that ask for so short a reply that it can crash the engine."""
    return [key for key in _LIMITS if type(body.get(key)) is int and 0 <= body[key] < target.engine.least_max_tokens]


def _decide(chat: ChatRequest, selector: ModelSelector, target: Target) -> Decision:
    preset = selector.mode or ThinkingMode()
    overruled = _OWN_FIELDS_WIN if selector.preset else ""
    if chat.grammar:
        return _own_grammar(chat, target, overruled)
    if chat.think is False:
        return _off("" if preset.think is False else overruled)
    if chat.budget:
        return _own_budget(chat, chat.budget, target, overruled)
    if preset.think is False and not chat.think:
        return _off("")
    if (preset.grammar or preset.budget) and _continues_a_reply(chat):
        return Decision("default", why="the last message is the start of the answer")
    if preset.grammar:
        return _preset_grammar(chat, selector, target)
    if preset.budget:
        return _budget(chat, preset.budget, target, "")
    return _unbounded(chat, target, overruled)


def _off(why: str) -> Decision:
    return Decision("off", thinking_fields(False), why)


def _continues_a_reply(chat: ChatRequest) -> bool:
    last = chat.rest["messages"][-1]
    return last.get("role") == "assistant" and chat.rest.get("add_generation_prompt") is not True


def _swallows_thinking(chat: ChatRequest, target: Target) -> bool:
    is_constrained = chat.schema is not None or bool(chat.other) or chat.forces_tool
    return is_constrained and target.engine.constraints_bind_thinking and target.fires is not False


def grammar_obstacle(chat: ChatRequest, target: Target, thinks: bool) -> tuple[str, str] | None:
    """The code and the reason why no grammar can apply."""
    if target.has_budget:
        return "budget_with_grammar", f"{_SERVER_BUDGET}, and a grammar would crash it"
    if chat.forces_tool or (chat.has_tools and not (thinks and target.engine.grammar_beside_tools)):
        return (
            "grammar_with_tools",
            f"{target.engine.title} takes no grammar beside {'a forced tool call' if chat.forces_tool else 'tools'}",
        )
    if thinks and not target.fires:
        return "grammar_does_not_fire", "this stack has not passed the fire gate, so a grammar might miss the thinking"
    if chat.other:
        return "two_constraints", "the request has another constraint"
    return None


def _own_grammar(chat: ChatRequest, target: Target, overruled: str) -> Decision:
    file = clients_grammar(chat.grammar or "")
    thinks = target.converted(file).thinks
    if chat.budget:
        raise Refusal(
            400, "budget_with_grammar", "A budget beside a grammar crashes the engine. Send one of them.", "grammar"
        )
    if obstacle := grammar_obstacle(chat, target, thinks):
        raise Refusal(400, obstacle[0], f"The grammar cannot apply: {obstacle[1]}.", "grammar")
    if thinks and (chat.think is False or _continues_a_reply(chat)):
        raise Refusal(
            400,
            "grammar_without_thinking",
            "With no thinking to hold, the grammar's plan would land in the answer.",
            "grammar",
        )
    if not thinks and chat.think:
        raise Refusal(
            400,
            "grammar_without_thinking",
            "With thinking on, the grammar needs a think block that ends in </think>.",
            "grammar",
        )
    converted = target.converted(file, chat.schema)
    why = (overruled or converted.caveat) if thinks else "the grammar has no think block"
    return Decision("grammar" if thinks else "off", converted.fields, why, holds_schema=True)


def _own_budget(chat: ChatRequest, budget: int, target: Target, overruled: str) -> Decision:
    if target.has_budget and budget != target.spec.budget:
        raise Refusal(400, "server_budget", f"The budget might be ignored: {_SERVER_BUDGET}.", "thinking_budget_tokens")
    if _swallows_thinking(chat, target):
        raise Refusal(
            400, "budget_with_constraint", f"The budget cannot apply: {_WOULD_SWALLOW}.", "thinking_token_budget"
        )
    return _budget(chat, budget, target, overruled)


def _preset_grammar(chat: ChatRequest, selector: ModelSelector, target: Target) -> Decision:
    assert selector.mode is not None
    assert selector.mode.grammar is not None
    converted: Converted = target.converted(selector.mode.grammar)
    if chat.think and not converted.thinks:
        return _unbounded(chat, target, _OWN_FIELDS_WIN)

    def instead(why: str) -> Decision:
        return _budget(chat, USUAL_BUDGET, target, why) if converted.thinks else _off(why)

    if obstacle := grammar_obstacle(chat, target, converted.thinks):
        return instead(obstacle[1])
    if chat.schema is not None:
        try:
            converted = target.converted(selector.mode.grammar, chat.schema)
        except Refusal:
            return instead("the schema cannot be joined to the grammar")
    label = str(selector.preset).encode("ascii", "backslashreplace").decode()
    return Decision(label, converted.fields, converted.caveat, system=converted.system, holds_schema=True)


def _budget(chat: ChatRequest, budget: int, target: Target, why: str) -> Decision:
    if target.has_budget:
        own = target.spec.budget
        return Decision(
            f"budget-{own or 'unknown'}", thinking_fields(True), why or (_SERVER_BUDGET if budget != own else "")
        )
    if _swallows_thinking(chat, target):
        return _unbounded(chat, target, why)
    return Decision(f"budget-{budget}", target.engine.budget_fields(budget) | thinking_fields(True), why)


def _unbounded(chat: ChatRequest, target: Target, why: str) -> Decision:
    if not _swallows_thinking(chat, target):
        return Decision("on", thinking_fields(True), why) if chat.think else Decision("default", why=why)
    if chat.think:
        message = f"Thinking cannot be on: {_WOULD_SWALLOW}. For a schema, use a grammar preset, which joins the two."
        raise Refusal(400, "thinking_with_constraint", message, "chat_template_kwargs")
    return _off(_WOULD_SWALLOW)
