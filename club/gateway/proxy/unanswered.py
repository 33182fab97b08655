"""What a client is told when no stack can answer its request."""

from collections.abc import Sequence

from club.errors import shorten
from club.gateway.chat.target import ModelSelector
from club.gateway.refusal import Refusal
from club.gateway.upstreams.stacks import Absent, UpstreamSnapshot, is_ambiguous
from club.gateway.upstreams.upstream import Upstream
from club.gateway.upstreams.variants import Variants

_KINDS = {
    "chat": "a chat model",
    "embed": "an embedding model",
    "rerank": "a reranker",
    "complete": "a completion model",
}


def check_task(selector: ModelSelector, snapshot: UpstreamSnapshot, variants: Variants) -> None:
    """Refuses what no start or switch could help: a model of the wrong kind, or a choice that is the client's."""
    named = [stack for stack in snapshot.stacks if selector.base in (stack.spec.variant, *map(str.lower, stack.names))]
    tasks = [stack.spec.task for stack in named]
    tasks += [
        variants.tasks[name] for name in (selector.variant, *selector.variants_with_name) if name in variants.tasks
    ]
    if tasks and not any(map(selector.suits, tasks)):
        message = f"{selector.base} is {_KINDS.get(tasks[0], tasks[0])}, and this route needs {_kind(selector)}."
        raise Refusal(400, "wrong_task", f"{message} {_what_to_do(selector, snapshot)}", "model")
    if snapshot.is_unowned(selector) and is_ambiguous(selector, stand_ins := snapshot.stand_ins(selector)):
        message = f"More than one model could answer. Ask for {' or '.join(map(_name, stand_ins))}"
        raise Refusal(400, "which_model", f"{message}, or start the gateway with --default.", "model")


def why(selector: ModelSelector, awaited: list[Absent], snapshot: UpstreamSnapshot) -> Refusal:
    if awaited:
        code = "stack_not_serving" if snapshot.serving else "nothing_running"
        return Refusal(503, code, _why_absent(awaited[-1], snapshot), "model")
    if not snapshot.is_unowned(selector):
        if snapshot.serving or (selector.variant and snapshot.has_docker):
            others = [] if selector.needs_named_model else _suitable(selector, snapshot)
            instead = f", or ask for {' or '.join(others)}" if others else ""
            return Refusal(404, "model_not_found", f"{selector.base} is not running. Switch to it{instead}.", "model")
    elif selector.needs_named_model and _suitable(selector, snapshot):
        message = f"There is no model {shorten(selector.base)}, and another's vectors would not match its own."
        hint = f"{_what_to_do(selector, snapshot)} If that is the same model, add this name to its served_names."
        return Refusal(404, "model_not_found", f"{message} {hint}", "model")
    elif snapshot.stacks or (snapshot.rig.stacks and not selector.suits("chat")):
        message = f"This route needs {_kind(selector)}, and none is running."
        status, code = (503, "nothing_running") if selector.tasks[:1] == ("chat",) else (404, "model_not_found")
        return Refusal(status, code, f"{message} {_what_to_do(selector, snapshot)}", "model")
    return Refusal(503, "nothing_running", f"No stack is serving. {snapshot.why_none}")


def not_downloaded(selector: ModelSelector, variants: Sequence[str]) -> Refusal:
    hint = f"Run `club pull {variants[0]}`." if len(variants) == 1 else "Choose one in `club list`, and `club pull` it."
    return Refusal(404, "model_not_found", f"No variant that serves {selector.base} is downloaded. {hint}", "model")


def _kind(selector: ModelSelector) -> str:
    return _KINDS[selector.tasks[0]] if selector.tasks else "a model"


def _name(stack: Upstream | Absent) -> str:
    return next(iter(stack.names), stack.spec.variant)


def _suitable(selector: ModelSelector, snapshot: UpstreamSnapshot) -> list[str]:
    """The models that a request on this route would get an answer from."""
    ready = [stack for stack in snapshot.stacks if isinstance(stack, Upstream) or stack.stack_state.is_idle]
    return [_name(stack) for stack in ready if selector.suits(stack.spec.task)]


def _what_to_do(selector: ModelSelector, snapshot: UpstreamSnapshot) -> str:
    if names := _suitable(selector, snapshot):
        return f"Ask for {' or '.join(names)}."
    return "Start one with `club switch SOURCE --keep`."


def _why_absent(stack: Absent, snapshot: UpstreamSnapshot) -> str:
    if stack.state == "idle":
        return f"The stack {stack.variant} is idle. A POST to the gateway wakes it, as does `club start {stack.port}`."
    if stack.stack_state.stopped_by == "user":
        return f"The stack {stack.variant} was stopped by hand. `club start {stack.port}` brings it back."
    if stack.state == "restarting":
        return f"The stack {stack.variant} keeps crashing: its state is restarting. See `club logs {stack.port}`."
    return f"The stack {stack.variant} does not serve: its state is {stack.state}. {snapshot.why_none}"


def engine_paused() -> Refusal:
    return Refusal(503, "engine_paused", "The engine's container is paused. Run `docker unpause` on it.")
