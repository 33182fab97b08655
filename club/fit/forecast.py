"""What a variant will use, and what that means on a given card. Pure."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

from club.engines.memory import GpuMemory, MemoryRule, MemoryUse, ModelLoad
from club.engines.settings import Settings
from club.fit.history import Fill
from club.settings.schema import format_value
from club.settings.values import AUTO_CONTEXT

Verdict = Literal["fits", "tight", "no", "unknown"]
SAFE_HEADROOM_MIB = 256
LEAST_SHARED_CONTEXT = 4096  # beside other stacks, context=auto never comes to less
USEFUL_CONTEXT = 16384
_STEP = 256
_OFF_THE_CARD = 0.1  # of weights that are not understood, the share that may never reach the card
_SAFE_STEP = 4096  # coarse, so that a desktop's few MiB do not change it from one switch to the next


@dataclass(frozen=True)
class Forecast:
    rule: MemoryRule
    load: ModelLoad
    settings: Settings
    max_context: int  # the model's
    knows_cache: bool = True  # False: only the weights are counted
    correction_mib: float | None = None  # how much more a real boot here needed
    fill: Fill | None = None  # what a real run here got through
    loaded_with_mib: int | None = None  # the least free memory with which the drafter has loaded here
    fixed_share: float | None = None  # of the card: a compose file or extra_args set it, so club cannot

    def but(self, **changes: Any) -> "Forecast":
        return replace(self, settings=replace(self.settings, **changes))

    @cached_property
    def use(self) -> MemoryUse:
        if not self.knows_cache:
            in_ram = self.load.offloaded_mib(self.settings)
            on_cards = self.load.weights_mib - in_ram + self.load.projector_mib
            return MemoryUse(on_cards / self.settings.cards, ram=in_ram)
        use = self.rule.use(self.load, self.settings)
        return replace(use, workspace=use.workspace + (self.correction_mib or 0))

    @property
    def fills_spare_memory(self) -> bool:
        """Whether all the room that a boot leaves over becomes cache."""
        return self.rule.caches_in_spare_memory and not self.load.architecture.is_encoder

    @property
    def ram_mib(self) -> int:
        """0 unless it offloads."""
        return round(self.use.ram + self.load.host_mib) if self.settings.offload else 0

    @property
    def unknown_arguments(self) -> list[str]:
        return [name for name in self.settings.extra_flags if name in self.rule.offload_arguments]

    @property
    def unknown_settings(self) -> list[str]:
        settings = self.settings
        used = {"tensor_split": settings.tensor_split, "draft_model": settings.draft and settings.drafter == "model"}
        return [key for key, value in used.items() if value]

    @property
    def is_known(self) -> bool:
        return self.knows_cache and not (self.unknown_arguments or self.unknown_settings)

    @property
    def _error_margin_mib(self) -> int:
        if not self.knows_cache:
            return self.rule.error_margin_mib + self.rule.reserve_mib + round(_OFF_THE_CARD * self.use.weights)
        return self.rule.error_margin_for(self.settings) if self.correction_mib is None else SAFE_HEADROOM_MIB

    @property
    def load_peak_mib(self) -> int:
        """The free memory that the drafter needs while it loads; 0 where that has no peak."""
        estimate = round(self.use.load_peak)
        return estimate if self.loaded_with_mib is None else min(estimate, self.loaded_with_mib)

    @property
    def wanted_free_mib(self) -> int:
        return max(round(self.use.boot + self.rule.reserve_mib), self.load_peak_mib)

    @property
    def least_free_mib(self) -> int:
        """With less than this free, a boot is certain to fail."""
        return 0 if self.unknown_arguments else max(0, self.wanted_free_mib - self._error_margin_mib)

    @property
    def required_free_mib(self) -> int:
        """With less than this free, a switch refuses. The load peak is computed, not fitted, so it gets no margin."""
        return 0 if self.unknown_arguments else max(self.least_free_mib, self.load_peak_mib)

    @cached_property
    def need_mib(self) -> int:
        """To boot and to fill the context. Where the cache is unknown, it is the weights and the engine's overhead."""
        if self.unknown_arguments and self.fixed_share is None:
            return 0
        return round(self.rule.need(self.use if self.knows_cache else self.rule.use(self.load, self.settings)))

    @property
    def share(self) -> float | None:
        return self.fixed_share or self.settings.gpu_memory_utilization

    def claim_mib(self, memory: GpuMemory) -> int:
        """What it must be left beside other stacks. Without a share of its own, it will be given one that fits."""
        share = self.share or self.rule.share_of(self.need_mib, memory.total_mib)
        return max(self.rule.claim(self.need_mib, share, memory.total_mib), self.load_peak_mib)

    def share_to_leave_room(self, memory: GpuMemory) -> float | None:
        """Enough for a full context in every slot. None where the engine needs no limit, or none would free memory."""
        wanted_mib: float = memory.free_mib
        if memory.is_shared:  # so that a few MiB more on the desktop do not keep a neighbour from starting
            wanted_mib -= min(SAFE_HEADROOM_MIB, max(0, memory.free_mib - self.need_mib) / 2)
        if self.is_known or (self.settings.task != "chat" and not self.unknown_arguments):
            margin_mib = self.rule.error_margin_mib if self.correction_mib is None else 2 * SAFE_HEADROOM_MIB
            wanted_mib = min(wanted_mib, self.need_mib + (self.settings.slots - 1) * self.use.pool + margin_mib)
        if wanted_mib >= memory.free_mib and not memory.is_shared:
            return None
        return self.rule.share_of(wanted_mib, memory.total_mib)

    def has_room(self, memory: GpuMemory) -> bool:
        """Beside other stacks there is no error margin: running out of memory could take a neighbour down."""
        return not memory.is_shared or self.claim_mib(memory) <= memory.free_mib

    def can_load(self, memory: GpuMemory) -> bool:
        return memory.free_mib >= self.load_peak_mib or bool(self.unknown_arguments)

    def barely_loads(self, memory: GpuMemory) -> bool:
        has_loaded = self.loaded_with_mib is not None and memory.free_mib >= self.loaded_with_mib
        return self.load_peak_mib > 0 and not has_loaded and memory.free_mib < self.load_peak_mib + SAFE_HEADROOM_MIB

    def headroom(self, memory: GpuMemory) -> float:
        return self.rule.room(self.settings, memory) - self.use.boot

    def headroom_when_full(self, memory: GpuMemory) -> float:
        estimate = self._estimate_when_full(memory)
        if self.fill and self.settings.context <= self.fill.tokens:
            return max(estimate, min(self.headroom(memory), SAFE_HEADROOM_MIB))
        return min(estimate, -1) if self.fill and self.fill.failed_deeper else estimate

    def _estimate_when_full(self, memory: GpuMemory) -> float:
        return min(self.headroom(memory), self.rule.room_to_fill(self.settings, memory, self.use) - self.use.fill)

    def verdict(self, memory: GpuMemory) -> Verdict:
        is_short = self.headroom(memory) < -self._error_margin_mib and not self.unknown_arguments
        if is_short or not self.can_load(memory) or not self.has_room(memory):
            return "no"
        if not self.is_known:
            return "unknown"
        has_margin = self.headroom_when_full(memory) >= SAFE_HEADROOM_MIB and not self.barely_loads(memory)
        return "fits" if has_margin else "tight"

    def largest_booting(self, memory: GpuMemory) -> int:
        return self._largest(lambda other: other.headroom(memory) >= 0, _STEP, memory)

    def largest_filled(self, memory: GpuMemory) -> int:
        return self._largest(lambda other: other.headroom_when_full(memory) >= 0, _STEP, memory)

    def largest_safe(self, memory: GpuMemory) -> int:
        return self._largest(lambda other: other._is_safe(memory), _SAFE_STEP, memory)

    def sized_for(self, memories: Sequence[GpuMemory]) -> "Forecast":
        """Settles context=auto and offload=auto. With both, RAM is used only to reach a useful context."""
        if self.settings.offload != "auto":
            return self._with_context_for(memories)
        on_cards = self.but(offload=None)._with_context_for(memories)
        if self.settings.context == AUTO_CONTEXT:
            on_cards = on_cards.but(context=max(on_cards.settings.context, min(USEFUL_CONTEXT, self.max_context)))
        return on_cards.but(offload=max(map(on_cards._least_offload, memories), default=0) or None)

    def _least_offload(self, memory: GpuMemory) -> int:
        """All layers, if even that is not enough."""
        layers = self.load.layers.count if self.load.layers else 0
        fitting = (count for count in range(layers) if self.but(offload=count)._is_safe(memory))
        return next(fitting, layers)

    def _is_safe(self, memory: GpuMemory) -> bool:
        return self.headroom_when_full(memory) >= SAFE_HEADROOM_MIB

    def _with_context_for(self, memories: Sequence[GpuMemory]) -> "Forecast":
        """Without cards, only the model limits it."""
        if self.settings.context != AUTO_CONTEXT:
            return self
        loaded = replace(self, loaded_with_mib=0)  # no context lowers the load peak, so it does not decide one
        return self.but(context=min(map(loaded._auto_context, memories), default=self.max_context))

    def _auto_context(self, memory: GpuMemory) -> int:
        if memory.is_shared:
            return self.largest_safe(memory) or min(LEAST_SHARED_CONTEXT, self.max_context)
        return self.largest_safe(memory) or self.largest_booting(memory) or _STEP

    def _largest(self, works: Callable[["Forecast"], bool], step: int, memory: GpuMemory) -> int:
        """0 if none does."""
        if not self.can_load(memory):
            return 0
        if works(self.but(context=self.max_context)):
            return self.max_context
        contexts = range(step, self.max_context, step)
        return step * bisect_left(contexts, True, key=lambda context: not works(self.but(context=context)))

    def remedy(self, memory: GpuMemory) -> str | None:
        """As flags."""
        return " ".join(f"--set {assignment}" for assignment in self.fitting_settings(memory)) or None

    def fitting_settings(self, memory: GpuMemory) -> list[str]:
        """What would make it fit: a shorter context, or if that leaves too little, other savings with it."""
        if not self.knows_cache:
            return []
        changes: dict[str, Any] = {"draft": 0} if self.barely_loads(memory) else {}
        if self.settings.gpu_memory_utilization and not self.has_room(memory):
            changes["gpu_memory_utilization"] = None
        options = []
        for saving in ({}, *self.rule.savings(self.settings, memory)):
            changes = changes | {key: value for key, value in saving.items() if getattr(self.settings, key) != value}
            context = min(self.settings.context, self.but(**changes).largest_safe(memory))
            options.append((context, changes | ({"context": context} if context < self.settings.context else {})))
        useful = min(max(context for context, _ in options), self.settings.context // 4) or 1
        chosen = next((found for context, found in options if context >= useful), {})
        if not any(context for context, _ in options):
            chosen = self._offloading(memory)
        return [f"{key}={format_value(value)}" for key, value in chosen.items()]

    def _offloading(self, memory: GpuMemory) -> dict[str, Any]:
        """The last resort, since it costs much speed."""
        if not (self.load.layers and self.load.layers.count and self.is_known):
            return {}
        context = min(self.settings.context, self.but(offload="auto").largest_safe(memory))
        shorter = {"context": context} if context < self.settings.context else {}
        return {"offload": "auto", **shorter} if context else {}
