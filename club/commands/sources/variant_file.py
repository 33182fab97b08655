"""The variant file for a model: its facts, and the settings and gates that follow from them. Pure."""

from collections.abc import Mapping
from typing import Any

import msgspec

from club.base import yamlfile
from club.commands.sources.candidates import Candidate
from club.engines import ENGINES
from club.engines.llamacpp.engine import CPU_IMAGE
from club.engines.think_format import USUAL, USUAL_OPTION
from club.settings.schema import POOLING_TASKS
from club.variants.metadata.chat_template import TemplateTraits
from club.variants.metadata.description import Description
from club.variants.other_weights import model_slug
from club.variants.tasks import TASK_VERBS, gates_for

_DRAFT_DEPTH = 2
_POOLING_SLOTS = 8
_LEAST_CAPABLE_BYTES = 4 * 10**9  # a smaller model may fail the tools or vision gate on a healthy server


def model_variant(candidate: Candidate, found: Description, origin: str) -> dict[str, Any]:
    """Without a context, which depends on the cards."""
    settings = _settings(candidate, found)
    return {
        "format": yamlfile.FORMAT,
        "summary": f"Added from {origin}",
        "engine": candidate.engine,
        "gates": _gates(candidate, found, settings),
        "model": _model(candidate, found),
        "settings": settings,
    }


def _model(candidate: Candidate, found: Description) -> dict[str, Any]:
    model: dict[str, Any] = {"name": model_slug(candidate.name)}
    if not candidate.weights.repo:  # a file on this machine is read each time
        return model
    template = found.template or TemplateTraits()
    weights = [msgspec.structs.replace(candidate.weights, host_mib=found.host_mib), candidate.projector]
    facts = {
        "max_context": found.max_context,
        "think_tags": None if template.think_tags == USUAL.tags else list(template.think_tags),
        "think_switch": None if template.switch_option == USUAL_OPTION else template.switch_option,
        "architecture": msgspec.to_builtins(found.architecture),
        "layers": msgspec.json.decode(msgspec.json.encode(found.layers)),
        "weights": [msgspec.to_builtins(each) for each in weights if each],
    }
    return model | {key: value for key, value in facts.items() if value}


def _settings(candidate: Candidate, found: Description) -> dict[str, Any]:
    usual = {
        "image": next(iter(ENGINES[candidate.engine].image_cuda)),
        "weights": candidate.weights.path,
        "served_names": [model_slug(candidate.name)],
    }
    own = _chat_settings(candidate, found) if found.task == "chat" else _task_settings(candidate, found)
    return usual | own | ({"cpu_image": CPU_IMAGE} if candidate.engine == "llamacpp" else {})


def _task_settings(candidate: Candidate, found: Description) -> dict[str, Any]:
    settings: dict[str, Any] = {"task": found.task}
    is_encoder = found.architecture is not None and found.architecture.is_encoder
    # More slots cost no memory in vLLM, or for a model without a cache.
    if found.task in POOLING_TASKS and (is_encoder or candidate.engine == "vllm"):
        settings["slots"] = _POOLING_SLOTS
    if found.task == "complete" and candidate.engine == "vllm":
        settings["prefix_caching"] = True
    return settings


def _chat_settings(candidate: Candidate, found: Description) -> dict[str, Any]:
    template = found.template or TemplateTraits()
    settings: dict[str, Any] = {
        "reasoning": bool(template.think_tags),
        **({"draft": _DRAFT_DEPTH} if found.has_mtp_head and _drafts_by_mtp(candidate, found) else {}),
        **found.sampling,
    }
    if candidate.engine == "llamacpp":
        vision = {"vision": True, "projector": candidate.projector.path} if candidate.projector else {}
        return settings | vision
    takes_grammars = template.takes_grammars_on(ENGINES[candidate.engine])
    optional = {
        "vision": found.has_vision,
        "reasoning_parser": template.reasoning_parser,
        "enable_in_reasoning": takes_grammars and bool(template.reasoning_parser),
        # With Mistral's own tokenizer, vLLM runs no chat template that could show them.
        "think_tags": list(template.think_tags) if template.reasoning_parser == "mistral" else None,
        "tool_parser": template.tool_parser,
        "prefix_caching": "draft" not in settings,
    }
    return settings | {key: value for key, value in optional.items() if value}


def _drafts_by_mtp(candidate: Candidate, found: Description) -> bool:
    """llama.cpp loads the heads of other architectures without being able to draft with them."""
    return candidate.engine == "vllm" or found.kind.startswith("qwen35")


def _surely_takes_grammars(template: TemplateTraits, engine_name: str) -> bool:
    """A gate that fails undoes the switch. Where vLLM has not been tried, the gateway runs `fire` instead."""
    has_channels = template.think_format is not None and bool(template.think_format.answer_opening)
    is_untried = engine_name == "vllm" and (has_channels or template.reasoning_parser == "mistral")
    return template.takes_grammars_on(ENGINES[engine_name]) and not is_untried


def _gates(candidate: Candidate, found: Description, settings: Mapping[str, Any]) -> list[str]:
    template = found.template or TemplateTraits()
    answers_at_once = template.switch_option or not template.think_tags
    is_capable = answers_at_once and (candidate.weights.size_bytes or 0) >= _LEAST_CAPABLE_BYTES
    takes_grammars = _surely_takes_grammars(template, candidate.engine)
    applies = {
        "serves": True,
        "gpu": True,
        "parse": takes_grammars,
        "fire": takes_grammars,
        "mtp": "draft" in settings,
        "tools": is_capable and template.tool_parser,
        "vision": is_capable and settings.get("vision"),
    }
    return gates_for(str(found.task), [gate for gate, does in applies.items() if does])


def caveats(found: Description, engine_name: str) -> list[str]:
    notes = []
    if found.task != "chat":
        notes.append(f"It is set up to {TASK_VERBS[str(found.task)]} (task={found.task}), not to chat.")
    elif found.template is None:
        notes.append("It has no chat template. If it is meant for chat, add --set chat_template=FILE.")
    elif found.template.think_format and (why := found.template.why_no_grammars(ENGINES[engine_name])):
        notes.append(f"Its thinking cannot be held to a grammar: {why}.")
    if found.task == "rerank" and found.has_token_types:
        notes.append(
            "llama.cpp does not tell this model where the query ends, so it ranks worse than it was trained to."
            " Run its safetensors on vLLM, or use a reranker that needs no such mark, such as bge-reranker-v2-m3."
        )
    if found.has_own_code:
        notes.append("It comes with code of its own, which club does not run. The engine may not know the model.")
    return notes


def as_text(variant: Mapping[str, Any]) -> str:
    return yamlfile.dump(dict(variant))
