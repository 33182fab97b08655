"""The setting `offload`: the layers that it counts, and the settings that it cannot go with."""

from dataclasses import replace
from typing import Any

import msgspec

from club.base.paths import absolute
from club.engines.base import Conflict
from club.engines.offload import Layers
from club.engines.settings import Settings
from club.variants.catalog import Variant
from club.variants.metadata.on_disk import describe
from club.variants.schema import Model, Weights

_SHARE_IN_LAYERS = 0.9  # of the weights on the card; the rest is the output layer
_PLACING_FLAGS = frozenset(
    {
        "-ngl",
        "--gpu-layers",
        "--n-gpu-layers",
        "-ot",
        "--override-tensor",
        "-cmoe",
        "--cpu-moe",
        "-ncmoe",
        "--n-cpu-moe",
    }
)


def suit_offload(variant: Variant, values: dict[str, Any], sources: dict[str, str]) -> tuple[Variant, list[str]]:
    """Gives the model its layers, where its facts lack them. Also returns warnings."""
    if values.get("offload") and values.get("gpu") == ("none",):
        values["offload"] = None
        return variant, [f"{sources['offload']}: offload is unused, since the whole model runs on the CPU."]
    model = variant.model
    if model.layers or "offload" not in sources:
        return variant, []
    path = absolute(values["weights"], values["model_dir"])
    listed = next((weights for weights in model.weights if values["model_dir"] / weights.path == path), None)
    found = describe(path) if values.get("offload") else None
    layers = (found and found.layers) or (_equal_layers(model, listed) if listed else None)
    return replace(variant, model=msgspec.structs.replace(model, layers=layers)), []


def _equal_layers(model: Model, weights: Weights) -> Layers | None:
    """An estimate, for weights that have not been read."""
    if not (model.architecture and model.architecture.layers and weights.size_bytes):
        return None
    count = model.architecture.layers + model.architecture.mtp_layers
    on_card_kib = max(0, weights.size_bytes / 1024 - weights.host_mib * 1024)
    return Layers((round(_SHARE_IN_LAYERS * on_card_kib / count),) * count)


def offload_conflicts(model: Model, settings: Settings) -> list[Conflict]:
    if not settings.offload:
        return []
    if flags := sorted(_PLACING_FLAGS.intersection(settings.extra_flags)):
        return [Conflict("offload", f"{flags[0]} in extra_args places the layers too.", "Remove one of them.")]
    if not (model.layers and model.layers.count):
        message = f"club cannot tell the layers of {model.name}."
        return [Conflict("offload", message, "Download its weights first, or add the model again with `club add`.")]
    count = model.layers.count
    if settings.offload == "auto" and model.architecture is None:
        return [Conflict("offload", f"club cannot compute the cache of {model.name}.", f"Give a number up to {count}.")]
    if isinstance(settings.offload, int) and settings.offload > count:
        return [Conflict("offload", f"{model.name} has {count} layers.", "Lower it.")]
    return []
