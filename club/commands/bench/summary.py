"""Each arm's figures, and paired comparisons between arms."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from club.commands.bench.arms import FREE, plain_name
from club.commands.bench.result import Result
from club.commands.bench.sandbox import PASS
from club.commands.reports.statistics import mcnemar, wilson
from club.errors import BadInput, shorten, suggest

_SIGNIFICANT = 0.05
_FEWEST_CHANGES = 6  # with fewer, not even a clean sweep is significant

ByProblem = Mapping[tuple[str, str], Result]  # by set and problem


@dataclass(frozen=True)
class ArmSummary:
    name: str
    passed: int
    total: int  # of the replies that are scored
    replies: int
    interval: tuple[float, float] | None
    passed_as_received: int
    passed_lenient: int
    mean_think_tokens: float | None
    mean_answer_tokens: float | None
    mean_total_tokens: float
    think_compression: float | None  # the baseline's tokens over this arm's, on the problems that both have
    answer_compression: float | None
    total_compression: float | None
    mean_seconds: float
    tokens_per_second: float | None
    draft_acceptance: float | None
    hit_cap: int
    not_obeyed: int
    failures: dict[str, int]


@dataclass(frozen=True)
class Comparison:
    arm: str
    against: str
    problems: int
    rescued: list[str]
    lost: list[str]
    rescued_from_cap: int  # where the other arm ran into the token cap
    p: float
    verdict: str  # better, worse or noise
    words: str


@dataclass(frozen=True)
class Summary:
    title: str
    arms: list[ArmSummary]
    comparisons: list[Comparison]


def choose_baseline(rows: Sequence[Result], wanted: str | None) -> str:
    for row in rows:
        if {(wanted or FREE).strip().lower(), plain_name(wanted or FREE)} & {row.name.lower(), row.arm.lower()}:
            return row.name
    if wanted:
        raise BadInput(
            "unknown_arm", f"There is no arm {shorten(wanted)}.", suggest(wanted, {row.name for row in rows})
        )
    return rows[0].name


def summarise(title: str, rows: Sequence[Result], baseline: str, lenient: bool) -> Summary:
    arms: dict[str, dict[tuple[str, str], Result]] = {}
    first_of: dict[str, str] = {}
    for row in rows:
        arms.setdefault(row.name, {})[row.set, row.problem] = row
        first_of.setdefault(row.arm, row.name)
    # Against the baseline, and across runs each arm against itself.
    pairs = [(name, baseline) for name in arms] + [(row.name, first_of[row.arm]) for row in rows]
    scored = {name: {key: row for key, row in answers.items() if row.is_scored} for name, answers in arms.items()}
    pairs = [(a, b) for a, b in dict.fromkeys(pairs) if a != b and scored[a].keys() & scored.get(b, {}).keys()]
    return Summary(
        title,
        [_arm(name, answers, arms.get(baseline, {}), lenient) for name, answers in arms.items()],
        [_compare(a, b, scored[a], scored[b], lenient, len(pairs)) for a, b in pairs],
    )


def passes(row: Result, lenient: bool) -> bool:
    return row.lenient if lenient else row.verdict == PASS


def _ratio(above: float, below: float) -> float | None:
    return above / below if below else None


def _compression(pairs: Sequence[tuple[Result, Result]], tokens: Callable[[Result], int | None]) -> float | None:
    return _ratio(sum(tokens(baseline) or 0 for baseline, _ in pairs), sum(tokens(row) or 0 for _, row in pairs))


def _arm(name: str, answers: ByProblem, baseline: ByProblem, lenient: bool) -> ArmSummary:
    rows = list(answers.values())
    both = [(baseline[key], row) for key, row in answers.items() if key in baseline]
    scored = [row for row in rows if row.is_scored]
    passed = sum(passes(row, lenient) for row in rows)
    tokens = sum(row.total_tokens for row in rows)
    seconds = sum(row.seconds for row in rows)
    counted = [row for row in rows if row.think_tokens is not None]
    both_counted = [(a, b) for a, b in both if a.think_tokens is not None and b.think_tokens is not None]
    return ArmSummary(
        name=name,
        passed=passed,
        total=len(scored),
        replies=len(rows),
        interval=wilson(passed, len(scored)) if scored else None,
        passed_as_received=sum(passes(row, lenient=False) for row in rows),
        passed_lenient=sum(row.lenient for row in rows),
        mean_think_tokens=_ratio(sum(row.think_tokens or 0 for row in counted), len(counted)),
        mean_answer_tokens=_ratio(sum(row.answer_tokens or 0 for row in counted), len(counted)),
        mean_total_tokens=tokens / len(rows),
        think_compression=_compression(both_counted, lambda row: row.think_tokens),
        answer_compression=_compression(both_counted, lambda row: row.answer_tokens),
        total_compression=_compression(both, lambda row: row.total_tokens),
        mean_seconds=seconds / len(rows),
        tokens_per_second=_ratio(tokens, seconds),
        draft_acceptance=_ratio(sum(row.accepted for row in rows), sum(row.drafted for row in rows)),
        hit_cap=sum(row.hit_cap for row in rows),
        not_obeyed=sum(row.obeyed is False for row in rows),
        failures=dict(Counter(row.verdict for row in scored if not passes(row, lenient)).most_common()),
    )


def _compare(
    name: str, against: str, answers: ByProblem, others: ByProblem, lenient: bool, comparisons: int
) -> Comparison:
    both = [(row, others[key]) for key, row in answers.items() if key in others]
    rescued = [other for row, other in both if passes(row, lenient) and not passes(other, lenient)]
    lost = [other for row, other in both if passes(other, lenient) and not passes(row, lenient)]
    p = mcnemar(len(rescued), len(lost))
    from_cap = sum(other.hit_cap for other in rescued)
    verdict = "noise" if p >= _SIGNIFICANT else "better" if len(rescued) > len(lost) else "worse"
    if verdict == "noise":
        words = f"{name} and {against} cannot be told apart: a difference like this is noise."
        if len(rescued) + len(lost) < _FEWEST_CHANGES:
            words += " Too few problems changed for any result to count."
    else:
        words = f"{name} is {verdict} than {against}, by more than noise."
        if p * comparisons >= _SIGNIFICANT:
            words += f" But among {comparisons} comparisons, one such result may be luck."
    if from_cap:
        rest = len(rescued) - from_cap, sum(not other.hit_cap for other in lost)
        words += f" {from_cap} of the {len(rescued)} rescued are only where {against} hit the token cap;"
        words += f" where it did not, it is {rest[0]} rescued and {rest[1]} lost (p = {mcnemar(*rest):.2g})."
    names = [[other.problem for other in group] for group in (rescued, lost)]
    return Comparison(name, against, len(both), names[0], names[1], from_cap, p, verdict, words)
