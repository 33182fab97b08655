"""What a stack needs from the cards, and which cards it gets."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from club.engines.memory import GpuMemory
from club.errors import Problem
from club.fit import choice
from club.fit.facts import measured_forecast
from club.fit.forecast import Forecast
from club.fit.history import History
from club.settings.command import SwitchCommand
from club.variants.resolved import ResolvedVariant


@dataclass(frozen=True)
class VramRequest:
    variant: str
    wanted: Sequence[str]  # the setting `gpu`
    count: int
    need_mib: int  # on each card; less is refused
    forecast: Forecast | None = None  # None for a container that exists already
    command: SwitchCommand | None = None  # that asks for it

    @classmethod
    def of(cls, resolved: ResolvedVariant, history: History, command: SwitchCommand | None = None) -> "VramRequest":
        forecast = measured_forecast(resolved, history)
        settings = resolved.settings
        return cls(resolved.variant.name, settings.gpu, settings.cards, forecast.required_free_mib, forecast, command)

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

    def with_auto_context(self, resolved: ResolvedVariant) -> ResolvedVariant:
        """With a number in place of context=auto."""
        forecast = self.request.sized_for(self.gpus).forecast
        return resolved.with_context(forecast.settings.context) if forecast and not resolved.service else resolved
