"""Waits for VRAM to come back after a stop."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from club.base.waiting import wait_until
from club.errors import ClubError
from club.fit import choice
from club.fit.gpus import GpuSnapshot
from club.fit.placement import Placement
from club.rig.cards import Card
from club.rig.host import Host
from club.stacks.session import Session
from club.stacks.stack import Stack

NOISE_MIB = 256  # a desktop's use moves by about this much


def wait_for_release(session: Session, placement: Placement, limit_s: float, force: bool) -> None:
    """Memory comes back a moment after a container exits. Raises ClubError if too little does."""
    need_mib = placement.request.need_mib
    goals = {gpu.card.uuid: _goal_mib(gpu, need_mib) for gpu in placement.gpus if gpu.released_mib != 0}
    if wait_for(session, goals, limit_s):
        return
    for card in _read(session.host, goals):
        if card.free_mib < need_mib and not force:
            holders = choice.holders(card, (), session.host.process_name)
            problem = choice.shortage(choice.GpuAfterStop(card), need_mib, placement.request.variant, holders)
            raise ClubError("vram_not_released", f"{limit_s:g} s after the stop, {problem.message}", problem.hint)
    session.progress.warn("Less VRAM came back than the old stack held.")


def _goal_mib(gpu: choice.GpuAfterStop, need_mib: int) -> int:
    """All that was held, where that is known: vLLM sizes its cache by what is free when it starts."""
    if gpu.released_mib is None:
        return need_mib
    return max(min(need_mib, gpu.certain_mib), gpu.certain_mib - NOISE_MIB)


def confirm_release(session: Session, before: GpuSnapshot, limit_s: float) -> int | None:
    """How many MiB came back after a stop. Raises ClubError if the stacks' memory did not."""
    gpus = choice.after_stop(before.working, before.outgoing_pids, before.outgoing_mib)
    gpus = [gpu for gpu in gpus if gpu.card.uuid in before.outgoing_pids]
    if not gpus:
        return None
    goals = {gpu.card.uuid: gpu.likely.free_mib - NOISE_MIB for gpu in gpus}
    wait_for(session, goals, limit_s)
    cards = _read(session.host, goals)
    for card in (card for card in cards if card.free_mib < goals[card.uuid]):
        holders = choice.holders(card, (), session.host.process_name)
        message = f"It is stopped, but after {limit_s:g} s {card} has only {card.free_mib:,} MiB free."
        raise ClubError("vram_not_released", f"{message} Held by: {holders or 'unknown'}.", "See `nvidia-smi`.")
    return sum(card.free_mib for card in cards) - sum(gpu.card.free_mib for gpu in gpus)


def wait_before_restart(session: Session, stack: Stack, free_before: Mapping[str, int]) -> None:
    """For an undo, which goes ahead either way: there is nothing better to start."""
    goals = {
        uuid: free_before[uuid] - NOISE_MIB if uuid in free_before else stack.spec.vram_mib
        for uuid in stack.container.cards
    }
    with suppress(ClubError):
        wait_for(session, goals, stack.spec.release_timeout)


def wait_for(session: Session, goals: Mapping[str, int], limit_s: float) -> bool:
    """Until each of these cards has so many MiB free."""
    if not goals:
        return True

    def is_free() -> bool:
        return all(card.free_mib >= goals.get(card.uuid, 0) for card in _read(session.host, goals))

    return wait_until(is_free, limit_s, lambda waited: session.progress.working("Waiting for VRAM", f"{waited:.0f} s"))


def _read(host: Host, goals: Mapping[str, int]) -> list[Card]:
    return choice.allowed(host.read_cards(), list(goals))


def free_mib(host: Host, stacks: Sequence[Stack]) -> dict[str, int]:
    """By card, for the gpu gate to compare with."""
    if not any(stack.container.cards for stack in stacks):
        return {}
    return {card.uuid: card.free_mib for card in host.read_cards().working}
