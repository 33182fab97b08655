"""Decides what a switch or rollback stops, starts and falls back to. Pure: it reads and changes nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from club.errors import Problem
from club.fit.driver import cuda_problem
from club.fit.gpus import GpuSnapshot
from club.fit.placement import Placement, VramRequest
from club.fit.rig_facts import RigFacts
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

    resolved: ResolvedVariant  # with a number in place of context=auto
    placement: Placement
    image: Image | None  # None if it is not downloaded
    cuda_problem: Problem | None
    has_auto_context: bool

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
    rig: RigFacts, resolved: ResolvedVariant, request: VramRequest, image: Image | None, keep: bool
) -> Plan:
    state = rig.snapshot.state
    current = rig.snapshot.existing(state.current)
    port = Port(resolved.settings.bind, resolved.settings.port)
    on_port = [stack for stack in (*current, *rig.club3090_stacks) if any(map(port.collides, stack.container.ports))]
    placement = Placement(request) if resolved.settings.on_cpu else _place(rig, request, on_port, keep)

    def in_the_way(stacks: Sequence[Stack]) -> list[str]:
        cards = set(placement.uuids)
        return [stack.key for stack in stacks if stack in on_port or cards & set(stack.container.cards)]

    leaving = (*(in_the_way(current) if keep else state.current), *in_the_way(rig.club3090_stacks))
    stacks = {**rig.snapshot.stacks, **{stack.key: stack for stack in rig.club3090_stacks}}
    snapshot = replace(rig.snapshot, stacks=stacks)
    too_old = None if resolved.settings.on_cpu else cuda_problem(resolved, image, rig.gpus.cards)
    sized = placement.with_auto_context(resolved)
    return Plan(
        name=resolved.variant.name,
        snapshot=snapshot,
        gpus=rig.gpus,
        leaving=leaving,
        restore=state.last_good([stack.key for stack in snapshot.holding_port(leaving)], stacks),
        previous=state.last_good(leaving, stacks),
        placements=[placement],
        new=NewStack(sized, placement, image, too_old, resolved.has_auto_context),
        rig_problem=rig.problem,
    )


def _place(rig: RigFacts, request: VramRequest, on_port: Sequence[Stack], keep: bool) -> Placement:
    """Prefers the cards that this variant already has, so that a repeated switch changes nothing."""
    same = [card for stack in on_port if stack.variant == request.variant for card in stack.container.cards]
    may_stay = [*rig.club3090_stacks, *(rig.snapshot.running if keep else ())]
    avoided = [card for stack in may_stay if stack not in on_port for card in stack.container.cards]
    return rig.gpus.place(request, same, avoided)


def replaced_by_rollback(snapshot: Snapshot, incoming: Sequence[Stack]) -> tuple[str, ...]:
    """The stacks that had replaced `incoming`, or that hold one of their cards or ports."""
    keys = {stack.key for stack in incoming}
    overlapping = [stack.key for stack in snapshot.stacks.values() if any(map(stack.shares_with, incoming))]
    current = snapshot.state.current
    return tuple(key for key, entry in current.items() if key in overlapping or keys & set(entry.replaced))


def plan_rollback(snapshot: Snapshot, gpus: GpuSnapshot, incoming: Sequence[Stack]) -> Plan:
    state = snapshot.state
    keys = [stack.key for stack in incoming]
    leaving = replaced_by_rollback(snapshot, incoming)
    # A current stack that is only started again keeps what it had replaced.
    own_past = [earlier for key in keys if key in state.current for earlier in state.current[key].replaced]
    requests = [
        VramRequest(stack.variant, stack.container.cards, len(stack.container.cards), stack.spec.vram_mib)
        for stack in incoming
        if stack.container.cards
    ]
    return Plan(
        name=names(incoming),
        snapshot=snapshot,
        gpus=gpus,
        leaving=leaving,
        restore=tuple(stack.key for stack in snapshot.holding_port(leaving)),
        previous=tuple(key for key in (*state.last_good(leaving, snapshot.stacks), *own_past) if key not in keys),
        placements=[gpus.place(request) for request in requests],
        restarted=incoming,
    )
