"""Decides what a switch or rollback stops, starts and falls back to. Pure: it reads and changes nothing."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from club.backend.options import SwitchOptions
from club.errors import Problem
from club.fit.driver import cuda_problem
from club.fit.gpus import GpuSnapshot
from club.fit.placement import Placement, VramRequest
from club.fit.rig_facts import RigFacts
from club.local.ports import free_port, holders_of, required_port
from club.local.room import earlier_stack, room_for_restart, room_for_switch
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
    unused_ports: Iterable[Port],
) -> Plan:
    """`unused_ports` are for a variant that names no port: those that no other program holds, the best first."""
    sleeper = earlier_stack(rig, request.variant, ())
    if options.is_on_demand and sleeper and not sleeper.spec.vram_share:
        request = replace(request, leaves_room=False)  # as when it fell asleep, so that it can wake
    port = required_port(rig, resolved, options)
    room = room_for_switch(rig, resolved, request, port, options)
    port = port or free_port(rig, resolved, room.leaving, unused_ports, options.keep)
    in_the_way = {stack.key for stack in holders_of(port, rig.club3090_stacks)}
    theirs = {stack.key: stack for stack in rig.club3090_stacks}
    snapshot = replace(rig.snapshot, stacks={**rig.snapshot.stacks, **theirs})
    state = snapshot.state
    leaving = tuple(key for key in (*state.current, *theirs) if key in room.leaving | in_the_way)
    [placement] = room.placements
    earlier = earlier_stack(rig, request.variant, leaving)
    settled = placement.settle(resolved, earlier.spec if earlier else None).with_settings(port=port.number)
    too_old = None if resolved.settings.on_cpu else cuda_problem(resolved, image, rig.gpus.cards)
    return Plan(
        name=resolved.variant.name,
        snapshot=snapshot,
        gpus=room.gpus,
        leaving=leaving,
        restore=state.last_good([stack.key for stack in snapshot.holding_port(leaving)], snapshot.stacks),
        previous=state.last_good(leaving, snapshot.stacks),
        placements=room.placements,
        new=NewStack(settled, placement, image, too_old, resolved),
        rig_problem=rig.problem,
    )


def plan_rollback(rig: RigFacts, incoming: Sequence[Stack]) -> Plan:
    snapshot = rig.snapshot
    state = snapshot.state
    keys = [stack.key for stack in incoming]
    room = room_for_restart(rig, incoming)
    leaving = tuple(key for key in state.current if key in room.leaving)
    # A current stack that is only started again keeps what it had replaced.
    own_past = [earlier for key in keys if key in state.current for earlier in state.current[key].replaced]
    return Plan(
        name=names(incoming),
        snapshot=snapshot,
        gpus=room.gpus,
        leaving=leaving,
        restore=tuple(stack.key for stack in snapshot.holding_port(leaving)),
        previous=tuple(key for key in (*state.last_good(leaving, snapshot.stacks), *own_past) if key not in keys),
        placements=room.placements,
        restarted=incoming,
    )
