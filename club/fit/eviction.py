"""Chooses the tenants that make way for a new stack: as few as will do. Pure."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from club.fit.choice import GpuAfterStop
from club.fit.placement import VramRequest
from club.fit.tenants import Tenant

T = TypeVar("T")


def choose_evictions(
    request: VramRequest, gpus: Sequence[GpuAfterStop], tiers: Sequence[Sequence[Tenant]]
) -> list[Tenant]:
    """A tier is drawn on only if those before it are not enough. Within a tier, the first is the least missed.

    If nothing makes room, the result is all that may go from the roomiest cards.
    """
    candidates: list[Tenant] = []
    for tier in tiers:
        candidates += [tenant for tenant in tier if tenant not in candidates]
        choices = [found for gpu in gpus if (found := fewest_to_go(request, gpu, candidates)) is not None]
        if len(choices) >= request.count:
            choices.sort(key=lambda tenants: (len(tenants), [candidates.index(tenant) for tenant in tenants]))
            return [tenant for tenant in candidates if any(tenant in chosen for chosen in choices[: request.count])]
    roomiest = sorted(gpus, key=lambda gpu: -gpu.without(candidates).likely.free_mib)[: request.count]
    return [tenant for tenant in candidates if any(tenant in gpu.neighbours for gpu in roomiest)]


def fewest_to_go(request: VramRequest, gpu: GpuAfterStop, candidates: Sequence[Tenant]) -> list[Tenant] | None:
    """On one card."""
    return fewest(
        [tenant for tenant in candidates if tenant in gpu.neighbours],
        lambda tenant: tenant.claim_mib[gpu.card.uuid],
        lambda gone: request.has_room(gpu.without(gone)),
    )


def fewest(
    candidates: Sequence[T], size: Callable[[T], int], is_enough: Callable[[Sequence[T]], bool]
) -> list[T] | None:
    """Of equally small sets that are enough, the one with the earliest candidates. None if all are not enough."""

    def largest(among: Sequence[T], count: int) -> list[T]:
        return sorted(among, key=size, reverse=True)[:count]

    count = next((count for count in range(len(candidates) + 1) if is_enough(largest(candidates, count))), None)
    if count is None:
        return None
    chosen: list[T] = []
    for index, candidate in enumerate(candidates):
        still_open = count - len(chosen) - 1
        if still_open >= 0 and is_enough([*chosen, candidate, *largest(candidates[index + 1 :], still_open)]):
            chosen.append(candidate)
    return chosen
