"""llama-server takes what the context needs at its boot. Early builds take more as the context fills."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import ceil
from typing import Any

from club.engines.memory import (
    MIB,
    Architecture,
    GpuMemory,
    MemoryRule,
    MemoryUse,
    ModelLoad,
    mtp_layers,
    recurrent_bytes,
)
from club.engines.settings import Settings

BYTES_FOR_32 = {  # values, which is the block of the quantised types
    "auto": 64,
    "f32": 128,
    "f16": 64,
    "bf16": 64,
    "q8_0": 34,
    "q5_1": 24,
    "q5_0": 22,
    "q4_1": 20,
    "q4_0": 18,
    "iq4_nl": 18,
}
# From this build on, logits are reserved for a few tokens and not for a whole batch, the attention mask has 16 bits,
# and the room to unpack a quantised cache is taken at the boot.
_FIRST_LEAN_BUILD = 9489
_LEAST_FLASH_HEAD = 40  # CUDA has no flash attention for smaller heads, such as MiniLM's


def _is_early_build(settings: Settings) -> bool:
    """A tag that names no build is taken for a current one."""
    build = re.search(r"[:-]b(\d{4,5})\b(?!.*/)", settings.image)
    return build is not None and int(build[1]) < _FIRST_LEAN_BUILD


def _padded(tokens: float) -> int:
    return ceil(tokens / 256) * 256


def _offloaded(use: MemoryUse, load: ModelLoad, settings: Settings) -> MemoryUse:
    """A whole layer takes its cache along. To read a prompt, the card borrows one layer's weights at a time."""
    layers = load.layers
    if layers is None or not settings.offload:
        return use
    model = load.architecture
    weights = min(use.weights, load.offloaded_mib(settings) / settings.cards)
    share = 0 if layers.experts else len(layers.in_ram(settings.offload, settings.cards)) / layers.count
    # Attention over the whole context comes last in each group of layers, and it has most of the cache.
    kv = use.kv * int(share * model.attention_layers + 1e-6) / max(1, model.attention_layers)
    recurrent = use.recurrent * share
    return replace(
        use,
        weights=use.weights - weights,
        kv=use.kv - kv,
        recurrent=use.recurrent - recurrent,
        workspace=use.workspace + max(layers.kib) / 1024,
        ram=(weights + kv + recurrent) * settings.cards,
    )


@dataclass(frozen=True)
class LlamaCppMemory(MemoryRule):
    # The CUDA context and small buffers. These three are fitted by benchmarks/fit_accuracy.py.
    base_mib: float = 473
    mtp_base_mib: float = 145  # what MTP's own context adds
    early_base_mib: float = 1022  # in place of both

    error_margin_mib = 640
    reserve_mib = 0
    offload_arguments = frozenset(
        {"-ngl", "--gpu-layers", "--n-gpu-layers", "-ot", "--override-tensor", "-nkvo", "--no-kv-offload"}
        | {"-cmoe", "--cpu-moe", "-ncmoe", "--n-cpu-moe", "--no-mmproj-offload", "-ts", "--tensor-split"}
        | {"-c", "--ctx-size", "-ctk", "--cache-type-k", "-ctv", "--cache-type-v", "--swa-full"}
    )

    def physical_batch(self, model: Architecture | None, settings: Settings) -> int:
        """An input to embed or rerank must fit one batch, unless a decoder reads the result off its last token."""
        if not settings.is_pooling:
            return settings.micro_batch
        is_decoder = model is not None and not model.is_encoder
        pooling = settings.pooling or (model and model.pooling)
        can_split = is_decoder and (settings.task == "rerank" or pooling == "last")
        return settings.micro_batch if can_split else max(settings.micro_batch, settings.context)

    def use(self, load: ModelLoad, settings: Settings) -> MemoryUse:
        use = self._pooling_use(load, settings) if settings.is_pooling else self._generating_use(load, settings)
        return _offloaded(use, load, settings)

    def _pooling_use(self, load: ModelLoad, settings: Settings) -> MemoryUse:
        """Every token of a batch is an output here, and each slot has the whole context."""
        model = load.architecture
        batch = self.physical_batch(model, settings)
        if model.is_encoder:
            # For each pair of tokens: the mask in 32 and in 16 bits, or else the mask and a score in every head.
            pair_bytes = 6 if model.head_size >= _LEAST_FLASH_HEAD else 4 * (1 + model.kv_heads)
            buffers_mib = batch * (model.activations * 4 + batch * pair_bytes) / MIB
            return MemoryUse(weights=load.weights_mib / settings.cards, workspace=self.base_mib + buffers_mib)
        context = settings.context * settings.slots
        use = self._generating_use(load, replace(settings, context=context, batch=batch, micro_batch=batch))
        logits = 0 if _is_early_build(settings) else model.vocabulary  # an early build has them counted already
        return replace(use, workspace=use.workspace + batch * (logits + model.activations) * 4 / MIB)

    def _generating_use(self, load: ModelLoad, settings: Settings) -> MemoryUse:
        model = load.architecture
        cards = settings.cards
        drafting = mtp_layers(model, settings)
        cells = _padded(settings.context / settings.slots)
        layer_values = settings.slots * cells * model.kv_heads * model.head_values
        window_cells = min(cells, _padded(model.window + min(settings.micro_batch, settings.batch)))
        window_values = settings.slots * window_cells * model.window_heads * model.window_head_values
        cached_values = model.attention_layers * layer_values + model.window_layers * window_values
        layer_f16_mib = layer_values * 2 / MIB
        state_mib = settings.slots * model.recurrent_layers * recurrent_bytes(model, cards, 0, 4) / MIB
        # Flash attention unpacks one layer of a quantised cache at a time.
        unpacked_mib = layer_f16_mib if BYTES_FOR_32[settings.kv_cache] < 64 else 0
        is_early = _is_early_build(settings)
        if is_early:
            workspace = self.early_base_mib + settings.micro_batch * (model.vocabulary + settings.context) * 4 / MIB
        else:
            mask_mib = settings.micro_batch * settings.context * 2 / MIB
            workspace = self.base_mib + (self.mtp_base_mib if drafting else 0) + mask_mib + unpacked_mib
        return MemoryUse(
            weights=(max(0, load.weights_mib - model.mtp_mib) + load.projector_mib) / cards,
            kv=cached_values * BYTES_FOR_32[settings.kv_cache] / 32 / MIB / cards,
            recurrent=state_mib * (1 + (settings.draft if drafting else 0)),  # a copy to go back to, for each draft
            drafter=drafting * (model.mtp_mib + layer_f16_mib) / cards,
            workspace=workspace,
            fill=unpacked_mib if is_early else 0,
        )

    def room(self, settings: Settings, memory: GpuMemory) -> float:
        return memory.free_mib

    def room_to_fill(self, settings: Settings, memory: GpuMemory, use: MemoryUse) -> float:
        return memory.free_mib - use.boot

    def savings(self, settings: Settings, memory: GpuMemory) -> list[Mapping[str, Any]]:
        if settings.is_pooling:
            return []
        return [{"kv_cache": "q4_0"}, {"vision": False}, {"draft": 0}]

    def needed(self, use: MemoryUse, room: float, log: str, held_mib: int | None) -> float | None:
        return held_mib
