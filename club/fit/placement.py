"""Which cards a stack gets, and whether it fits on them once the outgoing stacks have stopped."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from club.errors import ClubError, Problem
from club.fit import advice, choice
from club.fit.facts import forecast_of
from club.fit.forecast import Forecast
from club.fit.history import History
from club.rig.cards import Card, Cards, read_cards
from club.rig.docker import Daemon
from club.rig.host import process_name
from club.stacks.stack import Stack
from club.variants.resolved import Blueprint


@dataclass(frozen=True)
class Demand:
    variant: str
    wanted: Sequence[str]  # the setting `gpu`
    count: int
    need_mib: int  # on each card; less is refused
    forecast: Forecast | None = None  # None for a container that exists already

    @classmethod
    def of(cls, blueprint: Blueprint, history: History) -> "Demand":
        forecast, settings = forecast_of(blueprint, history.correction_mib(blueprint)), blueprint.settings
        return cls(blueprint.variant.name, settings.gpu, settings.cards, forecast.least_free_mib, forecast)

    def sized_for(self, rooms: Sequence[choice.Room]) -> "Demand":
        forecast = self.forecast and self.forecast.sized_for([room.likely for room in rooms])
        return replace(self, forecast=forecast, need_mib=forecast.least_free_mib) if forecast else self


@dataclass(frozen=True)
class Placement:
    demand: Demand
    rooms: list[choice.Room] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    shortages: list[Problem] = field(default_factory=list)  # problems that --force overrides
    warnings: list[str] = field(default_factory=list)

    @property
    def uuids(self) -> list[str]:
        return [room.card.uuid for room in self.rooms]

    def settled(self, blueprint: Blueprint) -> Blueprint:
        """With a number in place of context=auto."""
        forecast = self.demand.sized_for(self.rooms).forecast
        return blueprint.with_context(forecast.settings.context) if forecast else blueprint


class Survey:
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

    def count_as_leaving(self, daemon: Daemon, outgoing: Sequence[Stack]) -> None:
        for stack in outgoing if self.cards else ():
            pids = daemon.pids(stack.container) if stack.container.cards else set()
            for uuid in stack.container.cards:
                self._pids.setdefault(uuid, set()).update(pids)
                self._needs[uuid] = stack.expected.vram_mib

    def choose(self, demand: Demand, preferred: Collection[str] = (), avoided: Collection[str] = ()) -> Placement:
        if self.cards is None:
            return Placement(demand, problems=[self.problem] if self.problem else [])
        try:
            candidates = choice.rooms(choice.allowed(self.cards, demand.wanted), self._pids, self._needs)
        except ClubError as error:
            return Placement(demand, problems=[error.problem])
        if len(candidates) < demand.count:
            message = f"{demand.variant} needs {demand.count} card(s), and {len(candidates)} can be used."
            too_few = Problem("too_few_cards", message, "`club list` shows what else there is.")
            return Placement(demand, problems=[broken.error.problem for broken in self.cards.broken] or [too_few])
        rooms = choice.choose(candidates, demand.count, demand.need_mib, preferred, avoided)
        warnings = [f"{broken.error} It is left out. {broken.error.problem.hint}" for broken in self.cards.broken]
        if len({room.card.name for room in rooms}) > 1:
            warnings.append("These cards are of different models: one worker may die and hang the others.")
        return Placement(demand.sized_for(rooms), rooms, warnings=warnings)

    def place(self, demand: Demand, preferred: Collection[str] = (), avoided: Collection[str] = ()) -> Placement:
        """Chooses, and judges the choice."""
        placement = self.choose(demand, preferred, avoided)
        for room in placement.rooms:
            self._judge(room, placement)
        return placement

    def _judge(self, room: choice.Room, placement: Placement) -> None:
        demand, forecast = placement.demand, placement.demand.forecast
        if room.possible_mib < demand.need_mib or (forecast and forecast.verdict(room.at_best) == "no"):
            held = choice.holders(room.card, set().union(*self._pids.values()), process_name)
            need_mib = forecast.wanted_free_mib if forecast else demand.need_mib
            remedy, limit = (
                (forecast.remedy(room.likely), advice.ceiling(forecast, room.likely)) if forecast else (None, "")
            )
            placement.shortages.append(choice.shortage(room, need_mib, demand.variant, held, remedy, limit))
        elif room.released_mib is None:
            placement.warnings.append(
                f"The driver does not say how much of {room.card} the running stack holds, as under WSL2."
                " Free memory will be measured again after the stop."
            )
        elif forecast and forecast.verdict(room.likely) == "tight":
            remedy = forecast.remedy(room.likely)
            said = [advice.reason(forecast, room.likely), *advice.caveats(forecast), remedy and f"Safer: {remedy}"]
            placement.warnings.append(f"{demand.variant} is a tight fit on {room.card}. {' '.join(filter(None, said))}")
