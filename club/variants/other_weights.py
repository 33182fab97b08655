"""A variant that is pointed at other weights takes its facts, and the defaults that depend on them, from those."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from club.base.paths import absolute, built_in
from club.engines import engine_named
from club.settings.schema import POOLING_TASKS
from club.variants.catalog import Variant
from club.variants.metadata.description import Description
from club.variants.metadata.on_disk import describe
from club.variants.schema import Model


def model_slug(name: str) -> str:
    return re.sub(r"[^a-z0-9._]+", "-", name.lower())[:80].strip("-._") or "model"


def suit_weights(variant: Variant, values: dict[str, Any], sources: dict[str, str]) -> tuple[Variant, list[str]]:
    """Changes `values` and `sources` where they come from a built-in variant. Also returns warnings."""
    folder: Path = values["model_dir"]
    path = absolute(values["weights"], folder)
    is_listed = any(folder / weights.path == path for weights in variant.model.weights)
    inherited = {key for key, source in sources.items() if source.startswith(f"{built_in('models')}/")}
    if is_listed and (variant.has_built_in_model or (variant.model.architecture and not inherited)):
        return variant, []
    found = describe(path)
    defaults = _defaults(variant, found, values)
    for key in defaults.keys() & inherited:
        values[key] = defaults[key]
        sources[key] = f"the model {variant.model.name if found is None else path.name}"
    stretched = 0 if values.get("task") in POOLING_TASKS else values.get("context", 0)
    variant = replace(variant, model=_model(variant, found, stretched))
    is_overridden = values.get("chat_template") or values.get("think_tags")
    why = found and found.template and found.template.why_no_grammars(engine_named(variant.engine))
    if why and not is_overridden and variant.has_built_in_gates and {"fire", "budget"} & set(variant.gates):
        gates = tuple(gate for gate in variant.gates if gate not in ("parse", "fire", "budget"))
        warning = f"The gates for thinking are left out for {path.name}: {why}."
        return replace(variant, gates=gates), [warning]
    return variant, []


def _defaults(variant: Variant, found: Description | None, values: dict[str, Any]) -> dict[str, Any]:
    defaults: dict[str, Any] = {}
    limit = (found and found.max_context) or (None if variant.has_built_in_model else variant.model.max_context)
    if limit and values.get("context", 0) > limit:
        defaults["context"] = limit
    if variant.has_built_in_model:  # another quantisation, as far as club knows
        return defaults
    defaults["served_names"] = (model_slug(variant.model.name),)
    if found and not found.has_mtp_head and values.get("drafter", "mtp") == "mtp":
        defaults["draft"] = 0
    if found and found.template:
        defaults |= {"reasoning_parser": found.template.reasoning_parser, "tool_parser": found.template.tool_parser}
        if not (found.template.reasoning_parser and found.template.takes_grammars_on(engine_named(variant.engine))):
            defaults["enable_in_reasoning"] = False
    return defaults


def _model(variant: Variant, found: Description | None, context: int) -> Model:
    """What the user has written about the model outranks the file. A built-in model's facts are of other weights."""
    model = variant.model
    if found is None:
        return msgspec.structs.replace(model, architecture=None) if variant.has_built_in_model else model
    declared = Model(model.name) if variant.has_built_in_model else model
    # A context above the file's may be meant, with RoPE scaling.
    longest = max(found.max_context, context) if found.max_context else model.max_context
    return msgspec.structs.replace(
        model,
        architecture=declared.architecture or found.architecture,
        max_context=declared.max_context or longest,
        host_mib=found.host_mib,
        layers=found.layers,
        think_tags=found.template.think_tags if found.template and found.template.think_tags else model.think_tags,
        think_switch=(found.template and found.template.switch_option) or model.think_switch,
    )
