"""What earlier boots on this rig took, in memory and in time."""

from hashlib import sha256
from typing import TypeVar

import msgspec

from club.base import stored
from club.base.paths import Home
from club.variants.resolved import ResolvedVariant

T = TypeVar("T")
KEPT_ENTRIES = 100
_KEPT_BOOTS = 5
_DEEPER = 1.05  # the same depth comes to slightly different prompts
# Settings that change what an engine needs besides its cache, so that a figure holds only while they do.
_SHAPE = (
    *("image", "weights", "cards", "kv_cache", "slots", "batch", "micro_batch", "draft", "drafter", "vision"),
    *("dtype", "eager", "cudagraph_mode", "prefix_caching", "extra_args", "env"),
)


class Fill(msgspec.Struct, frozen=True):
    tokens: int  # the longest prompt that `club speed` got through
    failed_deeper: bool


class History(msgspec.Struct):
    format: int = stored.FORMAT
    extra_mib: dict[str, int] = {}  # by shape: how much more than the estimate a boot needed
    boot_s: dict[str, list[float]] = {}  # by variant, the latest last
    fills: dict[str, Fill] = {}  # by shape
    loaded_with_mib: dict[str, int] = {}  # by shape: the least free memory with which the drafter has loaded

    @classmethod
    def load(cls, home: Home) -> "History":
        return stored.load_if_possible(home.state / "history.json", cls) or cls()

    def save(self, home: Home) -> None:
        """Raises Refused rather than replace a newer format."""
        path = home.state / "history.json"
        stored.decode(stored.read(path), History, path)
        stored.save(path, self)

    def correction_mib(self, resolved: ResolvedVariant) -> int | None:
        return self.extra_mib.get(shape_of(resolved)) if self.extra_mib else None

    def fill(self, resolved: ResolvedVariant) -> Fill | None:
        return self.fills.get(shape_of(resolved)) if self.fills else None

    def least_load_mib(self, resolved: ResolvedVariant) -> int | None:
        return self.loaded_with_mib.get(shape_of(resolved)) if self.loaded_with_mib else None

    def add_load(self, resolved: ResolvedVariant, free_mib: int) -> None:
        least = min(free_mib, self.least_load_mib(resolved) or free_mib)
        self.loaded_with_mib = _with_latest(self.loaded_with_mib, shape_of(resolved), least)

    def add_fill(self, shape: str, tokens: int, failed_deeper: bool) -> None:
        """A run that stays shallower than an earlier one says nothing new."""
        earlier = self.fills.get(shape)
        if failed_deeper or earlier is None or tokens > earlier.tokens * _DEEPER:
            self.fills = _with_latest(self.fills, shape, Fill(tokens, failed_deeper))

    def usual_boot_s(self, variant: str) -> float | None:
        """The median. Of two, the shorter: a first boot compiles kernels, and later ones do not."""
        boots = sorted(self.boot_s.get(variant, ()))
        return boots[(len(boots) - 1) // 2] if boots else None

    def add_need(self, resolved: ResolvedVariant, extra_mib: float) -> None:
        self.extra_mib = _with_latest(self.extra_mib, shape_of(resolved), round(extra_mib))

    def add_boot(self, variant: str, seconds: float) -> None:
        boots = [*self.boot_s.get(variant, ()), round(seconds, 1)][-_KEPT_BOOTS:]
        self.boot_s = _with_latest(self.boot_s, variant, boots)


def shape_of(resolved: ResolvedVariant) -> str:
    values = [getattr(resolved.settings, key) for key in _SHAPE]
    return f"{resolved.engine.name}-{sha256(repr(values).encode()).hexdigest()[:16]}"


def _with_latest(entries: dict[str, T], key: str, value: T) -> dict[str, T]:
    others = [(name, kept) for name, kept in entries.items() if name != key]
    return dict([*others, (key, value)][-KEPT_ENTRIES:])
