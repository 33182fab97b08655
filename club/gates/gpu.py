"""The weights are on the chosen cards. llama-server falls back to the CPU with only a warning."""

from club.errors import ClubError
from club.gates.context import Subject
from club.gates.verdicts import Fail, Skip, Unsure
from club.rig.cards import read_cards

# Engines keep the token embeddings, and any unused vision tower, off the card.
_SHARE_OF_WEIGHTS = 0.75


def gpu(subject: Subject) -> str:
    seat = subject.seat
    if seat is None or not seat.cards:
        raise Skip("it runs on the CPU (gpu=none)" if seat else "club did not start this server")
    try:
        cards = [card for card in read_cards().working if card.uuid in seat.cards]
    except ClubError as error:
        raise Unsure(str(error), error.problem.hint) from None
    pids, wanted = seat.pids(), seat.weights_mib * _SHARE_OF_WEIGHTS / len(seat.cards)
    if len(cards) < len(seat.cards):
        raise Fail("One of its cards can no longer be read.", "See whether `nvidia-smi` works.")
    total, is_ours = 0, True
    for card in cards:
        held = card.held_by(pids)
        if held is None:  # as under WSL2
            is_ours &= card.uuid in seat.free_before
            held = max(0, seat.free_before.get(card.uuid, card.total_mib) - card.free_mib)
        if held < wanted:
            raise Fail(
                f"Use of {card} rose by {held:,} MiB, for {seat.weights_mib:,} MiB of weights: they are not on it.",
                "Check the driver against the image's CUDA. If you offload on purpose, add --set skip_gates=gpu.",
            )
        total += held
    if not is_ours:
        raise Skip(f"{total:,} MiB are in use, but the driver does not say by whom")
    return f"it holds {total:,} MiB of VRAM, for {seat.weights_mib:,} MiB of weights"
