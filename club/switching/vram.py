"""Waits for VRAM to come back after a stop."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from club.base.progress import Progress
from club.base.waiting import wait_until
from club.errors import ClubError
from club.fit import choice
from club.fit.placement import Placement
from club.rig.cards import read_cards
from club.rig.host import process_name
from club.stacks.stack import Stack

_NOISE_MIB = 256  # a desktop's use moves by about this much


def await_release(placement: Placement, limit_s: float, progress: Progress, force: bool) -> None:
    """Memory comes back a moment after a container exits. Raises ClubError if too little does."""
    gpus, request = placement.gpus, placement.request
    goals = {gpu.card.uuid: _goal_mib(gpu, request.need_mib) for gpu in gpus if gpu.released_mib != 0}
    if not goals:
        return
    now: list[choice.GpuAfterStop] = []

    def returned() -> bool:
        now[:] = [choice.GpuAfterStop(card, 0) for card in choice.allowed(read_cards(), list(goals))]
        return all(gpu.certain_mib >= goals[gpu.card.uuid] for gpu in now)

    if wait_until(returned, limit_s, lambda waited: progress.working("Waiting for VRAM", f"{waited:.0f} s")):
        return
    for gpu in now:
        if gpu.certain_mib < request.need_mib and not force:
            problem = choice.shortage(
                gpu, request.need_mib, request.variant, choice.holders(gpu.card, (), process_name)
            )
            raise ClubError("vram_not_released", f"{limit_s:g} s after the stop, {problem.message}", problem.hint)
    progress.warn("Less VRAM came back than the old stack held.")


def _goal_mib(gpu: choice.GpuAfterStop, need_mib: int) -> int:
    """All that was held, where that is known: vLLM sizes its cache by what is free at its start."""
    if gpu.released_mib is None:
        return need_mib
    return max(min(need_mib, gpu.certain_mib), gpu.certain_mib - _NOISE_MIB)


def await_need(stack: Stack, free_before: Mapping[str, int], progress: Progress) -> None:
    """For a rollback, which goes ahead whatever the answer: there is nothing better to start."""

    def goal_mib(uuid: str) -> int:
        return free_before[uuid] - _NOISE_MIB if uuid in free_before else stack.spec.vram_mib

    def enough() -> bool:
        cards = choice.allowed(read_cards(), stack.container.cards)
        return all(card.free_mib >= goal_mib(card.uuid) for card in cards)

    if stack.container.cards:
        with suppress(ClubError):
            wait_until(enough, stack.spec.release_timeout, lambda _: progress.working("Waiting for VRAM"))


def free_now(stacks: Sequence[Stack]) -> dict[str, int]:
    """MiB by card, for the gpu gate to compare with."""
    if not any(stack.container.cards for stack in stacks):
        return {}
    return {card.uuid: card.free_mib for card in read_cards().working}
