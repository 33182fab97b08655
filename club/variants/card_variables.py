"""Container variables that depend on the cards and their driver."""

from collections.abc import Sequence
from types import MappingProxyType

from club.rig.containers import ALL_CARDS, CDI_PREFIX
from club.variants.resolved import ResolvedVariant

# Docker's NVIDIA hook refuses an image for a newer CUDA by itself, which --force could otherwise not override.
SKIP_CUDA_CHECK = MappingProxyType({"NVIDIA_DISABLE_REQUIRE": "1"})


def card_mask(resolved: ResolvedVariant, indices: Sequence[int]) -> dict[str, str]:
    """Keeps the engine to the cards with these indices, and to the order of a compose file's own mask.

    A privileged container sees every card, whichever it was given, and so does any under WSL2.
    """
    if not indices:
        return {}
    asked = resolved.service.cards if resolved.service else None
    in_order = list(indices)
    if asked and asked.mask and set(map(str, indices)) <= set(resolved.settings.gpu):
        in_order.sort(key=lambda index: resolved.settings.gpu.index(str(index)))
    if resolved.on_wsl or (asked and asked.is_privileged):
        positions = in_order
    else:
        visible = sorted({*indices, *(asked.device_files if asked else ())})
        if not asked or in_order == visible:
            return {}
        positions = [visible.index(index) for index in in_order]
    # NVML numbers the cards in PCI order, and CUDA by speed unless it is told otherwise.
    return {"CUDA_VISIBLE_DEVICES": ",".join(map(str, positions)), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


def device_ids(resolved: ResolvedVariant, cards: Sequence[str]) -> list[str]:
    """The cards as Docker names them. WSL2's CDI description has only one device, which is all of them."""
    if resolved.settings.gpu_driver != "cdi" or not cards:
        return list(cards)
    return [CDI_PREFIX + card for card in ((ALL_CARDS,) if resolved.on_wsl else cards)]
