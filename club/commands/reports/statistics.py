"""The statistics that reports need."""

from collections.abc import Sequence
from math import exp, lgamma, log, sqrt
from statistics import median

_LEAST_CHANGE = 0.05  # a cold card alone reads about 4% fast
_Z = 1.959964  # 95%


def wilson(passed: int, total: int) -> tuple[float, float]:
    """Unlike the normal interval, this holds near 0% and 100%, where these results are."""
    middle = (passed + _Z**2 / 2) / (total + _Z**2)
    half = _Z * sqrt(passed * (total - passed) / total + _Z**2 / 4) / (total + _Z**2)
    return max(0, middle - half), min(1, middle + half)


def mcnemar(rescued: int, lost: int) -> float:
    """Exact and two-sided: the chance of so uneven a split if each changed problem were a coin toss."""
    changed = rescued + lost

    def chance(heads: int) -> float:
        return exp(lgamma(changed + 1) - lgamma(heads + 1) - lgamma(changed - heads + 1) - changed * log(2))

    return min(1.0, 2 * sum(chance(heads) for heads in range(min(rescued, lost) + 1)))


def spread(samples: Sequence[float]) -> float:
    """Their range, as a share of their median."""
    return round((max(samples) - min(samples)) / median(samples), 3) if samples and median(samples) else 0


def real_change(before: Sequence[float], after: Sequence[float]) -> float:
    """Of the median, as a share. It is 0 if the two ranges overlap, or come closer than a card's own drift."""
    is_apart = min(after) > max(before) * (1 + _LEAST_CHANGE) or min(before) > max(after) * (1 + _LEAST_CHANGE)
    return round(median(after) / median(before) - 1, 3) if is_apart else 0
