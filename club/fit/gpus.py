"""One reading of the cards, and whether a stack fits on them once the outgoing stacks have stopped."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from club.engines.memory import GpuMemory
from club.errors import ClubError, Problem
from club.fit import advice, choice
from club.fit.eviction import choose_evictions, fewest_to_go
from club.fit.no_room import no_room
from club.fit.placement import Placement, VramRequest
from club.fit.tenants import Tenant
from club.rig.cards import Card, Cards
from club.rig.host import Host
from club.rig.runtime import Runtime
from club.settings.command import SwitchCommand
from club.stacks.stack import Stack


@dataclass(frozen=True)
class GpuSnapshot:
    cards: Cards | None = None
    problem: Problem | None = None  # why there are no `cards`
    process_name: Callable[[int], str] = str
    outgoing_pids: Mapping[str, Collection[int]] = field(default_factory=dict)  # by card UUID
    outgoing_mib: Mapping[str, int] = field(default_factory=dict)  # by card UUID: the least that they hold
    neighbours: tuple[Tenant, ...] = ()  # the stacks that stay

    @classmethod
    def read(cls, host: Host) -> "GpuSnapshot":
        try:
            return cls(host.read_cards(), process_name=host.process_name)
        except ClubError as error:
            return cls(problem=error.problem)

    @property
    def working(self) -> Sequence[Card]:
        return self.cards.working if self.cards else ()

    @property
    def memories(self) -> list[GpuMemory]:
        """Of each card, once the outgoing stacks have stopped."""
        return [gpu.likely for gpu in self._after_stop(self.working)]

    def _after_stop(self, cards: Sequence[Card]) -> list[choice.GpuAfterStop]:
        return [
            replace(gpu, neighbours=tuple(tenant for tenant in self.neighbours if gpu.card.uuid in tenant.claim_mib))
            for gpu in choice.after_stop(cards, self.outgoing_pids, self.outgoing_mib)
        ]

    def beside(self, *tenants: Tenant) -> "GpuSnapshot":
        return replace(self, neighbours=(*self.neighbours, *tenants))

    def without(self, tenants: Collection[Tenant]) -> "GpuSnapshot":
        """Counts these neighbours as outgoing."""
        gpus = [gpu.without(tenants) for gpu in self._after_stop(self.working)]
        return replace(
            self,
            outgoing_pids={gpu.card.uuid: gpu.outgoing_pids for gpu in gpus if gpu.outgoing_pids is not None},
            outgoing_mib={gpu.card.uuid: gpu.guessed_mib for gpu in gpus},
            neighbours=tuple(tenant for tenant in self.neighbours if tenant not in tenants),
        )

    def making_room(self, request: VramRequest, tiers: Sequence[Sequence[Tenant]]) -> "GpuSnapshot":
        """Without the fewest neighbours that must go, of those in `tiers`."""
        with suppress(ClubError):  # `choose` reports a card that is not there
            allowed = choice.allowed(self.cards, request.wanted) if self.cards else []
            return self.without(choose_evictions(request, self._after_stop(allowed), tiers))
        return self

    def after_stopping(self, outgoing: Iterable[Stack], runtime: Runtime) -> "GpuSnapshot":
        """Counts the memory of these stacks as free."""
        if self.cards is None:
            return self
        pids: dict[str, set[int]] = {}
        mib: dict[str, int] = {}
        for stack in outgoing:
            its_pids = runtime.pids(stack.container) if stack.container.cards else set()
            for uuid in stack.container.cards:
                pids.setdefault(uuid, set()).update(its_pids)
                mib[uuid] = mib.get(uuid, 0) + stack.spec.vram_mib
        return replace(self, outgoing_pids=pids, outgoing_mib=mib)

    def choose(self, request: VramRequest, preferred: Collection[str] = (), avoided: Collection[str] = ()) -> Placement:
        if self.cards is None:
            return Placement(request, problems=[self.problem] if self.problem else [])
        try:
            allowed = choice.allowed(self.cards, request.wanted)
        except ClubError as error:
            return Placement(request, problems=[error.problem])
        candidates = self._after_stop(allowed)
        if len(candidates) < request.count:
            message = f"{request.variant} needs {request.count} card(s), and {len(candidates)} can be used."
            too_few = Problem("too_few_cards", message, "Choose another variant from `club list`.")
            return Placement(request, problems=[broken.error.problem for broken in self.cards.broken] or [too_few])
        roomy = [gpu for gpu in candidates if request.has_room(gpu)]
        if self.neighbours and len(roomy) >= request.count:
            candidates = roomy
        shared = [gpu.card.uuid for gpu in candidates if gpu.neighbours]
        gpus = choice.choose(candidates, request.count, request.need_mib, preferred, [*avoided, *shared])
        warnings = [
            replace(broken.error.problem, message=f"{broken.error} It is left out.") for broken in self.cards.broken
        ]
        if len({gpu.card.name for gpu in gpus}) > 1:
            message = "These cards are of different models: one worker may die and hang the others."
            warnings.append(Problem("mixed_cards", message, "Choose matching ones with --set gpu=A,B."))
        return Placement(request.sized_for(gpus), gpus, warnings=warnings)

    def place(self, request: VramRequest, preferred: Collection[str] = (), avoided: Collection[str] = ()) -> Placement:
        """Chooses cards, and checks their memory."""
        placement = self.choose(request, preferred, avoided)
        for gpu in sorted(placement.gpus, key=lambda each: each.likely.free_mib):
            if not placement.shortages:  # what fits the fullest card fits the others
                self._check_memory(gpu, placement)
        return placement

    def place_leaving_room(
        self,
        request: VramRequest,
        awaited: Sequence[VramRequest],
        preferred: Collection[str] = (),
        avoided: Collection[str] = (),
    ) -> Placement:
        """As `place`, but with room for pinned variants that have not started yet, as far as that can be."""
        placement = self.place(request, preferred, avoided)
        if placement.problems or placement.shortages:
            return placement
        gpus = self
        on_same_cards = replace(request, wanted=placement.uuids)
        for later in (later for later in awaited if later.variant != request.variant):
            elsewhere = gpus.beside(placement.as_tenant()).choose(later).uuids
            if not set(elsewhere) & set(placement.uuids):
                continue
            with_later = gpus.beside(gpus.choose(replace(later, wanted=elsewhere)).as_tenant(is_pinned=True))
            smaller = with_later.place(on_same_cards)
            if smaller.shortages:
                message = f"{request.variant} leaves no room for {later.variant}, which is pinned but not running."
                hint = f"See `club fit {request.variant} {later.variant}`."
                placement.warnings.append(Problem("no_room_later", message, hint))
            else:
                gpus = with_later
                placement = replace(smaller, warnings=list(dict.fromkeys([*placement.warnings, *smaller.warnings])))
        return placement

    def _check_memory(self, gpu: choice.GpuAfterStop, placement: Placement) -> None:
        request = placement.request
        forecast = request.forecast
        if gpu.neighbours and not request.has_room(gpu):
            must_go = fewest_to_go(request, gpu, sorted(gpu.neighbours, key=lambda tenant: tenant.is_pinned))
            if must_go:
                placement.shortages.append(no_room(request, gpu, must_go))
            else:  # the neighbours are not the cause
                placement.shortages.append(self.without(gpu.neighbours)._shortage(gpu.without(gpu.neighbours), request))
        elif gpu.possible_mib < request.need_mib or (forecast and forecast.verdict(gpu.at_best) == "no"):
            placement.shortages.append(self._shortage(gpu, request))
        elif gpu.released_mib is None:
            message = f"The driver does not say how much of {gpu.card} the running stack holds, as under WSL2."
            hint = "Free memory will be measured again after the stop."
            placement.warnings.append(Problem("unknown_release", message, hint))
        elif forecast and forecast.verdict(gpu.likely) == "unknown":
            message = f"Whether {request.variant} fits is unknown. {advice.reason(forecast, gpu.likely)}"
            if gpu is placement.gpus[0]:
                placement.warnings.append(Problem("unknown_fit", message, "A failed boot is rolled back."))
        elif forecast and forecast.verdict(gpu.likely) == "tight":
            sentences = [f"{request.variant} is a tight fit on {gpu.card}.", advice.reason(forecast, gpu.likely)]
            remedy = forecast.remedy(gpu.likely)
            hint = f"Safer: {remedy}" if remedy else "Close other programs that use the card."
            placement.warnings.append(Problem("tight_fit", " ".join([*sentences, *advice.caveats(forecast)]), hint))

    def _shortage(self, gpu: choice.GpuAfterStop, request: VramRequest) -> Problem:
        holders = choice.holders(gpu.card, set().union(*self.outgoing_pids.values()), self.process_name)
        forecast = request.forecast
        if forecast is None:
            return choice.shortage(gpu, request.need_mib, request.variant, holders)
        command = advice.fitting_command(forecast, gpu.likely, request.command or SwitchCommand(request.variant))
        if command and not forecast.can_load(gpu.at_best):
            message = f"{request.variant} would not boot: {advice.load_peak(forecast)}. {choice.free_memory(gpu)}."
            hint = f"{advice.without_drafter(command)} To try the drafter anyway, add --force."
            return Problem("not_enough_vram", message + (f" Held by: {holders}." if holders else ""), hint)
        remedy = forecast.remedy(gpu.likely)
        limit = advice.ceiling(forecast, gpu.likely)
        return choice.shortage(gpu, forecast.wanted_free_mib, request.variant, holders, remedy, limit)
