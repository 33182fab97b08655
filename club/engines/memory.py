"""How an engine spends a card's memory. All figures are MiB on each card."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import msgspec

from club.engines.offload import Layers
from club.engines.settings import Settings

MIB = 1024 * 1024
Count = Annotated[int, msgspec.Meta(ge=1)]


class Architecture(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a model's memory use is computed from."""

    attention_layers: int  # those that see the whole context
    kv_heads: Count
    head_size: Count
    vocabulary: Count
    mtp_layers: int = 0
    mtp_mib: int = 0  # of the weights; loaded only for drafting
    mtp_tables_mib: int = 0  # embedding tables that vLLM's drafter makes for itself while it loads, at 16 bits
    recurrent_layers: int = 0
    recurrent_state: int = 0  # values in one layer
    convolution_channels: int = 0
    convolution_width: Count = 4
    value_size: int | None = None  # where it is not head_size; 0 for latent attention, which caches no values
    window_layers: int = 0  # with sliding-window attention
    window: int = 0
    window_kv_heads: Count | None = None
    window_head_size: Count | None = None
    is_encoder: bool = False  # it sees a whole input at once, and has no cache
    activations: int = 0  # of an embedder or a reranker: the most values that a layer holds for one token
    pooling: str | None = None  # as the model's files give it
    is_float32: bool = False  # a checkpoint that vLLM loads at half its size

    @property
    def layers(self) -> int:
        """Those that have a cache or a state."""
        return self.attention_layers + self.window_layers + self.recurrent_layers

    @property
    def head_values(self) -> int:
        """Cached for one head and one token, key and value together."""
        return self.head_size + (self.head_size if self.value_size is None else self.value_size)

    @property
    def window_heads(self) -> int:
        return self.window_kv_heads or self.kv_heads

    @property
    def window_head_values(self) -> int:
        return 2 * self.window_head_size if self.window_head_size else self.head_values


@dataclass(frozen=True)
class ModelLoad:
    """What is put on the cards, all together."""

    weights_mib: float
    projector_mib: float
    architecture: Architecture
    layers: Layers | None = None  # None where none can be offloaded
    host_mib: int = 0  # besides the weights above: tables that always stay in RAM

    def offloaded_mib(self, settings: Settings) -> float:
        if self.layers is None:
            return 0
        sizes = (self.layers.kib[layer] / 1024 for layer in self.layers.in_ram(settings.offload, settings.cards))
        return min(self.weights_mib, sum(sizes))


@dataclass(frozen=True)
class MemoryUse:
    weights: float
    kv: float = 0
    recurrent: float = 0
    drafter: float = 0
    workspace: float = 0
    pool: float = 0  # of the above, what an engine that fills all spare memory counts as its cache
    fill: float = 0  # on top of the above, once the context is full
    load_peak: float = 0  # the free memory that loading a drafter briefly takes, before there is any cache
    ram: float = 0  # what `offload` keeps off all the cards together

    @property
    def boot(self) -> float:
        return self.weights + self.kv + self.recurrent + self.drafter + self.workspace


@dataclass(frozen=True)
class GpuMemory:
    """A card as NVML gives it, before the engine starts."""

    total_mib: int
    free_mib: int  # without what the neighbours may take
    is_shared: bool = False  # other stacks stay on it


class MemoryRule(ABC):
    error_margin_mib: ClassVar[int]  # an estimate may be this far off, so only a larger shortfall is certain
    reserve_mib: ClassVar[int]  # of the free memory, what a boot cannot use
    offload_arguments: ClassVar[frozenset[str]]  # they move memory in ways that this rule does not know
    caches_in_spare_memory: ClassVar[bool] = False  # all the room that a boot leaves over becomes cache
    log_marks: ClassVar[Sequence[str]] = ()  # of the lines that `needed` reads

    def error_margin_for(self, settings: Settings) -> int:
        return self.error_margin_mib

    def for_encoder(self) -> "MemoryRule":
        """The rule for a model that has no cache."""
        return self

    def need(self, use: MemoryUse) -> float:
        """The free memory that it takes to boot and to fill the context."""
        return use.boot + use.fill

    def claim(self, need_mib: int, share: float | None, total_mib: int) -> int:
        """The most that it takes of a card. `share` is its limit, for an engine that has one."""
        return need_mib

    def share_of(self, claim_mib: float, total_mib: int) -> float | None:
        """The largest limit with which it takes no more than this. None for an engine that needs no limit."""
        return None

    def share_in(self, arguments: Sequence[str]) -> float | None:
        """The limit that these arguments give the engine."""
        return None

    @abstractmethod
    def use(self, load: ModelLoad, settings: Settings) -> MemoryUse: ...

    @abstractmethod
    def room(self, settings: Settings, memory: GpuMemory) -> float:
        """The most that a boot may use."""

    @abstractmethod
    def room_to_fill(self, settings: Settings, memory: GpuMemory, use: MemoryUse) -> float:
        """What is still free after a boot."""

    @abstractmethod
    def savings(self, settings: Settings, memory: GpuMemory) -> list[Mapping[str, Any]]:
        """Changes of setting that need less or allow more, the mildest first."""

    @abstractmethod
    def needed(self, use: MemoryUse, room: float, log: str, held_mib: int | None) -> float | None:
        """What a real boot needed, to compare with `use.boot`."""


class UnknownMemory(MemoryRule):
    """For an engine that club does not know."""

    error_margin_mib = reserve_mib = 0
    offload_arguments = frozenset()

    def use(self, load: ModelLoad, settings: Settings) -> MemoryUse:
        return MemoryUse(0)

    def room(self, settings: Settings, memory: GpuMemory) -> float:
        return memory.free_mib

    def room_to_fill(self, settings: Settings, memory: GpuMemory, use: MemoryUse) -> float:
        return memory.free_mib

    def savings(self, settings: Settings, memory: GpuMemory) -> list[Mapping[str, Any]]:
        return []

    def needed(self, use: MemoryUse, room: float, log: str, held_mib: int | None) -> float | None:
        return None


def recurrent_bytes(model: Architecture, cards: int, extra_steps: int, bytes_a_value: int) -> float:
    """One layer's state for one request. The matrix is always kept in 32 bits."""
    convolution = model.convolution_channels * (model.convolution_width - 1 + extra_steps) * bytes_a_value
    return (model.recurrent_state * 4 + convolution) / cards


def mtp_layers(model: Architecture, settings: Settings) -> int:
    return model.mtp_layers if settings.draft and settings.drafter == "mtp" else 0
