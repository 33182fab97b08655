"""What a variant's task means for its settings and its gates."""

from collections.abc import Mapping, Sequence
from typing import Any, get_args

from club.base.paths import built_in
from club.engines import Engine
from club.errors import BadInput
from club.settings.schema import POOLING_TASKS
from club.variants.catalog import Variant
from club.variants.overrides import Override
from club.variants.schema import ChatGateName, Model

TASK_GATES = {"embed": "embeds", "rerank": "reranks", "complete": "infills"}
TASK_VERBS = {"chat": "chat", "embed": "embed text", "rerank": "rerank documents", "complete": "complete code"}
CHAT_GATES = frozenset(get_args(ChatGateName))
_FOR_CHAT = (
    *("reasoning", "reasoning_budget", "reasoning_budget_message", "reasoning_format", "reasoning_parser"),
    *("think_tags", "enable_in_reasoning", "tool_parser"),
    *("vision", "projector", "image_min_tokens", "image_max_tokens"),
)
_FOR_WRITING = (
    *("draft", "drafter", "draft_model", "keep_cache", "long_prefill_threshold"),
    *("temperature", "top_p", "top_k", "min_p", "repeat_penalty"),
)
_FOR_CACHES = ("kv_cache", "prefix_caching")
_LONGEST_USUAL_INPUT = 4096  # tokens; the memory for an input grows with the square of its length


def gates_for(task: str, listed: Sequence[str]) -> list[str]:
    """A model that does not chat always gets the gate of its task, and none that would chat with it."""
    if task == "chat":
        return list(listed)
    return [*(gate for gate in listed if gate not in (*CHAT_GATES, TASK_GATES[task])), TASK_GATES[task]]


def does_not_chat(variant: str, task: str) -> BadInput:
    """For a command that needs a chat model."""
    message = f"{variant} is set up to {TASK_VERBS.get(task, task)}, and this needs a model that chats."
    return BadInput("not_a_chat_model", message, "Name one that does, or start one: club switch VARIANT --keep")


def usual_context(task: str, longest: int) -> int:
    """The most that a model gets by default. One that does not chat is meant to leave room for one that does."""
    if task == "chat":
        return longest
    return min(longest, _LONGEST_USUAL_INPUT if task in POOLING_TASKS else 2 * _LONGEST_USUAL_INPUT)


def suit_task(
    variant: Variant, engine: Engine, values: dict[str, Any], sources: dict[str, str], users: Sequence[Override]
) -> list[str]:
    """Takes the settings that the task has no use for out of `values` and `sources`. Returns warnings."""
    task = values.get("task", "chat")
    warnings = []
    for key in _unused_by(task, engine, variant.model):
        source = sources.pop(key, "default")
        values.pop(key, None)
        if source == "--set":
            raise BadInput("bad_setting", f"--set: {key} does not apply to task={task}.", "Remove it.")
        if any(override.key == key for override in users) or _is_from_users_file(source):
            warnings.append(f"{source}: {key} does not apply to task={task}, so it is unused.")
    if task != "chat":
        values["reasoning"] = False
    left_out = [gate for gate in variant.gates if gate not in gates_for(task, variant.gates)]
    if left_out and not variant.has_built_in_gates:
        warnings.append(f"{variant.path}: task={task} does not chat, so it is not tested by {', '.join(left_out)}.")
    if task in POOLING_TASKS and variant.model.max_context:
        warnings += _suit_context(task, variant.model.max_context, values, sources, users)
    return warnings


def _unused_by(task: str, engine: Engine, model: Model) -> list[str]:
    unused = [] if task == "embed" else ["pooling"]
    if task != "chat":
        unused += _FOR_CHAT
    if task in POOLING_TASKS:
        unused += [*_FOR_WRITING, *engine.unused_when_pooling]
        if model.architecture and model.architecture.is_encoder:
            unused += _FOR_CACHES
    return unused


def _is_from_users_file(source: str) -> bool:
    return source.startswith("/") and not source.startswith(f"{built_in('models')}/")


def _suit_context(
    task: str, longest: int, values: dict[str, Any], sources: dict[str, str], users: Sequence[Override]
) -> list[str]:
    """A context that was set for every variant is meant for chat models."""
    source = sources["context"]
    is_for_all = _is_shared("context", sources, users)
    if source != "default" and not (is_for_all and values["context"] > longest):
        return []
    values["context"] = usual_context(task, longest)
    sources["context"] = f"task={task}"
    return [f"{source}: this model takes {longest:,} tokens at most, so context is unused."] if is_for_all else []


def _is_shared(key: str, sources: Mapping[str, str], users: Sequence[Override]) -> bool:
    return any(override.key == key and override.source == sources[key] and override.shared for override in users)
