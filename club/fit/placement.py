"""What a stack needs from the cards, and which cards it gets."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from club.engines.memory import GpuMemory
from club.errors import Problem
from club.fit import choice
from club.fit.facts import measured_forecast
from club.fit.forecast import SAFE_HEADROOM_MIB, Forecast
from club.fit.history import History
from club.fit.tenants import Tenant
from club.settings.command import SwitchCommand
from club.settings.values import AUTO_CONTEXT
from club.stacks.spec import StackSpec
from club.stacks.stack import Stack
from club.variants.resolved import ResolvedVariant

_AMPLE_CONTEXT = 32768  # for context=auto, stacks are evicted until it comes to this
_SHARE_DRIFT = 0.05


@dataclass(frozen=True)
class VramRequest:
    variant: str
    wanted: Sequence[str]  # the setting `gpu`
    count: int
    need_mib: int  # on each card; less is refused
    forecast: Forecast | None = None  # None for a container that exists already
    command: SwitchCommand | None = None  # that asks for it
    leaves_room: bool = False  # for later neighbours, even on a card that it has to itself
    existing: Tenant | None = None  # in place of a forecast

    @classmethod
    def of(
        cls, resolved: ResolvedVariant, history: History, command: SwitchCommand | None = None, keep: bool = False
    ) -> "VramRequest":
        forecast = measured_forecast(resolved, history)
        settings = resolved.settings
        leaves_room = keep or settings.pin or settings.task != "chat"
        name = resolved.variant.name
        return cls(name, settings.gpu, settings.cards, forecast.required_free_mib, forecast, command, leaves_room)

    @classmethod
    def to_restart(cls, stack: Stack, tenant: Tenant | None) -> "VramRequest":
        cards = stack.container.cards
        return cls(stack.variant, cards, len(cards), stack.spec.vram_mib, existing=tenant)

    def claim_mib(self, memory: GpuMemory) -> int:
        if self.forecast:
            return self.forecast.claim_mib(memory)
        return max(self.existing.claim_mib.values()) if self.existing else self.need_mib

    def has_room(self, gpu: choice.GpuAfterStop) -> bool:
        if not gpu.neighbours:
            return gpu.possible_mib >= self.need_mib
        forecast = self.forecast
        if forecast and forecast.settings.offload == "auto":  # what may be evicted goes before layers move to RAM
            return replace(self, forecast=forecast.but(offload=None)).has_room(gpu)
        if forecast and forecast.settings.context == AUTO_CONTEXT:
            ample = forecast.but(context=min(_AMPLE_CONTEXT, forecast.max_context))
            return ample.claim_mib(gpu.likely) + SAFE_HEADROOM_MIB <= gpu.likely.free_mib
        return self.claim_mib(gpu.likely) <= gpu.likely.free_mib

    def sized_for(self, gpus: Sequence[choice.GpuAfterStop]) -> "VramRequest":
        forecast = self.forecast and self.forecast.sized_for([gpu.likely for gpu in gpus])
        return replace(self, forecast=forecast, need_mib=forecast.required_free_mib) if forecast else self


@dataclass(frozen=True)
class Placement:
    request: VramRequest
    gpus: list[choice.GpuAfterStop] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    shortages: list[Problem] = field(default_factory=list)  # problems that --force overrides
    warnings: list[Problem] = field(default_factory=list)

    @property
    def uuids(self) -> list[str]:
        return [gpu.card.uuid for gpu in self.gpus]

    @property
    def least_memory(self) -> GpuMemory:
        return min((gpu.likely for gpu in self.gpus), key=lambda memory: memory.free_mib)

    def settle(self, resolved: ResolvedVariant, earlier: StackSpec | None = None) -> ResolvedVariant:
        """With a number in place of each auto, and with a share of the card if it has to leave room.

        `earlier` is a stack of the same variant that it replaces.
        """
        forecast = self.request.sized_for(self.gpus).forecast
        if forecast is None or resolved.service:
            return resolved
        return resolved.with_settings(
            context=forecast.settings.context,
            offload=forecast.settings.offload,
            gpu_memory_utilization=resolved.settings.gpu_memory_utilization or self._share(forecast, earlier),
        )

    def _share(self, forecast: Forecast, earlier: StackSpec | None) -> float | None:
        is_shared = any(gpu.neighbours for gpu in self.gpus)
        if forecast.share or not self.gpus or not (is_shared or self.request.leaves_room):
            return None
        memory = replace(self.least_memory, is_shared=is_shared)
        share = forecast.share_to_leave_room(memory)
        if share and earlier and earlier.vram_share and earlier.context == forecast.settings.context:
            # The estimate moves a little with each boot, and that alone must not restart a stack.
            as_before = forecast.but(gpu_memory_utilization=earlier.vram_share)
            is_near = abs(earlier.vram_share - share) <= _SHARE_DRIFT
            if is_near and as_before.claim_mib(memory) <= memory.free_mib and as_before.headroom(memory) >= 0:
                return earlier.vram_share
        return share

    def as_tenant(self, is_pinned: bool = False) -> Tenant:
        """What it will claim, for planning the next stack."""
        forecast = self.request.forecast
        assert forecast is not None, "a container that exists is a tenant already"
        limited = forecast.but(gpu_memory_utilization=forecast.share or self._share(forecast, None))
        claims = {gpu.card.uuid: limited.claim_mib(gpu.likely) for gpu in self.gpus}
        return Tenant(self.request.variant, claims, is_pinned)
