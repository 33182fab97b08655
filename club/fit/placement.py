"""Which cards a stack gets, and whether it fits on them once the outgoing stacks have stopped."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from club.errors import ClubError, Problem
from club.fit import advice, choice
from club.fit.facts import forecast_of
from club.fit.forecast import Forecast
from club.fit.history import History
from club.rig.cards import Card, Cards, read_cards
from club.rig.docker import DockerRuntime
from club.rig.host import process_name
from club.stacks.stack import Stack
from club.variants.resolved import ResolvedVariant


@dataclass(frozen=True)
class VramRequest:
    variant: str
    wanted: Sequence[str]  # the setting `gpu`
    count: int
    need_mib: int  # on each card; less is refused
    forecast: Forecast | None = None  # None for a container that exists already

    @classmethod
    def of(cls, resolved: ResolvedVariant, history: History) -> "VramRequest":
        forecast, settings = forecast_of(resolved, history.correction_mib(resolved)), resolved.settings
        return cls(resolved.variant.name, settings.gpu, settings.cards, forecast.least_free_mib, forecast)

    def sized_for(self, gpus: Sequence[choice.GpuAfterStop]) -> "VramRequest":
        forecast = self.forecast and self.forecast.sized_for([gpu.likely for gpu in gpus])
        return replace(self, forecast=forecast, need_mib=forecast.least_free_mib) if forecast else self


@dataclass(frozen=True)
class Placement:
    request: VramRequest
    gpus: list[choice.GpuAfterStop] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    shortages: list[Problem] = field(default_factory=list)  # problems that --force overrides
    warnings: list[str] = field(default_factory=list)

    @property
    def uuids(self) -> list[str]:
        return [gpu.card.uuid for gpu in self.gpus]

    def settled(self, resolved: ResolvedVariant) -> ResolvedVariant:
        """With a number in place of context=auto."""
        forecast = self.request.sized_for(self.gpus).forecast
        return resolved.with_context(forecast.settings.context) if forecast else resolved


class GpuSnapshot:
    """One reading of the cards, and of what the outgoing stacks hold on them."""

    def __init__(self) -> None:
        self.cards: Cards | None = None
        self.problem: Problem | None = None
        self._pids: dict[str, set[int]] = {}
        self._needs: dict[str, int] = {}
        try:
            self.cards = read_cards()
        except ClubError as error:
            self.problem = error.problem

    @property
    def working(self) -> Sequence[Card]:
        return self.cards.working if self.cards else ()

    def count_as_leaving(self, runtime: DockerRuntime, outgoing: Sequence[Stack]) -> None:
        for stack in outgoing if self.cards else ():
            pids = runtime.pids(stack.container) if stack.container.cards else set()
            for uuid in stack.container.cards:
                self._pids.setdefault(uuid, set()).update(pids)
                self._needs[uuid] = stack.spec.vram_mib

    def choose(self, request: VramRequest, preferred: Collection[str] = (), avoided: Collection[str] = ()) -> Placement:
        if self.cards is None:
            return Placement(request, problems=[self.problem] if self.problem else [])
        try:
            candidates = choice.after_stop(choice.allowed(self.cards, request.wanted), self._pids, self._needs)
        except ClubError as error:
            return Placement(request, problems=[error.problem])
        if len(candidates) < request.count:
            message = f"{request.variant} needs {request.count} card(s), and {len(candidates)} can be used."
            too_few = Problem("too_few_cards", message, "`club list` shows what else there is.")
            return Placement(request, problems=[broken.error.problem for broken in self.cards.broken] or [too_few])
        gpus = choice.choose(candidates, request.count, request.need_mib, preferred, avoided)
        warnings = [f"{broken.error} It is left out. {broken.error.problem.hint}" for broken in self.cards.broken]
        if len({gpu.card.name for gpu in gpus}) > 1:
            warnings.append("These cards are of different models: one worker may die and hang the others.")
        return Placement(request.sized_for(gpus), gpus, warnings=warnings)

    def place(self, request: VramRequest, preferred: Collection[str] = (), avoided: Collection[str] = ()) -> Placement:
        """Chooses, and judges the choice."""
        placement = self.choose(request, preferred, avoided)
        for gpu in placement.gpus:
            self._judge(gpu, placement)
        return placement

    def _judge(self, gpu: choice.GpuAfterStop, placement: Placement) -> None:
        request, forecast = placement.request, placement.request.forecast
        if gpu.possible_mib < request.need_mib or (forecast and forecast.verdict(gpu.at_best) == "no"):
            held = choice.holders(gpu.card, set().union(*self._pids.values()), process_name)
            need_mib = forecast.wanted_free_mib if forecast else request.need_mib
            remedy, limit = (
                (forecast.remedy(gpu.likely), advice.ceiling(forecast, gpu.likely)) if forecast else (None, "")
            )
            placement.shortages.append(choice.shortage(gpu, need_mib, request.variant, held, remedy, limit))
        elif gpu.released_mib is None:
            placement.warnings.append(
                f"The driver does not say how much of {gpu.card} the running stack holds, as under WSL2."
                " Free memory will be measured again after the stop."
            )
        elif forecast and forecast.verdict(gpu.likely) == "tight":
            remedy = forecast.remedy(gpu.likely)
            said = [advice.reason(forecast, gpu.likely), *advice.caveats(forecast), remedy and f"Safer: {remedy}"]
            placement.warnings.append(f"{request.variant} is a tight fit on {gpu.card}. {' '.join(filter(None, said))}")
