"""What an engine is doing and has done, in the same terms for every engine."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any


@dataclass(frozen=True)
class Activity:
    """Totals are since the boot. None is unknown."""

    requests_running: int | None = None
    requests_waiting: int | None = None
    generated_tokens: int | None = None
    decode_s: float | None = None
    draft_acceptance: float | None = None
    cache_share: float | None = None  # of the prompts' tokens, those that came from the cache

    @property
    def tokens_per_s(self) -> float | None:
        return share(self.generated_tokens, self.decode_s)


def combined(replicas: Sequence[Activity]) -> Activity:
    """Counts are added up, and shares are averaged."""
    values: dict[str, Any] = {}
    for field in fields(Activity):
        if known := [value for each in replicas if (value := getattr(each, field.name)) is not None]:
            is_share = field.name in ("draft_acceptance", "cache_share")
            values[field.name] = share(sum(known), len(known)) if is_share else sum(known)
    return Activity(**values)


def share(part: float | None, whole: float | None) -> float | None:
    return round(part / whole, 3) if part is not None and whole else None


def metric_totals(page: str, prefixes: tuple[str, ...]) -> defaultdict[str, float]:
    """From a Prometheus page: the sum over all labels, by the name after its colon."""
    from prometheus_client.parser import text_string_to_metric_families

    totals: defaultdict[str, float] = defaultdict(float)
    wanted = "\n".join(line for line in page.splitlines() if line.startswith(prefixes))
    for family in text_string_to_metric_families(wanted):
        for sample in family.samples:
            totals[sample.name.partition(":")[2]] += sample.value
    return totals
