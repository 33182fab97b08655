"""Chooses among quantisations, and a number of cards and a context for the one chosen. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from club.engines import Engine
from club.engines.memory import GpuMemory
from club.fit.forecast import USEFUL_CONTEXT, Forecast, Verdict
from club.variants.tasks import usual_context

_UNKNOWN_CONTEXT = 8192  # where the cache's size is not known
_UNKNOWN_SHARE = 0.8  # of the free memory, what the weights may then take


@dataclass(frozen=True)
class Sizing:
    verdict: Verdict
    settings: dict[str, Any]
    has_room: bool


def size(forecast: Forecast, memories: Sequence[GpuMemory], engine: Engine, given: set[str]) -> Sizing:
    """On the fewest cards that leave a useful context. `given` are the settings that the user has chosen."""
    roomiest = sorted(memories, key=lambda memory: -memory.free_mib)
    heads = forecast.load.architecture.kv_heads
    counts = [forecast.settings.cards] if "cards" in given else range(1, len(roomiest) + 1)
    counts = [count for count in counts if engine.can_split(heads, count)] or [1]
    if forecast.settings.offload == "auto":
        plain = size(forecast.but(offload=None), memories, engine, given)
        return plain if plain.has_room else _offloaded(forecast.but(cards=counts[-1]), roomiest[: counts[-1]], given)
    sizings = [_on(forecast.but(cards=count), roomiest[:count][-1], given) for count in counts]
    if roomy := next((sizing for sizing in sizings if sizing.has_room), None):
        return roomy
    if "draft" not in given and forecast.but(cards=counts[-1]).barely_loads(roomiest[: counts[-1]][-1]):
        plain = size(forecast.but(draft=0), memories, engine, given)
        return replace(plain, settings=plain.settings | {"draft": 0})
    return sizings[-1]


def _offloaded(forecast: Forecast, memories: Sequence[GpuMemory], given: set[str]) -> Sizing:
    """It does not count as having room, so that a quantisation that needs no RAM comes first."""
    if "context" not in given:
        forecast = forecast.but(
            context=usual_context(forecast.settings.task, min(forecast.max_context, USEFUL_CONTEXT))
        )
    sized = forecast.sized_for(memories)
    settings = {"cards": sized.settings.cards} if sized.settings.cards > 1 else {}
    return Sizing(sized.verdict(memories[-1]), settings | {"context": sized.settings.context}, has_room=False)


def _on(forecast: Forecast, memory: GpuMemory, given: set[str]) -> Sizing:
    settings = {"cards": forecast.settings.cards} if forecast.settings.cards > 1 else {}
    if "context" not in given:
        forecast = replace(forecast, max_context=usual_context(forecast.settings.task, forecast.max_context))
    if "context" in given:
        context = forecast.sized_for([memory]).settings.context
    elif forecast.is_known:
        least = min(forecast.max_context, _UNKNOWN_CONTEXT // 2)
        context = max(least, forecast.largest_safe(memory))
    else:
        context = min(forecast.max_context, _UNKNOWN_CONTEXT)
    sized = forecast.but(context=context)
    verdict = sized.verdict(memory)
    is_useful = "context" in given or context >= min(forecast.max_context, USEFUL_CONTEXT)
    has_room = (verdict == "fits" and is_useful) or (
        verdict == "unknown" and sized.use.weights < _UNKNOWN_SHARE * memory.free_mib
    )
    return Sizing(
        "tight" if verdict == "fits" and not is_useful else verdict, settings | {"context": context}, has_room
    )


def best(sizings: Sequence[Sizing]) -> int:
    """The index of the largest that has room, or else of the smallest. They come smallest first."""
    return max((index for index, sizing in enumerate(sizings) if sizing.has_room), default=0)


def capped(sizing: Sizing) -> Sizing:
    """For a machine whose cards are not known, and which may have none."""
    return replace(sizing, settings=sizing.settings | {"context": min(sizing.settings["context"], USEFUL_CONTEXT)})
