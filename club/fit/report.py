"""`club fit`: a VRAM estimate, for the cards that a switch would take or for cards that the user names."""

from dataclasses import asdict, dataclass, replace

from club.engines.memory import GpuMemory
from club.errors import BadInput, ClubError
from club.fit import advice
from club.fit.facts import measured_forecast
from club.fit.forecast import Forecast, Verdict
from club.fit.named_cards import named_cards
from club.fit.no_room import list_neighbours
from club.fit.placement import Placement, VramRequest
from club.fit.ram import describe_offload, ram_shortage, ram_warning
from club.fit.rig_facts import RigFacts
from club.rig.host import Ram
from club.settings.command import SwitchCommand
from club.variants.resolved import ResolvedVariant

_PARTS = ("weights", "kv", "recurrent", "drafter", "workspace")


@dataclass(frozen=True)
class FitReport:
    variant: str
    card: str
    verdict: Verdict
    reason: str
    remedy: str | None = None
    context: int | None = None
    max_context: int = 0  # the largest that boots
    max_filled_context: int = 0
    safe_context: int = 0  # what context=auto takes
    free_mib: int | None = None
    mib: dict[str, int] | None = None  # on each card, after the boot
    measured: bool = False  # corrected by a boot on this rig
    notes: tuple[str, ...] = ()
    cards: int = 1
    growth_mib: int = 0  # how much more it takes once the context is full
    spare_cache_mib: int = 0  # the headroom, where the engine turns that into more cache
    left_mib: int = 0  # still free once the context is full; negative if that much is missing
    load_peak_mib: int = 0  # the free memory that the drafter needs while it loads, where that has a peak
    command: str | None = None  # the switch, with the remedy
    offload: int | None = None  # as a number, also for offload=auto
    ram_mib: int = 0  # with `offload`

    def raise_if_failed(self) -> None:
        if self.verdict != "no":
            return
        message = f"{self.variant} does not fit on {self.card}."
        hint = f"Add {self.remedy}" if self.remedy else "`club list` shows what does."
        if self.command and self.load_peak_mib > (self.free_mib or 0):
            message += " There is no room to load its MTP drafter."
            hint = advice.without_drafter(self.command)
        raise ClubError("does_not_fit", message, hint, **asdict(self))


def place(resolved: ResolvedVariant, rig: RigFacts) -> Placement:
    request = VramRequest.of(resolved, rig.history)
    if resolved.settings.on_cpu:
        return Placement(request)
    gpus = rig.gpus_for([request.variant])
    return gpus.place_leaving_room(request, rig.awaited) if rig.awaited else gpus.choose(request)


def verdict(resolved: ResolvedVariant, rig: RigFacts, named: str | None) -> Verdict | None:
    """None for a CPU variant, or if there are no cards to go by."""
    if resolved.settings.on_cpu or not (named or rig.gpus.cards):
        return None
    if named:
        memories = named_cards(named)
        if len(memories) < resolved.settings.cards:
            return "no"
        return _forecast(resolved, rig).sized_for(memories).verdict(memories[0])
    placement = place(resolved, rig)
    forecast = placement.request.forecast
    if placement.problems or forecast is None or ram_shortage(forecast.ram_mib, rig.ram):
        return "no"
    return forecast.verdict(placement.least_memory)


def fit_report(
    resolved: ResolvedVariant, rig: RigFacts, named: str | None, command: SwitchCommand | None = None
) -> FitReport:
    name = resolved.variant.name
    command = command or SwitchCommand(name)
    if resolved.settings.on_cpu:
        hint = "Add --set gpu=auto to try it on a card."
        raise BadInput("usage", f"{name} runs on the CPU, so it needs no VRAM.", hint)
    if named:
        memories = named_cards(named)
        if len(memories) < resolved.settings.cards:
            return FitReport(name, named.strip(), "no", f"It needs {resolved.settings.cards} cards.")
        notes = ["This assumes idle cards with no screen attached."]
        forecast = _forecast(resolved, rig).sized_for(memories)
        report = _report(resolved, named.strip(), forecast, memories[0], notes, command)
        return _with_ram(report, forecast, memories[0], None)
    return placement_report(resolved, place(resolved, rig), command, rig.ram)


def placement_report(
    resolved: ResolvedVariant, placement: Placement, command: SwitchCommand, ram: Ram | None
) -> FitReport:
    """Raises ClubError if the cards cannot be read."""
    if placement.problems:
        problem = placement.problems[0]
        if problem.code == "too_few_cards":
            return FitReport(resolved.variant.name, "this rig", "no", problem.message)
        hint = f'To ask about another rig, add --card "RTX 3090". {problem.hint}'
        raise ClubError(problem.code, problem.message, hint)
    cards = ", ".join(str(gpu.card) for gpu in placement.gpus)
    forecast = placement.request.forecast
    assert forecast is not None, "a variant has one"
    notes = [f"{warning.message} {warning.hint}" for warning in placement.warnings]
    notes += _release_notes(placement.gpus[0].released_mib)
    notes += [f"It leaves room for {list_neighbours(gpu)}." for gpu in placement.gpus if gpu.neighbours][:1]
    report = _report(resolved, cards, forecast, placement.least_memory, notes, command)
    return _with_ram(report, forecast, placement.least_memory, ram)


def _with_ram(report: FitReport, forecast: Forecast, memory: GpuMemory, ram: Ram | None) -> FitReport:
    """`ram` is None for another rig."""
    suggests_it = "offload=auto" in (report.remedy or "")
    if suggests_it and ram_shortage(forecast.but(offload="auto").sized_for([memory]).ram_mib, ram):
        report = replace(report, remedy=None, command=None)
    if not isinstance(forecast.settings.offload, int):
        return report
    report = replace(report, offload=forecast.settings.offload, ram_mib=forecast.ram_mib)
    if shortage := ram_shortage(forecast.ram_mib, ram):
        return replace(report, verdict="no", reason=shortage.message, remedy=None, command=None)
    if (warning := ram_warning(forecast, ram)) and report.verdict == "fits":
        return replace(report, verdict="tight", reason=f"{warning.message} {warning.hint}")
    return replace(report, reason=f"{report.reason} {describe_offload(forecast)}")


def _forecast(resolved: ResolvedVariant, rig: RigFacts) -> Forecast:
    return measured_forecast(resolved, rig.history)


def _release_notes(released_mib: int | None) -> list[str]:
    if released_mib is None:
        return ["The driver does not say what the running stack holds, so the free memory is a low guess."]
    return [f"That counts {released_mib:,} MiB which the running stack would give back."] if released_mib else []


def _report(
    resolved: ResolvedVariant,
    card: str,
    forecast: Forecast,
    memory: GpuMemory,
    notes: list[str],
    command: SwitchCommand,
) -> FitReport:
    found = forecast.verdict(memory)
    if found == "unknown" or not forecast.knows_cache:
        reason = advice.reason(forecast, memory)
        weights = {"weights": round(forecast.use.weights), "headroom": round(forecast.headroom(memory))}
        return FitReport(
            variant=resolved.variant.name,
            card=card,
            verdict=found,
            reason=reason,
            context=resolved.settings.context or None,
            free_mib=memory.free_mib,
            mib=dict.fromkeys(_PARTS, 0) | weights,
            notes=(*notes, *advice.caveats(forecast)),
            cards=resolved.settings.cards,
        )
    parts = {part: getattr(forecast.use, part) for part in _PARTS}
    parts["headroom"] = forecast.headroom(memory)
    spare_cache, growth, left = _when_full(forecast, memory)
    return FitReport(
        variant=resolved.variant.name,
        card=card,
        verdict=found,
        reason=advice.reason(forecast, memory),
        remedy=None if found == "fits" else forecast.remedy(memory),
        context=forecast.settings.context,
        max_context=forecast.largest_booting(memory),
        max_filled_context=forecast.largest_filled(memory),
        safe_context=forecast.largest_safe(memory),
        free_mib=memory.free_mib,
        mib={part: round(mib) for part, mib in parts.items()},
        measured=forecast.correction_mib is not None,
        notes=(*notes, *advice.caveats(forecast), *resolved.engine.context_notes(forecast.settings)),
        cards=resolved.settings.cards,
        growth_mib=round(growth),
        spare_cache_mib=round(spare_cache),
        left_mib=round(left),
        load_peak_mib=forecast.load_peak_mib,
        command=None if found == "fits" else advice.fitting_command(forecast, memory, command),
    )


def _when_full(forecast: Forecast, memory: GpuMemory) -> tuple[float, float, float]:
    """The spare cache, the growth, and what is left, once the context is full."""
    headroom = forecast.headroom(memory)
    if forecast.fills_spare_memory and headroom >= 0 and not memory.is_shared:
        growth = forecast.use.fill
        return headroom, growth, forecast.rule.room_to_fill(forecast.settings, memory, forecast.use) - growth
    left = forecast.headroom_when_full(memory)
    return 0, headroom - left, left
