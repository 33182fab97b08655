"""Decides how one request thinks, whichever API it came through. docs/gateway.md has the table.

The order is: the request's own grammar, "off" or budget; a preset in the model's name; an effort level. A field in an
engine's own spelling is refused if it cannot apply. Anything else gives way, to a budget where it can.
"""

from dataclasses import dataclass, field

from club.engines.base import Json, thinking_fields
from club.gateway.chat.request import ChatRequest
from club.gateway.chat.target import Converted, ModelSelector, Target, clients_grammar
from club.gateway.refusal import Refusal
from club.thinking.presets import USUAL_BUDGET
from club.thinking.request import ThinkingMode

_OWN_FIELDS_WIN = "the request's own fields come before the preset"
_WOULD_SWALLOW = "on this stack a schema, a regex or a forced tool call would swallow the thinking"
_NO_BUDGETS = "this server has no reasoning parser, so its thinking cannot be bounded"
_SERVER_BUDGET = "this stack has a thinking budget of its own"


@dataclass(frozen=True)
class Decision:
    label: str  # for the response header
    fields: Json = field(default_factory=dict)
    why: str = ""  # where it is not what the model name or the request asked for
    system: str | None = None
    plan: str | None = None  # a grammar for the thinking alone, which tools or a schema follow

    @property
    def header(self) -> str:
        return f'{self.label}; reason="{self.why}"' if self.why else self.label


def decide(chat: ChatRequest, selector: ModelSelector, target: Target) -> Decision:
    asked = chat.thinking
    preset = selector.mode or ThinkingMode()
    overruled = _OWN_FIELDS_WIN if selector.preset and not selector.is_effort else ""
    if chat.grammar:
        return _own_grammar(chat, target, overruled)
    if asked.think is False:
        return _asked_off(target, "" if preset.think is False else overruled)
    if not target.engine.bounds_thinking and (asked.budget or preset.grammar or preset.budget):
        return _unbounded(chat, target, "club cannot bound this engine's thinking", turn_on=True)
    if asked.budget:
        return _own_budget(chat, asked.budget, target, overruled)
    if preset.think is False and not asked.think:
        return _asked_off(target, "")
    if (preset.grammar or preset.budget) and continues_a_reply(chat, target):
        return Decision("default", why="the last message is the start of the answer")
    if preset.grammar and (why := target.engine.why_no_grammars(target.thinking.format)):
        return _budget(chat, USUAL_BUDGET, target, why)
    if preset.grammar:
        return _preset_grammar(chat, str(selector.preset), target.converted(preset.grammar), target)
    if preset.budget:
        return _budget(chat, preset.budget, target, "")
    if preset.think or asked.would_like_thinking:
        return _unbounded(chat, target, "", turn_on=True)
    return _unbounded(chat, target, overruled)


def continues_a_reply(chat: ChatRequest, target: Target) -> bool:
    last = chat.rest["messages"][-1]
    if last.get("role") != "assistant" or last.get("tool_calls") or last.get("function_call"):
        return False
    if target.engine.continues_by_default:
        return chat.rest.get("add_generation_prompt") is not True
    return bool(chat.rest.get("continue_final_message"))


def grammar_obstacle(chat: ChatRequest, target: Target, thinks: bool) -> tuple[str, str] | None:
    """The code and the reason why no grammar can apply."""
    title = target.engine.title
    if target.has_budget:
        return "budget_with_grammar", f"{_SERVER_BUDGET}, and a grammar would crash it"
    if not thinks and (chat.has_tools or chat.schema is not None):
        code = "grammar_with_tools" if chat.has_tools else "two_constraints"
        return code, "the grammar has no think block to put before the tools or the schema"
    if thinks and not target.fires:
        return "grammar_does_not_fire", "this stack has not passed the fire gate, so a grammar might miss the thinking"
    if chat.forces_tool and target.engine.grammar_beside_tools:
        return "grammar_with_tools", f"{title} takes no grammar beside a forced tool call"
    if _needs_two_steps(chat, target):
        code = "grammar_with_tools" if chat.has_tools else "unenforceable_schema"
        if not target.plans or (chat.schema is not None and not target.handover.takes_schemas):
            return code, f"this {title} cannot follow a grammar with tools or a schema"
        if chat.rest.get("n") not in (None, 1) or "reasoning_format" in chat.rest:
            return code, "with `n` or `reasoning_format`, a grammar cannot come before tools or a schema"
    if chat.other:
        return "two_constraints", "the request has another constraint"
    return None


def _needs_two_steps(chat: ChatRequest, target: Target) -> bool:
    engine = target.engine
    return (chat.has_tools and not engine.grammar_beside_tools) or (
        chat.schema is not None and not engine.joins_schemas
    )


def _swallows_thinking(chat: ChatRequest, target: Target) -> bool:
    schema_comes_later = chat.has_tools and target.fires  # in a request of its own, after the thinking
    is_constrained = (chat.schema is not None and not schema_comes_later) or bool(chat.other) or chat.forces_tool
    return is_constrained and target.engine.constraints_bind_thinking and target.fires is not False


def _off(why: str) -> Decision:
    return Decision("off", thinking_fields(False), why)


def _asked_off(target: Target, why: str) -> Decision:
    if target.thinking.thinks and target.thinking.switch is None:
        return Decision("default", thinking_fields(False), "this model's chat template cannot turn thinking off")
    return _off(why)


def _grammar(chat: ChatRequest, label: str, converted: Converted, target: Target, why: str) -> Decision:
    if _needs_two_steps(chat, target) or (chat.schema is not None and not chat.has_tools):
        return Decision(label, thinking_fields(True), why, converted.system, converted.plan)
    fields = (chat.has_tools and converted.fields_beside_tools) or converted.fields
    return Decision(label, fields, why, converted.system)


def _own_grammar(chat: ChatRequest, target: Target, overruled: str) -> Decision:
    asked = chat.thinking
    converted = target.converted(clients_grammar(chat.grammar or ""))
    if asked.budget:
        message = "A budget beside a grammar crashes the engine. Send one of them."
        raise Refusal(400, "budget_with_grammar", message, "grammar")
    if obstacle := grammar_obstacle(chat, target, converted.thinks):
        raise Refusal(400, obstacle[0], f"The grammar cannot apply: {obstacle[1]}.", "grammar")
    if not converted.thinks:
        if asked.think:
            message = "With thinking on, the grammar needs a think block that ends in </think>."
            raise Refusal(400, "grammar_without_thinking", message, "grammar")
        return Decision("off", converted.fields, "the grammar has no think block")
    if asked.think is False or continues_a_reply(chat, target):
        message = "With no thinking to hold, the grammar's plan would land in the answer."
        raise Refusal(400, "grammar_without_thinking", message, "grammar")
    why = overruled or converted.caveat
    if chat.has_tools and _needs_two_steps(chat, target):
        why = why or "beside tools, only the grammar's think block applies"
    return _grammar(chat, "grammar", converted, target, why)


def _own_budget(chat: ChatRequest, budget: int, target: Target, overruled: str) -> Decision:
    if chat.thinking.is_budget_strict:
        if target.has_budget and budget != target.spec.budget:
            message = f"The budget might be ignored: {_SERVER_BUDGET}."
            raise Refusal(400, "server_budget", message, "thinking_budget_tokens")
        if _swallows_thinking(chat, target):
            message = f"The budget cannot apply: {_WOULD_SWALLOW}."
            raise Refusal(400, "budget_with_constraint", message, "thinking_token_budget")
    return _budget(chat, budget, target, overruled)


def _preset_grammar(chat: ChatRequest, name: str, converted: Converted, target: Target) -> Decision:
    if chat.thinking.think and not converted.thinks:
        return _unbounded(chat, target, _OWN_FIELDS_WIN)
    if obstacle := grammar_obstacle(chat, target, converted.thinks):
        return _budget(chat, USUAL_BUDGET, target, obstacle[1]) if converted.thinks else _off(obstacle[1])
    return _grammar(chat, name.encode("ascii", "backslashreplace").decode(), converted, target, converted.caveat)


def _budget(chat: ChatRequest, budget: int, target: Target, why: str) -> Decision:
    if target.has_budget:
        own = target.spec.budget
        return Decision(
            f"budget-{own or 'unknown'}", thinking_fields(True), why or (_SERVER_BUDGET if budget != own else "")
        )
    if not target.takes_budgets:
        return _unbounded(chat, target, target.engine.why_no_grammars(target.thinking.format) or _NO_BUDGETS)
    if _swallows_thinking(chat, target):
        return _unbounded(chat, target, why)
    return Decision(f"budget-{budget}", target.engine.budget_fields(budget) | thinking_fields(True), why)


def _unbounded(chat: ChatRequest, target: Target, why: str, turn_on: bool = False) -> Decision:
    if _swallows_thinking(chat, target):
        if chat.thinking.think:
            message = (
                f"Thinking cannot be on: {_WOULD_SWALLOW}. For a schema, use a grammar preset, which joins the two."
            )
            raise Refusal(400, "thinking_with_constraint", message, "chat_template_kwargs")
        return _off(_WOULD_SWALLOW)
    if chat.thinking.think or (turn_on and not continues_a_reply(chat, target)):
        return Decision("on", thinking_fields(True), why or (_SERVER_BUDGET if turn_on and target.has_budget else ""))
    return Decision("default", why=why)
