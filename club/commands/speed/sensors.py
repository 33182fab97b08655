"""Watches a stack's cards while something is measured."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from club.rig.host import Host, working_cards

_EVERY_S = 0.25


@dataclass
class Readings:
    used_mib: list[int] = field(default_factory=list)  # of all its cards together
    free_mib: list[int] = field(default_factory=list)  # of the fullest
    watts: list[float] = field(default_factory=list)


@dataclass(frozen=True)
class Sensors:
    host: Host
    cards: Sequence[str]  # empty for the CPU, or for a server that is not club's

    def read_into(self, readings: Readings) -> None:
        if self.cards and (cards := [card for card in working_cards(self.host) if card.uuid in self.cards]):
            readings.used_mib.append(sum(card.total_mib - card.free_mib for card in cards))
            readings.free_mib.append(min(card.free_mib for card in cards))
            if all(card.power_w for card in cards):
                readings.watts.append(sum(card.power_w or 0 for card in cards))

    @contextmanager
    def watching(self, readings: Readings) -> Iterator[None]:
        done = threading.Event()

        def watch() -> None:
            while not done.wait(_EVERY_S):
                self.read_into(readings)

        thread = threading.Thread(target=watch, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
        self.read_into(readings)
