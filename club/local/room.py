"""Decides which stacks leave, so that another has its port and its memory. Pure.

A stack is *replaced* because of the command, whatever the cards hold. It is *evicted* only to make room.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from club.backend.options import SwitchOptions
from club.fit.gpus import GpuSnapshot
from club.fit.placement import Placement, VramRequest
from club.fit.rig_facts import RigFacts
from club.fit.tenants import Tenant
from club.local.ports import holders_of
from club.rig.containers import Port
from club.stacks.stack import Stack
from club.variants.resolved import ResolvedVariant


@dataclass(frozen=True)
class Room:
    leaving: frozenset[str]  # the keys of the stacks that are replaced or evicted
    gpus: GpuSnapshot  # once those have stopped
    placements: Sequence[Placement]


def room_for_switch(
    rig: RigFacts, resolved: ResolvedVariant, request: VramRequest, port: Port | None, options: SwitchOptions
) -> Room:
    """`port` is None if any free one will do."""
    replaced = {stack.key for stack in holders_of(port, rig.stacks)} if port else set()
    if not options.keep:
        replaced |= rig.snapshot.state.current.keys() - {stack.key for stack in rig.stacks if stack.spec.pin}
    if resolved.settings.on_cpu:
        return Room(frozenset(replaced), rig.gpus, [Placement(request)])
    # Without --keep, club-3090's stacks do not count as neighbours. But a card that none of them needs is preferred.
    theirs = [] if options.keep else rig.club3090_stacks
    avoided = [card for stack in theirs if stack.port != resolved.settings.port for card in stack.container.cards]
    gpus = rig.gpus_without([*replaced, *(stack.key for stack in theirs)])
    gpus = gpus.making_room(request, _eviction_tiers(rig, options, resolved.settings.task))
    earlier = earlier_stack(rig, request.variant, replaced)
    placement = gpus.place_leaving_room(request, rig.awaited, earlier.container.cards if earlier else (), avoided)
    return Room(frozenset(replaced | _evicted(rig, gpus, [placement])), gpus, [placement])


def earlier_stack(rig: RigFacts, variant: str, leaving: Collection[str]) -> Stack | None:
    """Of the same variant. The new one copies its choices, so that a repeated switch changes nothing, or wakes it."""
    candidates = [*rig.snapshot.sleeping, *(stack for stack in rig.stacks if stack.key in leaving)]
    return next((stack for stack in reversed(candidates) if stack.variant == variant), None)


def _eviction_tiers(rig: RigFacts, options: SwitchOptions, task: str) -> list[list[Tenant]]:
    """The least missed come first. In a switch by hand, only stacks that do not run are evicted."""
    current = rig.snapshot.state.current
    terms = options.gateway_terms
    if not (terms and terms.is_on_demand):
        return _stopped_then_all(rig, current)[:1]
    by_hand = [key for key in current if rig.snapshot.state_of(key).is_stopped_by_hand]
    idle = [key for key in terms.evictable if key not in by_hand]
    theirs = rig.club3090_stacks if task == "chat" else []  # they chat, so they make way only for a model that does
    busy = [*terms.evictable_busy, *(stack.key for stack in theirs)]
    # A stack that was stopped by hand is never evicted on demand. It is here so that the refusal can name it.
    return [*_stopped_then_all(rig, idle), _unpinned(rig, busy), _unpinned(rig, by_hand)]


def _stopped_then_all(rig: RigFacts, keys: Iterable[str]) -> list[list[Tenant]]:
    unpinned = _unpinned(rig, keys)
    return [[tenant for tenant in unpinned if not tenant.is_running], unpinned]


def _unpinned(rig: RigFacts, keys: Iterable[str]) -> list[Tenant]:
    return [tenant for tenant in rig.tenants_of(keys) if not tenant.is_pinned]


def _evicted(rig: RigFacts, gpus: GpuSnapshot, placements: Sequence[Placement]) -> set[str]:
    """The stacks on the chosen cards that are not among the neighbours."""
    cards = {uuid for placement in placements for uuid in placement.uuids}
    on_cards = (stack.key for stack in rig.stacks if cards & set(stack.container.cards))
    return {key for key in on_cards if rig.tenants[key] not in gpus.neighbours}


def room_for_restart(rig: RigFacts, incoming: Sequence[Stack]) -> Room:
    """For a rollback, or for a current stack that starts again. The room of that one was kept, so it evicts none."""
    current = rig.snapshot.state.current
    keys = {stack.key for stack in incoming}
    ours = rig.snapshot.existing(current)
    on_ports = [holder for stack in incoming for port in stack.container.ports for holder in holders_of(port, ours)]
    replaced = {key for key, entry in current.items() if key in keys or keys & set(entry.replaced)}
    replaced |= {stack.key for stack in on_ports if not stack.spec.pin}
    gpus = rig.gpus_without(replaced)
    had_room = keys <= current.keys()
    placements = []
    for stack in (stack for stack in incoming if stack.container.cards):
        tenant = rig.tenants.get(stack.key)
        request = VramRequest.to_restart(stack, tenant)
        if had_room:
            placements.append(replace(gpus, neighbours=()).place(request))
            continue
        gpus = gpus.making_room(request, _stopped_then_all(rig, current))
        placements.append(gpus.place(request))
        gpus = gpus.beside(tenant) if tenant else gpus
    return Room(frozenset(replaced | _evicted(rig, gpus, placements)), gpus, placements)
