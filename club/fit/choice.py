"""Chooses cards and judges their memory. Pure: it is given what was read, and reads nothing."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from club.engines.memory import GpuMemory
from club.errors import ClubError, Problem
from club.rig.cards import Card, Cards


@dataclass(frozen=True)
class GpuAfterStop:
    """A card as it will be once the outgoing stacks have stopped."""

    card: Card
    released_mib: int | None  # None: they use it, but the driver does not say how much
    guessed_mib: int = 0  # what they are known to need, used in that case

    @property
    def certain_mib(self) -> int:
        return self.card.free_mib + (self.released_mib or 0)

    @property
    def possible_mib(self) -> int:
        if self.released_mib is not None:
            return self.certain_mib
        return self.card.total_mib

    @property
    def likely(self) -> GpuMemory:
        guess = self.guessed_mib if self.released_mib is None else 0
        return GpuMemory(self.card.total_mib, min(self.card.total_mib, self.certain_mib + guess))

    @property
    def at_best(self) -> GpuMemory:
        return GpuMemory(self.card.total_mib, self.possible_mib)


def after_stop(
    cards: Sequence[Card], outgoing: Mapping[str, Collection[int]], needs: Mapping[str, int] | None = None
) -> list[GpuAfterStop]:
    """`outgoing` gives, by card UUID, the processes of the outgoing stacks that were handed that card."""
    found = []
    for card in cards:
        released = card.held_by(outgoing[card.uuid]) if card.uuid in outgoing else 0
        found.append(GpuAfterStop(card, released, (needs or {}).get(card.uuid, 0)))
    return found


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
