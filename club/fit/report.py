"""`club fit`: a forecast, for the cards that a switch would take or for cards that the user names."""

from dataclasses import dataclass

from club.engines.memory import Space
from club.errors import BadInput, ClubError
from club.fit import advice
from club.fit.forecast import Forecast, Verdict
from club.fit.named_cards import named_cards
from club.fit.outlook import Outlook
from club.fit.placement import Demand
from club.variants.resolved import Blueprint


@dataclass(frozen=True)
class Fitting:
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


def verdict(blueprint: Blueprint, outlook: Outlook, named: str | None) -> Verdict | None:
    """None where there is nothing to judge by."""
    if blueprint.settings.on_cpu or not (named or outlook.survey.cards):
        return None
    if named:
        spaces = named_cards(named)
        forecast = _forecast(blueprint, outlook).sized_for(spaces)
        return forecast.verdict(spaces[0]) if len(spaces) >= blueprint.settings.cards else "no"
    placement = outlook.placement(blueprint)
    if placement.problems or placement.demand.forecast is None:
        return "no"
    return placement.demand.forecast.verdict(min((room.likely for room in placement.rooms), key=_free))


def fitting(blueprint: Blueprint, outlook: Outlook, named: str | None) -> Fitting:
    name, wanted = blueprint.variant.name, blueprint.settings.cards
    if blueprint.settings.on_cpu:
        raise BadInput(
            "usage", f"{name} runs on the CPU, so it needs no VRAM.", "Add --set gpu=auto to try it on a card."
        )
    if named:
        spaces, card, notes = named_cards(named), named.strip(), ["The cards are taken as idle, driving no screen."]
        if len(spaces) < wanted:
            return Fitting(name, card, "no", f"It needs {wanted} cards.")
    else:
        placement = outlook.placement(blueprint)
        for problem in placement.problems:
            if problem.code == "too_few_cards":
                return Fitting(name, "this rig", "no", problem.message)
            raise ClubError(
                problem.code, problem.message, f'To ask about another rig, add --card "RTX 3090". {problem.hint}'
            )
        spaces, card = [room.likely for room in placement.rooms], ", ".join(str(room.card) for room in placement.rooms)
        notes = [
            *placement.warnings,
            *(_about_release(room.released_mib) for room in placement.rooms[:1] if room.released_mib != 0),
        ]
    return _judged(name, card, _forecast(blueprint, outlook).sized_for(spaces), min(spaces, key=_free), notes)


def _forecast(blueprint: Blueprint, outlook: Outlook) -> Forecast:
    forecast = Demand.of(blueprint, outlook.history).forecast
    assert forecast is not None
    return forecast


def _free(space: Space) -> int:
    return space.free_mib


def _about_release(released_mib: int | None) -> str:
    if released_mib is None:
        return "The driver does not say what the running stack holds, so the free memory is a low guess."
    return f"That counts {released_mib:,} MiB which the running stack would give back."


def _judged(name: str, card: str, forecast: Forecast, space: Space, notes: list[str]) -> Fitting:
    use, found = forecast.use, forecast.verdict(space)
    parts = {part: getattr(use, part) for part in ("weights", "kv", "recurrent", "drafter", "workspace")}
    return Fitting(
        variant=name,
        card=card,
        verdict=found,
        reason=advice.reason(forecast, space),
        remedy=None if found == "fits" else forecast.remedy(space),
        context=forecast.settings.context,
        max_context=forecast.largest_booting(space),
        max_filled_context=forecast.largest_filled(space),
        safe_context=forecast.largest_safe(space),
        free_mib=space.free_mib,
        mib={part: round(mib) for part, mib in (parts | {"headroom": forecast.headroom(space)}).items()},
        measured=forecast.correction_mib is not None,
        notes=(*notes, *advice.caveats(forecast)),
    )
