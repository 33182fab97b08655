"""Chooses cards and judges their memory. Pure: it is given what was read, and reads nothing."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from club.engines.memory import GpuMemory
from club.errors import ClubError, Problem
from club.fit.tenants import Tenant
from club.rig.cards import Card, Cards


@dataclass(frozen=True)
class GpuAfterStop:
    """A card as it will be once the outgoing stacks have stopped."""

    card: Card
    outgoing_pids: frozenset[int] | None = None  # None if no outgoing stack runs on it
    guessed_mib: int = 0  # what they probably hold, for when the driver does not say
    neighbours: tuple[Tenant, ...] = ()  # those that stay

    @property
    def released_mib(self) -> int | None:
        """None: the outgoing stacks use the card, but the driver does not say how much of it."""
        return 0 if self.outgoing_pids is None else self.card.held_by(self.outgoing_pids)

    @property
    def certain_mib(self) -> int:
        """What the driver will show as free."""
        return self.card.free_mib + (self.released_mib or 0)

    @property
    def possible_mib(self) -> int:
        if self.released_mib is None and not self.neighbours:
            return self.card.total_mib
        return self.likely.free_mib

    @property
    def likely(self) -> GpuMemory:
        uuid = self.card.uuid
        free_mib = self.certain_mib + (self.guessed_mib if self.released_mib is None else 0)
        not_needed_mib = free_mib - sum(tenant.unused_mib(uuid) for tenant in self.neighbours)
        not_claimed_mib = self.card.total_mib - sum(tenant.claim_mib[uuid] for tenant in self.neighbours)
        return GpuMemory(self.card.total_mib, max(0, min(not_needed_mib, not_claimed_mib)), bool(self.neighbours))

    @property
    def at_best(self) -> GpuMemory:
        return replace(self.likely, free_mib=self.possible_mib)

    def without(self, tenants: Collection[Tenant]) -> "GpuAfterStop":
        """If these neighbours were outgoing too."""
        gpu = replace(self, neighbours=tuple(tenant for tenant in self.neighbours if tenant not in tenants))
        for tenant in self.neighbours:
            if tenant in tenants and tenant.pids is not None:
                pids = tenant.pids.union(gpu.outgoing_pids or ())
                gpu = replace(gpu, outgoing_pids=pids, guessed_mib=gpu.guessed_mib + tenant.held_mib[gpu.card.uuid])
        return gpu


def after_stop(
    cards: Sequence[Card], outgoing: Mapping[str, Collection[int]], needs: Mapping[str, int] | None = None
) -> list[GpuAfterStop]:
    """`outgoing` gives, by card UUID, the processes of the outgoing stacks that were handed that card."""
    return [
        GpuAfterStop(card, frozenset(outgoing[card.uuid]), (needs or {}).get(card.uuid, 0))
        if card.uuid in outgoing
        else GpuAfterStop(card)
        for card in cards
    ]


def allowed(cards: Cards, wanted: Sequence[str]) -> list[Card]:
    """Raises ClubError for a card that is not there."""
    if tuple(wanted) == ("auto",):
        return list(cards.working)
    found = []
    for name in wanted:
        for broken in cards.broken:
            if name == str(broken.index):
                raise broken.error
        matching = [card for card in cards.working if name == str(card.index) or card.uuid.startswith(name)]
        if len(matching) != 1:
            if cards.broken and not name.isdigit():
                raise cards.broken[0].error
            present = ", ".join(f"{card.index} ({card.uuid})" for card in cards.working) or "none"
            message = f"{'More than one card matches' if matching else 'There is no card'} {name}."
            raise ClubError("unknown_card", message, f"Set gpu to one of: {present}.")
        found += [card for card in matching if card not in found]
    return found


def choose(
    candidates: Sequence[GpuAfterStop],
    count: int,
    need_mib: int,
    preferred: Collection[str] = (),
    avoided: Collection[str] = (),
) -> list[GpuAfterStop]:
    """The roomiest cards, all of one model if that can be. Among those that are enough, wishes come first."""

    def rank(gpu: GpuAfterStop) -> tuple[bool | int, ...]:
        uuid = gpu.card.uuid
        may_do = gpu.possible_mib >= need_mib
        wishes = (uuid in preferred, uuid not in avoided) if may_do else (False, False)
        return may_do, *wishes, gpu.certain_mib >= need_mib, gpu.possible_mib

    ranked = sorted(candidates, key=rank, reverse=True)  # stable, so a tie goes to the lower index
    for model in dict.fromkeys(gpu.card.name for gpu in ranked):
        alike = [gpu for gpu in ranked if gpu.card.name == model][:count]
        if len(alike) == count and all(gpu.possible_mib >= need_mib for gpu in alike):
            return sorted(alike, key=lambda gpu: gpu.card.index)
    return sorted(ranked[:count], key=lambda gpu: gpu.card.index)


def holders(card: Card, ours: Collection[int], name: Callable[[int], str]) -> str:
    others = sorted((h for h in card.holders or () if h.pid not in ours), key=lambda holder: -(holder.mib or 0))
    return ", ".join(name(h.pid) + (f" {h.mib:,} MiB" if h.mib is not None else "") for h in others[:5])


def free_memory(gpu: GpuAfterStop) -> str:
    figures = f"{gpu.card} has {gpu.certain_mib:,} MiB free of {gpu.card.total_mib:,}"
    return figures + (f", counting {gpu.released_mib:,} that the running stack gives back" if gpu.released_mib else "")


def shortage(
    gpu: GpuAfterStop, need_mib: int, variant: str, held: str, remedy: str | None = None, limit: str = ""
) -> Problem:
    ways = [remedy and f"add {remedy}", held and "stop what holds it", "choose another card with --set gpu=N"]
    fixes = ", ".join(way for way in ways if way)
    return Problem(
        "not_enough_vram",
        f"{variant} needs about {need_mib:,} MiB, and {free_memory(gpu)}.{limit}"
        + (f" Held by: {held}." if held else ""),
        f"{fixes[0].upper()}{fixes[1:]}, or try anyway with --force.",
    )
