"""What the setting `offload` keeps in RAM."""

from typing import Annotated

import msgspec


class Layers(msgspec.Struct, frozen=True, omit_defaults=True):
    """What can stay in RAM: a model's layers, or in a mixture of experts only the experts of each."""

    kib: tuple[Annotated[int, msgspec.Meta(ge=0)], ...]  # for each layer
    experts: bool = False

    @property
    def count(self) -> int:
        return len(self.kib)

    def in_ram(self, offload: int | str | None, cards: int) -> list[int]:
        """Their numbers. For `auto`, all of them: it is settled only once the cards are known.

        llama.cpp gives each card as many layers, whatever they hold, so the experts are taken evenly from all cards.
        """
        wanted = self.count if isinstance(offload, str) else min(offload or 0, self.count)
        if not self.experts or cards == 1:
            return list(range(wanted))
        return [step * self.count // wanted for step in range(wanted)]

    def describe(self, offload: int) -> str:
        return f"{'the experts of ' if self.experts else ''}{offload} of {self.count} layers"
