"""`club fit`: a forecast, for the cards that a switch would take or for cards that the user names."""

from dataclasses import dataclass

from club.engines.memory import GpuMemory
from club.errors import BadInput, ClubError
from club.fit import advice
from club.fit.forecast import Forecast, Verdict
from club.fit.named_cards import named_cards
from club.fit.outlook import Outlook
from club.fit.placement import VramRequest
from club.variants.resolved import ResolvedVariant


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
    mib: dict[str, int] | None = None  # on each card
    measured: bool = False  # corrected by a boot on this rig
    notes: tuple[str, ...] = ()


def verdict(resolved: ResolvedVariant, outlook: Outlook, named: str | None) -> Verdict | None:
    """None where there is nothing to judge by."""
    if resolved.settings.on_cpu or not (named or outlook.survey.cards):
        return None
    if named:
        memories = named_cards(named)
        forecast = _forecast(resolved, outlook).sized_for(memories)
        return forecast.verdict(memories[0]) if len(memories) >= resolved.settings.cards else "no"
    placement = outlook.placement(resolved)
    if placement.problems or placement.request.forecast is None:
        return "no"
    return placement.request.forecast.verdict(min((gpu.likely for gpu in placement.gpus), key=_free))


def fit_report(resolved: ResolvedVariant, outlook: Outlook, named: str | None) -> FitReport:
    name, wanted = resolved.variant.name, resolved.settings.cards
    if resolved.settings.on_cpu:
        raise BadInput(
            "usage", f"{name} runs on the CPU, so it needs no VRAM.", "Add --set gpu=auto to try it on a card."
        )
    if named:
        memories, card, notes = named_cards(named), named.strip(), ["The cards are taken as idle, driving no screen."]
        if len(memories) < wanted:
            return FitReport(name, card, "no", f"It needs {wanted} cards.")
    else:
        placement = outlook.placement(resolved)
        for problem in placement.problems:
            if problem.code == "too_few_cards":
                return FitReport(name, "this rig", "no", problem.message)
            raise ClubError(
                problem.code, problem.message, f'To ask about another rig, add --card "RTX 3090". {problem.hint}'
            )
        memories, card = [gpu.likely for gpu in placement.gpus], ", ".join(str(gpu.card) for gpu in placement.gpus)
        notes = [
            *placement.warnings,
            *(_about_release(gpu.released_mib) for gpu in placement.gpus[:1] if gpu.released_mib != 0),
        ]
    return _judged(name, card, _forecast(resolved, outlook).sized_for(memories), min(memories, key=_free), notes)


def _forecast(resolved: ResolvedVariant, outlook: Outlook) -> Forecast:
    forecast = VramRequest.of(resolved, outlook.history).forecast
    assert forecast is not None
    return forecast


def _free(memory: GpuMemory) -> int:
    return memory.free_mib


def _about_release(released_mib: int | None) -> str:
    if released_mib is None:
        return "The driver does not say what the running stack holds, so the free memory is a low guess."
    return f"That counts {released_mib:,} MiB which the running stack would give back."


def _judged(name: str, card: str, forecast: Forecast, memory: GpuMemory, notes: list[str]) -> FitReport:
    use, found = forecast.use, forecast.verdict(memory)
    parts = {part: getattr(use, part) for part in ("weights", "kv", "recurrent", "drafter", "workspace")}
    return FitReport(
        variant=name,
        card=card,
        verdict=found,
        reason=advice.reason(forecast, memory),
        remedy=None if found == "fits" else forecast.remedy(memory),
        context=forecast.settings.context,
        max_context=forecast.largest_booting(memory),
        max_filled_context=forecast.largest_filled(memory),
        safe_context=forecast.largest_safe(memory),
        free_mib=memory.free_mib,
        mib={part: round(mib) for part, mib in (parts | {"headroom": forecast.headroom(memory)}).items()},
        measured=forecast.correction_mib is not None,
        notes=(*notes, *advice.caveats(forecast)),
    )
