"""The report as one HTML page, with no script and nothing to fetch."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import cycle
from math import ceil, floor, hypot, log10
from pathlib import Path

from club.commands.bench.answers import by_problem
from club.commands.bench.result import Result
from club.commands.bench.summary import ArmSummary, passes
from club.commands.reports.sections import COLOURS, PLOT_BOX, Section, html
from club.commands.reports.statistics import wilson

_LEFT, _RIGHT, _TOP, _BOTTOM = PLOT_BOX
_LABEL_WIDTH = 20


@dataclass(frozen=True)
class _Point:
    arm: ArmSummary
    colour: str
    x: float
    y: float
    low: float
    high: float
    label_x: float  # the number beside the dot, moved on where it would hide another arm's


def page(sections: Iterable[Section], rows: Iterable[Result], arms: list[ArmSummary], lenient: bool) -> str:
    scored = [arm for arm in arms if arm.total]
    plot = _plot(scored) if scored else {"points": []}
    template = Path(__file__).with_name("page.html.j2")
    return html(
        template, "club bench", sections, problems=by_problem(rows), passes=lambda row: passes(row, lenient), **plot
    )


def _plot(arms: list[ArmSummary]) -> dict[str, object]:
    """Tokens on a logarithmic axis, since arms differ by factors."""
    tokens = [max(1, arm.mean_total_tokens) for arm in arms]
    first = log10(min(tokens) / 1.5)
    last = log10(max(tokens) * 1.5)
    intervals = [wilson(arm.passed, arm.total) for arm in arms]
    least = floor(min(low for low, _ in intervals) * 10)
    most = max(least + 1, ceil(max(high for _, high in intervals) * 10))

    def x(count: float) -> float:
        return round(_LEFT + (log10(count) - first) / (last - first) * (_RIGHT - _LEFT), 1)

    def y(share: float) -> float:
        return round(_BOTTOM - (share * 10 - least) / (most - least) * (_BOTTOM - _TOP), 1)

    points: list[_Point] = []
    for arm, count, (low, high), colour in zip(arms, tokens, intervals, cycle(COLOURS)):
        at = x(count), y(arm.passed / arm.total)
        points.append(_Point(arm, colour, *at, y(low), y(high), _free_x(*at, points)))
    marks = [step * 10**power for power in range(8) for step in (1, 2, 3, 5)]
    return {
        "points": points,
        "x_ticks": [(x(mark), f"{mark:,}") for mark in marks if first <= log10(mark) <= last],
        "y_ticks": [(y(tenth / 10), f"{tenth * 10}%") for tenth in range(least, most + 1)],
    }


def _free_x(x: float, y: float, taken: list[_Point]) -> float:
    step = _LABEL_WIDTH if x <= (_LEFT + _RIGHT) / 2 else -_LABEL_WIDTH
    x += step / 1.5
    while any(hypot(x - point.label_x, y - point.y) < _LABEL_WIDTH - 1 for point in taken):
        x += step
    return round(x, 1)
