"""A report, as tables and sentences that the terminal, Markdown and the HTML page all show alike."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from club.bench.results import Results
from club.bench.summary import ArmSummary, Summary, choose_baseline, summarise

Table = Sequence[Sequence[str]]  # the heading first
_LEGEND = (
    "Pass@1 counts {scoring}. Intervals are Wilson's, at 95%; p is from an exact McNemar test on the problems that"
    " both arms have. Tokens and seconds are means, and 'less' compares them with {baseline}."
)
_STRICT = "what a client would have received; lenient also takes code from thinking that was cut off"
_LENIENT = "leniently, as club-3090 did: code from thinking that was cut off passes too"


@dataclass(frozen=True)
class Section:
    title: str
    tables: list[Table]
    sentences: list[str]


class BenchReport:
    def __init__(self, results: Results, baseline: str | None = None, lenient: bool = False) -> None:
        self.results, self.lenient = results, lenient
        self.baseline = choose_baseline(results.rows, baseline)
        sets = list(dict.fromkeys(row.set for row in results.rows))
        self.overall = summarise("All problems" if sets[1:] else sets[0], results.rows, self.baseline, lenient)
        self.by_set = [
            summarise(name, [row for row in results.rows if row.set == name], self.baseline, lenient) for name in sets
        ]

    def data(self) -> dict[str, Any]:
        overall = asdict(self.overall)
        return {
            "baseline": self.baseline,
            "lenient": self.lenient,
            "arms": overall["arms"],
            "comparisons": overall["comparisons"],
            "sets": [asdict(summary) for summary in self.by_set],
            "runs": self.results.settings,
            "notes": self.results.notes,
        }

    def sections(self) -> Iterator[Section]:
        for summary in (self.overall, *(self.by_set if self.by_set[1:] else ())):
            yield Section(summary.title, self._tables(summary), [compared.words for compared in summary.comparisons])
        runs = [
            f"{label}: {settings.get('variant') or settings.get('model')} on {settings.get('engine')},"
            f" at most {settings.get('max_tokens')} tokens, temperature {settings.get('temperature')}."
            for label, settings in self.results.settings.items()
        ]
        broken = [
            f"The server did not hold {arm.not_obeyed} replies to {arm.name}."
            for arm in self.overall.arms
            if arm.not_obeyed
        ]
        legend = _LEGEND.format(scoring=_LENIENT if self.lenient else _STRICT, baseline=self.baseline)
        yield Section("Notes", [], [*runs, *self.results.notes, *broken, legend])

    def _tables(self, summary: Summary) -> list[Table]:
        accuracy = ["Arm", "Passed", "Pass@1", "Interval", "As received" if self.lenient else "Lenient", "Failures"]
        cost = ["Arm", "Think", "less", "Total", "less", "Hit cap", "Seconds", "Tokens/s", "Drafts accepted"]
        paired = ["Arm", "Against", "Problems", "Rescued", "Lost", "p", "Verdict"]
        compared = [
            [c.arm, c.against, *map(str, (c.problems, len(c.rescued), len(c.lost))), f"{c.p:.2g}", c.verdict]
            for c in summary.comparisons
        ]
        tables: list[Table] = [[accuracy, *map(self._accuracy, summary.arms)], [cost, *map(_cost, summary.arms)]]
        return [*tables, [paired, *compared]] if compared else tables

    def _accuracy(self, arm: ArmSummary) -> list[str]:
        other = arm.passed_as_received if self.lenient else arm.passed_lenient
        return [
            *(arm.name, f"{arm.passed} of {arm.total}", f"{arm.passed / arm.total:.1%}"),
            *("{:.0%} to {:.0%}".format(*arm.interval), f"{other} ({other / arm.total:.1%})"),
            ", ".join(f"{count} {kind.replace('_', ' ')}" for kind, count in arm.failures.items()) or "-",
        ]

    def markdown(self) -> str:
        blocks = ["# club bench"]
        for section in self.sections():
            blocks.append(f"## {_as_text(section.title)}")
            for heading, *rows in section.tables:
                lines = [heading, ["---"] * len(heading), *([_as_text(cell) for cell in row] for row in rows)]
                blocks.append("\n".join(f"| {' | '.join(line)} |" for line in lines))
            blocks.append("\n".join(f"- {_as_text(sentence)}" for sentence in section.sentences))
        return "\n\n".join(filter(None, blocks)) + "\n"


def _cost(arm: ArmSummary) -> list[str]:
    def shown(value: float | None, form: str) -> str:
        return "-" if value is None else form.format(value)

    def times(less: float | None) -> str:
        return "-" if not less else f"{less:.1f}x" if less > 0.95 else f"{1 / less:.1f}x more"

    return [
        *(arm.name, shown(arm.mean_think_tokens, "{:,.0f}"), times(arm.think_compression)),
        *(f"{arm.mean_total_tokens:,.0f}", times(arm.total_compression), str(arm.hit_cap)),
        *(f"{arm.mean_seconds:.1f}", shown(arm.tokens_per_second, "{:.1f}"), shown(arm.draft_acceptance, "{:.0%}")),
    ]


def _as_text(text: str) -> str:
    return re.sub(r"([\\`*_|<>\[\]&#~])", r"\\\1", " ".join(text.split()))
