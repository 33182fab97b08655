"""Cards that a user names instead of having them."""

import re

from club.engines.memory import GpuMemory
from club.errors import BadInput, shorten
from club.rig.cards import Card, Cards

_GIB = {
    "3060": 12,
    "3080": 10,
    "3080ti": 12,
    "3090": 24,
    "3090ti": 24,
    "4070tisuper": 16,
    "4080": 16,
    "4090": 24,
    "5070ti": 16,
    "5080": 16,
    "5090": 32,
    "a4000": 16,
    "a5000": 24,
    "a6000": 48,
    "6000ada": 48,
    "pro6000": 96,
}
_DRIVERS_SHARE = 317 / 24576  # what an idle, headless RTX 3090 lacks of its total
_MAX_CARDS = 16


def named_cards(typed: str) -> list[GpuMemory]:
    """Reads "2x RTX 3090", "rtx-4090" or "24GB", as idle cards that drive no screen."""
    counted = re.fullmatch(r"\s*(?:([0-9]{1,2})\s*[x\u00d7*])?(.*)", typed.lower()[:200], re.DOTALL)
    assert counted
    count = int(counted[1] or 1)
    name = counted[2]
    size = re.search(r"(?<![0-9.])([0-9]{1,3})\s*gi?b\s*$", name)
    gib = int(size[1]) if size else _GIB.get(re.sub(r"nvidia|geforce|rtx|[\s_-]", "", name))
    if not gib or not 1 <= count <= _MAX_CARDS:
        hint = f'Write it as "RTX 3090", "2x RTX 4090", or by size, as "24GB"; up to {_MAX_CARDS} cards.'
        raise BadInput("unknown_card", f"club does not know the card {shorten(typed)}.", hint)
    return [GpuMemory(gib * 1024, round(gib * 1024 * (1 - _DRIVERS_SHARE)))] * count


def as_cards(typed: str) -> Cards:
    return Cards(
        tuple(
            Card(index, f"GPU-named-{index:02d}", f"{memory.total_mib // 1024} GB", memory.total_mib, memory.free_mib)
            for index, memory in enumerate(named_cards(typed))
        )
    )
