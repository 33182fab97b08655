"""How a gateway is set up."""

from dataclasses import dataclass, field

from club.rig.containers import Port


@dataclass(frozen=True)
class GatewayConfig:
    address: Port
    api_key: str | None = field(repr=False)
    origins: frozenset[str]  # web pages that may use it
    on_demand: bool
    switch_flags: tuple[str, ...] = field(repr=False)  # for the switches that it starts
    max_wait_s: int
    max_waiting: int
    max_body_mib: int
