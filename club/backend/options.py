"""The flags of a switch, and its result."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import msgspec

from club.gates.verdicts import GateResult
from club.stacks.launch import KeyHash, Launch
from club.stacks.stack import Stack

if TYPE_CHECKING:
    from club.variants.resolved import ResolvedVariant


class GatewayTerms(msgspec.Struct, frozen=True):
    """For a switch that the gateway makes. It holds keys, so it travels to the switch's process on stdin."""

    current_stacks: tuple[str, ...]  # those that the gateway checked the client's key against
    known_keys: tuple[str, ...] = ()  # one of these may be the key that the variant last ran with
    is_on_demand: bool = False  # if not, somebody pressed the dashboard's button
    max_wait_s: int = 0  # on demand: how long it waits for other clients' replies to end
    # On demand, only the stacks with these keys may go, and of those as few as will do. Least recently used first.
    evictable: tuple[str, ...] = ()
    evictable_busy: tuple[str, ...] = ()  # with requests in flight, so they go only if the others are not enough

    def __repr__(self) -> str:
        return "GatewayTerms(...)"


@dataclass(frozen=True)
class SwitchOptions:
    dry_run: bool = False
    force: bool = False
    keep: bool = False
    now: bool = False
    queue: bool = False
    wait: bool = True
    rollback: bool = True
    pull: bool = False
    launch: Launch = field(default_factory=Launch)  # to be kept with the new stack
    gateway_terms: GatewayTerms | None = None
    required_key: KeyHash | None = None  # the new stack must have this API key
    pinned_variants: Sequence["ResolvedVariant"] = ()  # the user's files pin them, so they are left room

    @property
    def is_on_demand(self) -> bool:
        return self.gateway_terms is not None and self.gateway_terms.is_on_demand


@dataclass(frozen=True)
class Address:
    variant: str
    url: str


@dataclass(frozen=True)
class SwitchResult:
    variant: str
    url: str
    changed: bool = False
    gates: list[GateResult] = field(default_factory=list)
    downtime_s: float | None = 0.0  # None if the boot was not waited for
    replaced: list[str] = field(default_factory=list)
    stacks: list[Address] = field(default_factory=list)  # a rollback can bring back several
    model: str | None = None  # the name that clients use
    dry_run: bool = False
    woke: bool = False  # from sleep, in place of a boot
    notes: list[str] = field(default_factory=list)


def addresses(stacks: Iterable[Stack]) -> list[Address]:
    return [Address(stack.variant, stack.url) for stack in stacks]
