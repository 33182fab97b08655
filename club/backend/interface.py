"""Where stacks run. Each backend has a transaction of its own, since the two have few steps in common."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from club.backend.options import SwitchOptions, SwitchResult
    from club.backend.verification import GateRequest, Verification
    from club.stacks.status import RigStatus
    from club.variants.resolve import Resolver
    from club.variants.resolved import ResolvedVariant


@dataclass(frozen=True)
class Log:
    variant: str
    lines: Iterator[str]  # read as they are needed


@dataclass(frozen=True)
class DownResult:
    stopped: list[str]
    originals: list[str]  # club-3090's containers that are still running
    removed: list[str] = field(default_factory=list)  # also those that were not running


class Backend(Protocol):
    """`stack` is a stack's name as the user typed it. An option that a backend cannot honour raises BadInput."""

    def adapt(self, resolver: Resolver, resolved: ResolvedVariant, options: SwitchOptions) -> ResolvedVariant:
        """The variant as it would run here. Raises BadInput for a setting that cannot apply."""

    def switch(self, resolver: Resolver, resolved: ResolvedVariant, options: SwitchOptions) -> SwitchResult:
        """If it fails, the error's class says what still serves."""

    def rollback(self, stack: str | None, options: SwitchOptions) -> SwitchResult: ...

    def down(self, stack: str | None, options: SwitchOptions) -> DownResult: ...

    def status(self, stack: str | None) -> RigStatus: ...

    def logs(self, stack: str | None, tail: int | None, follow: bool) -> Log: ...

    def verify(self, stack: str | None, request: GateRequest) -> Verification: ...

    def history_settings(self, variants: Sequence[str]) -> dict[str, str]:
        """What the history should say of where and how these variants run. It never raises."""
