"""Settings that are valid one by one, and cannot work together."""

from club.engines.base import Conflict, Engine
from club.engines.settings import Settings
from club.errors import shorten, suggest
from club.settings.values import AUTO_CONTEXT
from club.variants.catalog import Variant
from club.variants.offload import offload_conflicts
from club.variants.schema import GATE_NAMES


def conflicts(variant: Variant, engine: Engine, settings: Settings) -> list[Conflict]:
    found = engine.conflicts(settings)
    if settings.kv_cache not in engine.kv_cache_types:
        message = f"{engine.title} has no type {settings.kv_cache}."
        found.append(Conflict("kv_cache", message, suggest(settings.kv_cache, engine.kv_cache_types)))
    limit = variant.model.max_context
    if limit and settings.context > limit:
        found.append(Conflict("context", f"{variant.model.name} holds {limit} tokens at most.", "Lower it."))
    if settings.context == AUTO_CONTEXT and not (limit and (settings.on_cpu or variant.model.architecture)):
        message = f"auto needs the `max_context` and `architecture` of {variant.model.name}."
        found.append(Conflict("context", message, "Add them to the model, or give a number."))
    if conflict := too_few_cards(variant, settings):
        found.append(conflict)
    heads = variant.model.architecture.kv_heads if variant.model.architecture else 1
    if not engine.can_split(heads, settings.cards):
        message = f"{engine.title} cannot split {heads} KV heads over {settings.cards} cards."
        found.append(Conflict("cards", message, f"Use a divisor or a multiple of {heads}."))
    if settings.draft and settings.drafter == "model" and not settings.draft_model:
        found.append(Conflict("drafter", "it needs a model to draft with.", "Add --set draft_model=FILE."))
    for gate in settings.skip_gates or ():
        if gate not in GATE_NAMES[1:]:
            found.append(Conflict("skip_gates", f"{shorten(gate)} cannot be skipped.", suggest(gate, GATE_NAMES[1:])))
    found += offload_conflicts(variant.model, settings)
    return found + _task_conflicts(variant, settings) + _argument_conflicts(variant, engine, settings)


def _task_conflicts(variant: Variant, settings: Settings) -> list[Conflict]:
    architecture = variant.model.architecture
    if architecture and architecture.is_encoder and not settings.is_pooling:
        return [Conflict("task", "this model is an encoder, which writes no text.", "Set task to embed or rerank.")]
    return []


def too_few_cards(variant: Variant, settings: Settings) -> Conflict | None:
    if settings.gpu[0] in ("auto", "none") or len(settings.gpu) >= settings.cards:
        return None
    message = f"{variant.name} needs {settings.cards} cards, and this names {len(settings.gpu)}."
    return Conflict("gpu", message, "Name more cards, or use gpu=auto.")


def _argument_conflicts(variant: Variant, engine: Engine, settings: Settings) -> list[Conflict]:
    given = dict.fromkeys(settings.extra_flags, "extra_args")
    given |= {name: "env" for name, _ in settings.env}
    found = [
        Conflict(key, f"club sets {name} itself.", f"Use the setting {engine.managed_arguments[name]} instead.")
        for name, key in given.items()
        if name in engine.managed_arguments
    ]
    for name in sorted(given.keys() & engine.hub_token_arguments):
        message = f"{name} would write your token into the compose file, and the engine downloads nothing."
        found.append(Conflict("extra_args", message, "Remove it. `club pull` reads HF_TOKEN."))
    # A variant that lists both gates, as the demo's do, may be run either way.
    is_for_grammars = "fire" in variant.gates and "budget" not in variant.gates
    if settings.reasoning_budget and (is_for_grammars or given.keys() & engine.grammar_arguments):
        message = f"{variant.name} takes a grammar, and a budget beside one crashes {engine.title}."
        found.append(Conflict("reasoning_budget", message, "Use llamacpp/budget for a budget."))
    return found
