"""vLLM boots if one request of full length fits in its pool, which is whatever the model leaves over."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from math import ceil, floor
from typing import Any

from club.engines.base import flag_values
from club.engines.memory import MIB, GpuMemory, MemoryRule, MemoryUse, ModelLoad, mtp_layers, recurrent_bytes
from club.engines.settings import Settings

# For one head and one token, key and value together: bytes for each dimension, and bytes of scales.
HEAD_BYTES = {
    **dict.fromkeys(("auto", "float16", "bfloat16"), (4, 0)),
    **dict.fromkeys(("fp8", "fp8_e4m3", "fp8_e5m2"), (2, 0)),
    "int8_per_token_head": (2, 8),
    "turboquant_k8v4": (1.5, 4),
    "turboquant_4bit_nc": (1, 6),
    "turboquant_k3v4_nc": (0.875, 6),
    "turboquant_3bit_nc": (0.75, 6),
}
_HIDDEN_FROM_TORCH_MIB = 451  # utilisation is a share of 24,125 MiB on a card that NVML gives as 24,576
_CUDA_CONTEXT_MIB = 440
_ENCODER_BASE_MIB = 512  # an allowance for graphs and libraries, which no boot on a card has been fitted to
_MARGIN_MIB = 1024  # what the extensible cache leaves free
_LAST_WITH_FIXED_CACHE = 32  # up to v0.32, the pool was sized once, from utilisation alone
_OLD_UTILIZATION = 0.92
_LEAST_UTILIZATION = 0.05
_POOL_IN_LOG = re.compile(
    r"(?i)(?:available KV cache memory(?:: | \()|Extended KV cache to \d+ blocks \()(-?\d+(?:\.\d+)?) GiB"
)


def _has_fixed_cache(settings: Settings) -> bool:
    version = re.search(r":v0\.(\d+)\.", settings.image)
    return version is not None and int(version[1]) <= _LAST_WITH_FIXED_CACHE


@dataclass(frozen=True)
class VllmMemory(MemoryRule):
    # Activations, graphs and buffers. These three are fitted by benchmarks/fit_accuracy.py.
    base_mib: float = 1975
    vision_mib: float = 171
    split_mib: float = -475  # with several cards

    error_margin_mib = 640
    reserve_mib = _CUDA_CONTEXT_MIB + _MARGIN_MIB
    offload_arguments = frozenset(
        {"--cpu-offload-gb", "--kv-cache-memory-bytes", "--pipeline-parallel-size", "-pp", "--quantization", "-q"}
        | {"--max-model-len", "--kv-cache-dtype", "--tensor-parallel-size", "-tp", "--gpu-memory-utilization"}
    )
    caches_in_spare_memory = True
    log_marks = ("vailable KV cache memory", "Extended KV cache to")

    def error_margin_for(self, settings: Settings) -> int:
        """`base_mib` is fitted to boots with MTP. Without a drafter, an unknown part of it is not needed."""
        return self.error_margin_mib if settings.draft else 2 * self.error_margin_mib

    def use(self, load: ModelLoad, settings: Settings) -> MemoryUse:
        if load.architecture.is_float32 and settings.dtype != "float32":
            load = replace(load, weights_mib=load.weights_mib / 2)
        return self._encoder_use(load, settings) if load.architecture.is_encoder else self._decoder_use(load, settings)

    def _encoder_use(self, load: ModelLoad, settings: Settings) -> MemoryUse:
        batch_mib = max(settings.batch, settings.context) * load.architecture.activations * 4 / MIB
        return MemoryUse(weights=load.weights_mib / settings.cards, workspace=_ENCODER_BASE_MIB + batch_mib)

    def _decoder_use(self, load: ModelLoad, settings: Settings) -> MemoryUse:
        model = load.architecture
        cards = settings.cards
        heads = ceil(model.kv_heads / cards)
        drafting = mtp_layers(model, settings)
        a_dimension, scales = HEAD_BYTES[settings.kv_cache]
        a_token = heads * (model.head_values / 2 * a_dimension + scales)
        # Every page has one size, so a block of attention grows until it is as large as a recurrent state.
        block = max(1, ceil(recurrent_bytes(model, cards, settings.draft, 2) / a_token / 16)) * 16
        page_mib = block * a_token / MIB
        blocks = ceil(settings.context / block) + 1  # one is never handed out
        groups = ceil(model.recurrent_layers / max(1, model.attention_layers))
        states = groups * (1 + settings.draft + settings.prefix_caching)
        layers = model.attention_layers + drafting
        window_tokens = min(settings.context, model.window + settings.batch) + block
        window_token = ceil(model.window_heads / cards) * (model.window_head_values / 2 * a_dimension + scales)
        window_mib = model.window_layers * window_tokens * window_token / MIB
        # TurboQuant unpacks the whole context: into buffers that it reserves, and once more during a long prefill.
        unpacked_mib = settings.context * heads * model.head_size * 4 / MIB * settings.kv_cache.startswith("turboquant")
        overhead = self.base_mib + self.vision_mib * settings.vision + self.split_mib * (cards > 1)
        # The drafter is built whole, and only then swaps its own tables for the main model's.
        tables_mib = model.mtp_tables_mib * (2 if settings.dtype == "float32" else 1)
        load_peak = (load.weights_mib + tables_mib) / cards + _CUDA_CONTEXT_MIB
        return MemoryUse(
            weights=max(0, load.weights_mib - model.mtp_mib) / cards,
            kv=model.attention_layers * blocks * page_mib + window_mib,
            recurrent=layers * states * page_mib,
            drafter=drafting * (model.mtp_mib / cards + blocks * page_mib),
            workspace=overhead + (0 if _has_fixed_cache(settings) else unpacked_mib),
            pool=layers * (blocks + states) * page_mib + window_mib,
            fill=1.5 * unpacked_mib,
            load_peak=load_peak if drafting and tables_mib else 0,
        )

    def for_encoder(self) -> MemoryRule:
        return _EncoderMemory()

    def need(self, use: MemoryUse) -> float:
        return use.boot + max(self.reserve_mib, _CUDA_CONTEXT_MIB + use.fill)

    def claim(self, need_mib: int, share: float | None, total_mib: int) -> int:
        """It includes the margin, which must be free when vLLM is the last to boot."""
        if share is None:
            return total_mib
        return max(need_mib, ceil(share * (total_mib - _HIDDEN_FROM_TORCH_MIB)) + self.reserve_mib)

    def share_of(self, claim_mib: float, total_mib: int) -> float | None:
        share = (claim_mib - self.reserve_mib) / (total_mib - _HIDDEN_FROM_TORCH_MIB)
        return max(_LEAST_UTILIZATION, floor(share * 1000) / 1000)

    def share_in(self, arguments: Sequence[str]) -> float | None:
        with suppress(ValueError, IndexError):
            share = float(flag_values(arguments, "--gpu-memory-utilization")[0])
            return share if 0 < share <= 1 else None
        return None

    def room(self, settings: Settings, memory: GpuMemory) -> float:
        total = memory.total_mib - _HIDDEN_FROM_TORCH_MIB
        if _has_fixed_cache(settings) and not memory.is_shared:  # on a shared card, club sets the share
            share = (settings.gpu_memory_utilization or _OLD_UTILIZATION) * total
            return share if share <= memory.free_mib - _CUDA_CONTEXT_MIB else 0
        return max(0, min((settings.gpu_memory_utilization or 1) * total, memory.free_mib - self.reserve_mib))

    def room_to_fill(self, settings: Settings, memory: GpuMemory, use: MemoryUse) -> float:
        return memory.free_mib - _CUDA_CONTEXT_MIB - self.room(settings, memory)

    def savings(self, settings: Settings, memory: GpuMemory) -> list[Mapping[str, Any]]:
        share = (
            int((memory.free_mib - self.reserve_mib) / max(1, memory.total_mib - _HIDDEN_FROM_TORCH_MIB) * 100) / 100
        )
        utilization = max(_LEAST_UTILIZATION, share) if _has_fixed_cache(settings) else None
        return [{"gpu_memory_utilization": utilization}, {"vision": False}, {"draft": 0}]

    def needed(self, use: MemoryUse, room: float, log: str, held_mib: int | None) -> float | None:
        """It fills all spare memory, so what it holds says nothing. The size of its pool tells what else it needed."""
        pools = _POOL_IN_LOG.findall(log)
        return room - float(pools[-1]) * 1024 + use.pool if pools and room else None


class _EncoderMemory(VllmMemory):
    """With no cache to extend, vLLM keeps no margin."""

    reserve_mib = _CUDA_CONTEXT_MIB
    caches_in_spare_memory = False
