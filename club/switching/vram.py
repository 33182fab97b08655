"""Reads the cards for a switch: before it, to choose and refuse; after the stop, to wait."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from club.errors import ClubError, Problem
from club.progress import Progress
from club.rig.cards import read_cards
from club.rig.daemon import Daemon
from club.rig.host import process_name
from club.switching import plan
from club.switching.stack import Stack
from club.waiting import wait_until

_NOISE_MIB = 256  # a desktop's use moves by about this much


@dataclass(frozen=True)
class Demand:
    variant: str
    wanted: Sequence[str]  # the setting `gpu`
    count: int
    need_mib: int  # on each card; less is refused
    comfort_mib: int = 0  # less gets a warning
    advice: str = ""  # what would need less


@dataclass(frozen=True)
class Placement:
    rooms: list[plan.Room] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    shortages: list[Problem] = field(default_factory=list)  # problems that --force overrides
    warnings: list[str] = field(default_factory=list)

    @property
    def uuids(self) -> list[str]:
        return [room.card.uuid for room in self.rooms]


def place(
    daemon: Daemon | None,
    demand: Demand,
    outgoing: Sequence[Stack] = (),
    preferred: Collection[str] = (),
    avoided: Collection[str] = (),
) -> Placement:
    try:
        cards = read_cards()
        candidates = plan.allowed(cards, demand.wanted)
    except ClubError as error:
        return Placement(problems=[error.problem])
    if len(candidates) < demand.count:
        if cards.broken:
            return Placement(problems=[broken.error.problem for broken in cards.broken])
        message = f"{demand.variant} needs {demand.count} card(s), and {len(candidates)} can be used."
        return Placement(problems=[Problem("too_few_cards", message, "`club list` shows what else there is.")])
    pids: dict[str, set[int]] = {}
    for stack in outgoing:
        for uuid in stack.container.cards:
            pids.setdefault(uuid, set()).update(daemon.pids(stack.container) if daemon else ())
    ours = set().union(*pids.values())
    chosen = plan.choose(plan.rooms(candidates, pids), demand.count, demand.need_mib, preferred, avoided)
    placement = Placement(chosen, warnings=[f"{b.error} It is left out. {b.error.problem.hint}" for b in cards.broken])
    if len({room.card.name for room in chosen}) > 1:
        placement.warnings.append("These cards are of different models: one worker may die and hang the others.")
    for room in chosen:
        if room.possible_mib < demand.need_mib:
            placement.shortages.append(plan.shortage(room, demand.need_mib, demand.variant, ours, process_name))
        elif room.released_mib is None and room.certain_mib < demand.comfort_mib:
            placement.warnings.append(
                f"The driver does not say how much of {room.card} the running stack holds, as under WSL2."
                " Free memory will be measured again after the stop."
            )
        elif room.certain_mib < demand.comfort_mib:
            placement.warnings.append(
                f"{room.card} will have {room.certain_mib:,} MiB free, and {demand.variant} is safe from"
                f" {demand.comfort_mib:,}. {demand.advice}"
            )
    return placement


def await_release(rooms: Sequence[plan.Room], demand: Demand, limit_s: float, progress: Progress, force: bool) -> None:
    """Memory comes back a moment after a container exits. Raises ClubError if too little does."""
    goals = {room.card.uuid: _goal_mib(room, demand.need_mib) for room in rooms if room.released_mib != 0}
    if not goals:
        return
    now: list[plan.Room] = []

    def returned() -> bool:
        now[:] = [plan.Room(card, 0) for card in plan.allowed(read_cards(), list(goals))]
        return all(room.certain_mib >= goals[room.card.uuid] for room in now)

    if wait_until(returned, limit_s, lambda waited: progress.working("Waiting for VRAM", f"{waited:.0f} s")):
        return
    for room in now:
        if room.certain_mib < demand.need_mib and not force:
            problem = plan.shortage(room, demand.need_mib, demand.variant, (), process_name)
            raise ClubError("vram_not_released", f"{limit_s:g} s after the stop, {problem.message}", problem.hint)
    progress.warn("Less VRAM came back than the old stack held.")


def _goal_mib(room: plan.Room, need_mib: int) -> int:
    """All that was held, where that is known: vLLM sizes its cache by what is free at its start."""
    if room.released_mib is None:
        return need_mib
    return max(min(need_mib, room.certain_mib), room.certain_mib - _NOISE_MIB)


def await_need(stack: Stack, progress: Progress) -> None:
    """For a rollback, which goes ahead whatever the answer: there is nothing better to start."""

    def enough() -> bool:
        cards = plan.allowed(read_cards(), stack.container.cards)
        return all(card.free_mib >= stack.expected.vram_mib for card in cards)

    if stack.container.cards:
        with suppress(ClubError):
            wait_until(enough, stack.expected.release_timeout, lambda _: progress.working("Waiting for VRAM"))


def free_now(stacks: Sequence[Stack]) -> dict[str, int]:
    """MiB by card, for the gpu gate to compare with."""
    if not any(stack.container.cards for stack in stacks):
        return {}
    return {card.uuid: card.free_mib for card in read_cards().working}
