"""NVIDIA cards, and who holds their memory."""

from collections.abc import Collection
from dataclasses import dataclass

from club.errors import ClubError

MIB = 1024 * 1024


@dataclass(frozen=True)
class Holder:
    pid: int
    mib: int | None  # unknown under WSL2, which is not the same as zero


@dataclass(frozen=True)
class Card:
    index: int
    uuid: str
    name: str
    total_mib: int
    free_mib: int
    holders: tuple[Holder, ...] | None = ()  # None where the driver will not list them
    power_w: float | None = None
    temperature_c: int | None = None

    def __str__(self) -> str:
        return f"card {self.index} ({self.name})"

    def held_by(self, pids: Collection[int]) -> int | None:
        """None where it cannot be told. WSL2 gives no figures, and Docker Desktop's process ids are not the host's."""
        shares = [holder.mib for holder in self.holders or () if holder.pid in pids]
        return sum(share or 0 for share in shares) if shares and None not in shares else None


@dataclass(frozen=True)
class BrokenCard:
    index: int
    error: ClubError


@dataclass(frozen=True)
class Cards:
    working: tuple[Card, ...]
    broken: tuple[BrokenCard, ...] = ()
    driver: str = ""
    cuda: tuple[int, int] | None = None  # the newest version that the driver runs
