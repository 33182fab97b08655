"""The weights are on the chosen cards. llama-server falls back to the CPU with only a warning."""

from typing import NoReturn

from club.engines.failures import HOST_FAILURES, recognise
from club.errors import ClubError
from club.gates.context import GateContext, PodFacts
from club.gates.verdicts import Fail, Inconclusive, Skip

# Engines keep some weights off the card, such as an unused vision tower.
_SHARE_OF_WEIGHTS = 0.75


def gpu(context: GateContext) -> str:
    container = context.container
    if isinstance(container, PodFacts):
        _judge_by_log(container)
    if container is None or not container.cards:
        raise Skip("it runs on the CPU (gpu=none)" if container else "club did not start this server")
    try:
        cards = [card for card in container.read_cards().working if card.uuid in container.cards]
    except ClubError as error:
        raise Inconclusive(str(error), error.problem.hint) from None
    pids = container.pids()
    wanted = container.weights_mib * _SHARE_OF_WEIGHTS / len(container.cards)
    if len(cards) < len(container.cards):
        raise Fail("One of its cards can no longer be read.", "See whether `nvidia-smi` works.")
    total = 0
    is_ours = True
    for card in cards:
        held = card.held_by(pids)
        if held is None:  # as under WSL2
            is_ours &= card.uuid in container.free_before
            held = max(0, container.free_before.get(card.uuid, card.total_mib) - card.free_mib)
        if held < wanted:
            raise Fail(
                f"The weights ({container.weights_mib:,} MiB) are not on {card}: its memory use rose by {held:,} MiB.",
                "Check the driver against the image's CUDA. To keep layers in RAM, use the setting offload.",
            )
        total += held
    if not is_ours:
        raise Skip(f"{total:,} MiB are in use, but the driver does not say by whom")
    return f"it holds {total:,} MiB of VRAM, for {container.weights_mib:,} MiB of weights"


def _judge_by_log(pod: PodFacts) -> NoReturn:
    """A cluster does not tell what a card holds, so this can only fail or skip."""
    if not pod.has_cards:
        raise Skip("it runs on the CPU (gpu=none)")
    if recognise(pod.boot_log(), [known for known in HOST_FAILURES if known.code in ("no_cuda", "cpu_fallback")], ""):
        raise Fail("The engine runs on the CPU.", "If that is on purpose, add --set gpu=none.")
    raise Skip("its log shows no fallback to the CPU; VRAM is not measured on a cluster")
