"""Container variables that depend on the cards and their driver."""

from collections.abc import Sequence
from types import MappingProxyType

from club.rig.containers import ALL_CARDS, CDI_PREFIX
from club.variants.resolved import ResolvedVariant

# Docker's NVIDIA hook refuses an image for a newer CUDA by itself, which --force could otherwise not override.
SKIP_CUDA_CHECK = MappingProxyType({"NVIDIA_DISABLE_REQUIRE": "1"})


def card_mask(resolved: ResolvedVariant, indices: Sequence[int]) -> dict[str, str]:
    """Under WSL2 a container sees every card, whichever it was given. NVML numbers them in PCI order."""
    if not (resolved.on_wsl and indices):
        return {}
    return {"CUDA_VISIBLE_DEVICES": ",".join(map(str, indices)), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


def device_ids(resolved: ResolvedVariant, cards: Sequence[str]) -> list[str]:
    """The cards as Docker names them. WSL2's CDI description has only one device, which is all of them."""
    if resolved.settings.gpu_driver != "cdi" or not cards:
        return list(cards)
    return [CDI_PREFIX + card for card in ((ALL_CARDS,) if resolved.on_wsl else cards)]
