"""The two pieces of statistics that a report needs."""

from math import exp, lgamma, log, sqrt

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
