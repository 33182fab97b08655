"""Decides what a switch or rollback stops, starts and falls back to. Pure: it reads and changes nothing."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from club.backend.options import SwitchOptions
from club.errors import Problem
from club.fit.driver import cuda_problem
from club.fit.gpus import GpuSnapshot
from club.fit.placement import Placement, VramRequest
from club.fit.rig_facts import RigFacts
from club.fit.tenants import Tenant
from club.rig.containers import Port
from club.rig.runtime import Image
from club.stacks.snapshot import Snapshot
from club.stacks.stack import Stack, names
from club.variants.card_variables import SKIP_CUDA_CHECK, card_mask
from club.variants.resolved import ResolvedVariant
from club.variants.rewrite_compose import published_ports


@dataclass(frozen=True)
class NewStack:
    """A stack that has no container yet."""

    resolved: ResolvedVariant  # with its port, its context and its share of the card settled
    placement: Placement
    image: Image | None  # None if it is not downloaded
    cuda_problem: Problem | None
    as_asked: ResolvedVariant

    @property
    def port(self) -> Port:
        return Port(self.resolved.settings.bind, self.resolved.settings.port)

    @property
    def ports(self) -> list[Port]:
        service = self.resolved.service
        return list(published_ports(service, self.resolved.settings)) if service else [self.port]

    @property
    def variables(self) -> Mapping[str, str]:
        """For the container, besides the setting `env`."""
        mask = card_mask(self.resolved, [gpu.card.index for gpu in self.placement.gpus])
        return mask | SKIP_CUDA_CHECK if self.cuda_problem else mask


@dataclass(frozen=True)
class Plan:
    name: str
    snapshot: Snapshot
    gpus: GpuSnapshot
    leaving: tuple[str, ...]  # the keys of the stacks that are replaced, running or not
    restore: tuple[str, ...]  # what must serve again if the switch fails
    previous: tuple[str, ...]  # what a later `club rollback` returns to
    placements: Sequence[Placement]
    new: NewStack | None = None  # for a switch
    restarted: Sequence[Stack] = ()  # for a rollback
    rig_problem: Problem | None = None  # why the stacks could not be read

    @property
    def has_docker(self) -> bool:
        return self.rig_problem is None

    @property
    def outgoing(self) -> list[Stack]:
        return self.snapshot.holding_port(self.leaving)


def plan_switch(
    rig: RigFacts,
    resolved: ResolvedVariant,
    request: VramRequest,
    image: Image | None,
    options: SwitchOptions,
    free_ports: Iterable[int],
) -> Plan:
    """`free_ports` are for a variant that names no port, the best first. Nothing outside `rig` holds them."""
    state = rig.snapshot.state
    stacks = {**rig.snapshot.stacks, **{stack.key: stack for stack in rig.club3090_stacks}}
    snapshot = replace(rig.snapshot, stacks=stacks)
    present = [*snapshot.existing(state.current), *rig.club3090_stacks]
    number = _settled_port(resolved, present, options)
    on_port = [] if number is None else _holding(Port(resolved.settings.bind, number), present)
    gone = [stack.key for stack in present if stack in on_port or not (options.keep or stack.spec.pin)]
    twins = [stack for stack in (*snapshot.sleeping, *snapshot.existing(gone)) if stack.variant == request.variant]
    gpus = rig.gpus
    placement = Placement(request)
    if not resolved.settings.on_cpu:
        gpus, placement = _place(rig, request, resolved.settings.port, gone, twins, options)
    # club-3090's stacks, and those that are evicted, go only if they are on a card that was chosen.
    on_cards = [stack.key for stack in present if set(placement.uuids) & set(stack.container.cards)]
    evicted = [key for key in on_cards if rig.tenants.get(key) not in gpus.neighbours]
    replaced = [key for key in state.current if not (options.keep or (key in stacks and stacks[key].spec.pin))]
    going = {*replaced, *evicted, *(stack.key for stack in on_port)}
    if number is None:
        number = _free_port(resolved, [stack for stack in present if stack.key not in going], free_ports, options.keep)
        going |= {stack.key for stack in _holding(Port(resolved.settings.bind, number), rig.club3090_stacks)}
    leaving = tuple(key for key in (*state.current, *(stack.key for stack in rig.club3090_stacks)) if key in going)
    too_old = None if resolved.settings.on_cpu else cuda_problem(resolved, image, rig.gpus.cards)
    settled = placement.settle(resolved, twins[-1].spec if twins else None).with_settings(port=number)
    return Plan(
        name=resolved.variant.name,
        snapshot=snapshot,
        gpus=gpus,
        leaving=leaving,
        restore=state.last_good([stack.key for stack in snapshot.holding_port(leaving)], stacks),
        previous=state.last_good(leaving, stacks),
        placements=[placement],
        new=NewStack(settled, placement, image, too_old, resolved),
        rig_problem=rig.problem,
    )


def _holding(port: Port, stacks: Sequence[Stack]) -> list[Stack]:
    return [stack for stack in stacks if any(map(port.collides, stack.container.ports))]


def _settled_port(resolved: ResolvedVariant, present: Sequence[Stack], options: SwitchOptions) -> int | None:
    """The port that the new stack takes, whoever has it. None if any free one will do."""
    settings = resolved.settings
    if resolved.names_port:
        return settings.port
    for stack in reversed(present):
        if stack.variant == resolved.variant.name and (options.keep or stack.spec.pin):
            return stack.port
    if options.is_on_demand and settings.on_cpu and settings.task == "chat":
        for stack in reversed(present):  # RAM is not planned, so chat models on the CPU take turns
            if stack.spec.task == "chat" and not (stack.container.cards or stack.spec.pin):
                return stack.port
    return None


def _free_port(resolved: ResolvedVariant, staying: Sequence[Stack], free_ports: Iterable[int], keep: bool) -> int:
    """Clients look for the chat model on the usual port, so a side stack with another task leaves that one free."""
    settings = resolved.settings
    is_side_stack = settings.task != "chat" and (keep or settings.pin)
    rivals = [stack for stack in staying if keep or stack.is_ours]
    for number in free_ports if keep else chain([settings.port], free_ports):
        if not (_holding(Port(settings.bind, number), rivals) or (is_side_stack and number == settings.port)):
            return number
    return settings.port


def _place(
    rig: RigFacts, request: VramRequest, port: int, gone: Sequence[str], twins: Sequence[Stack], options: SwitchOptions
) -> tuple[GpuSnapshot, Placement]:
    """Prefers the cards that this variant already has, so that a repeated switch changes nothing."""
    same = [card for stack in twins for card in stack.container.cards]
    elsewhere = [stack for stack in rig.club3090_stacks if stack.port != port]
    avoided = [card for stack in elsewhere for card in stack.container.cards]
    gpus = rig.gpus_without(gone).making_room(request, _evictable(rig, options))
    return gpus, gpus.place_leaving_room(request, rig.awaited, same, avoided)


def _evictable(rig: RigFacts, options: SwitchOptions) -> list[list[Tenant]]:
    """In tiers, the least missed first. In a switch by hand, only stopped stacks make way."""

    def unpinned(keys: Iterable[str]) -> list[Tenant]:
        return [tenant for tenant in rig.tenants_of(keys) if not tenant.is_pinned]

    def stopped(keys: Iterable[str]) -> list[Tenant]:
        return [tenant for tenant in unpinned(keys) if not tenant.is_running]

    current = rig.snapshot.state.current
    terms = options.gateway_terms
    if not (terms and terms.is_on_demand):
        return [stopped(current)]
    by_hand = [key for key in current if rig.snapshot.state_of(key).is_stopped_by_hand]
    idle = [key for key in terms.evictable if key not in by_hand]
    busy = [*terms.evictable_busy, *(stack.key for stack in rig.club3090_stacks)]
    return [stopped(idle), unpinned(idle), unpinned(busy), unpinned(by_hand)]  # the terms refuse the last, by name


def plan_rollback(rig: RigFacts, incoming: Sequence[Stack]) -> Plan:
    """Also for a current stack that is started again. Its room was kept for it, so then no other stack is touched."""
    snapshot = rig.snapshot
    state = snapshot.state
    keys = [stack.key for stack in incoming]
    going = {key for key in state.current if _is_in_the_way(snapshot, key, incoming)}
    gpus = rig.gpus_without(going)
    if all(key in state.current for key in keys):
        gpus = replace(gpus, neighbours=())
    unpinned = [tenant for tenant in rig.tenants_of(state.current) if not tenant.is_pinned]
    tiers = [[tenant for tenant in unpinned if not tenant.is_running], unpinned]
    placements = []
    for stack in (stack for stack in incoming if stack.container.cards):
        tenant = rig.tenants.get(stack.key)
        request = VramRequest.to_restart(stack, tenant)
        with_room = gpus.making_room(request, tiers)
        going |= {each.stack.key for each in gpus.neighbours if each.stack and each not in with_room.neighbours}
        placements.append(with_room.place(request))
        gpus = with_room.beside(tenant) if tenant else with_room
    leaving = tuple(key for key in state.current if key in going)
    # A current stack that is only started again keeps what it had replaced.
    own_past = [earlier for key in keys if key in state.current for earlier in state.current[key].replaced]
    return Plan(
        name=names(incoming),
        snapshot=snapshot,
        gpus=gpus,
        leaving=leaving,
        restore=tuple(stack.key for stack in snapshot.holding_port(leaving)),
        previous=tuple(key for key in (*state.last_good(leaving, snapshot.stacks), *own_past) if key not in keys),
        placements=placements,
        restarted=incoming,
    )


def _is_in_the_way(snapshot: Snapshot, key: str, incoming: Sequence[Stack]) -> bool:
    """Whether this current stack had replaced one of `incoming`, or has one of their ports and is not pinned."""
    keys = {stack.key for stack in incoming}
    if key in keys or keys & set(snapshot.state.current[key].replaced):
        return True
    unpinned = [stack for stack in snapshot.existing([key]) if not stack.spec.pin]
    return any(_holding(port, unpinned) for stack in incoming for port in stack.container.ports)
