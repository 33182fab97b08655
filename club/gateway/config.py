"""How a gateway is set up."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from club.rig.containers import Port


@dataclass(frozen=True)
class PeerAddress:
    name: str
    url: str
    api_key: str | None = field(repr=False)


@dataclass(frozen=True)
class GatewayConfig:
    address: Port
    api_key: str | None = field(repr=False)
    origins: frozenset[str]  # web pages that may use it
    on_demand: bool
    settings: tuple[str, ...] = field(repr=False)  # KEY=VALUE, for the switches that it starts
    min_stay_s: int
    max_wait_s: int
    max_waiting: int
    max_body_mib: int
    effort_presets: Mapping[str, str]  # by level
    thinking_names: tuple[str, ...]  # the fields of a chat reply that hold the thinking
    idle_s: int | None = None  # after which an unused stack is stopped, unless it is pinned or has its own
    allows_actions: bool = False  # on the dashboard
    peers: tuple[PeerAddress, ...] = ()
    defaults: tuple[str, ...] = ()  # who answers the names that nobody owns: one name for each task, in lower case
