"""/club/metrics: one set of names for every engine."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from club.stacks.status import RigStatus

_MIB = 1 << 20
# The metric, the field that it comes from, a factor, and its help.
_OF_CARDS = (
    ("club_gpu_memory_used_bytes", "used_mib", _MIB, "VRAM in use."),
    ("club_gpu_memory_size_bytes", "total_mib", _MIB, "VRAM of the card."),
    ("club_gpu_power_watts", "power_w", 1, "Power that the card draws."),
    ("club_gpu_temperature_celsius", "temperature_c", 1, "Temperature of the GPU."),
)
_OF_TENANTS = (
    ("club_gpu_tenant_memory_used_bytes", "used_mib", _MIB, "VRAM that a stack holds of a card."),
    ("club_gpu_tenant_pinned", "pinned", 1, "Whether a stack that has this card is pinned."),
)
_OF_SLEEPERS = (("club_sleeping_ram_bytes", "ram_bytes", 1, "RAM that a sleeping stack holds."),)
_OF_STACKS = (
    ("club_requests_running", "requests_running", 1, "Requests that the engine is working on."),
    ("club_requests_waiting", "requests_waiting", 1, "Requests in the engine's queue."),
    ("club_context_tokens", "context", 1, "Longest context of a request."),
    ("club_generated_tokens_total", "generated_tokens", 1, "Tokens generated since the boot."),
    ("club_decode_seconds_total", "decode_s", 1, "Time spent generating them."),
    ("club_draft_acceptance_ratio", "draft_acceptance", 1, "Share of drafted tokens that were accepted."),
    ("club_prompt_cache_ratio", "cache_share", 1, "Share of prompt tokens that came from the cache."),
)


@dataclass(frozen=True, eq=False)
class Metrics(Collector):
    status: RigStatus
    counts: Sequence[tuple[str, str, str, int]]
    usage: Mapping[tuple[str, str], int]

    def page(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        cards = [([str(card.index), card.name], card) for card in self.status.cards]
        yield from _families(_OF_CARDS, ["card", "name"], cards)
        yield from self._tenants()
        current = [each for each in self.status.stacks if not each.is_replaced]  # a sleeper's labels can repeat theirs
        stacks = [([each.variant, each.engine or "", each.port or ""], each) for each in current]
        labels = ["variant", "engine", "port"]
        yield from _families(_OF_STACKS, labels, stacks)
        serving = GaugeMetricFamily("club_stack_serving", "Whether the stack answers.", labels=labels)
        for values, stack in stacks:
            serving.add_metric(values, stack.state == "serving")
        yield serving
        sleepers = [([each.variant, each.container or ""], each) for each in self.status.stacks]
        yield from _families(_OF_SLEEPERS, ["variant", "container"], sleepers)
        yield GaugeMetricFamily("club_switching", "Whether the rig is being changed.", bool(self.status.switching))
        yield from self._counters()

    def _tenants(self) -> Iterator[Metric]:
        tenants = [
            ([str(card.index), each.variant, str(each.port), each.task], each)
            for card in self.status.cards
            for each in card.tenants
        ]
        return _families(_OF_TENANTS, ["card", "variant", "port", "task"], tenants)

    def _counters(self) -> Iterator[Metric]:
        by_kind = {
            "action": CounterMetricFamily(
                "club_actions", "Switches, rollbacks, stops and starts.", labels=["action", "outcome"]
            ),
            "gate": CounterMetricFamily("club_gates", "Gates that were run.", labels=["gate", "status"]),
        }
        for kind, name, outcome, count in self.counts:
            by_kind[kind].add_metric([name, outcome], count)
        requests = CounterMetricFamily("club_gateway_requests", "Replies through this gateway.", labels=["model"])
        tokens = CounterMetricFamily("club_gateway_tokens", "Tokens through this gateway.", labels=["model", "kind"])
        for (model, name), count in self.usage.items():
            if name == "requests":
                requests.add_metric([model], count)
            else:
                tokens.add_metric([model, name.removesuffix("_tokens")], count)
        yield from (*by_kind.values(), requests, tokens)


def _families(
    table: Sequence[tuple[str, str, int, str]], labels: list[str], subjects: Sequence[tuple[list[str], object]]
) -> Iterator[Metric]:
    for name, field, factor, meaning in table:
        family = (CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily)(name, meaning, labels=labels)
        for values, subject in subjects:
            if (value := getattr(subject, field)) is not None:
                family.add_metric(values, value * factor)
        yield family
