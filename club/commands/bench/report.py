"""A report, as tables and sentences that the terminal, Markdown and the HTML page all show alike."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from club.commands.bench.results import Results
from club.commands.bench.summary import ArmSummary, Summary, choose_baseline, summarise
from club.commands.reports.sections import Section, Table, cell, markdown

_LEGEND = (
    "Pass@1 counts {scoring}. Intervals are Wilson's, at 95%; p is from an exact McNemar test on the problems that"
    " both arms have. Tokens and seconds are means, and each 'vs' column is the change from {baseline}."
)
_SHOWN_SETTINGS = ("context", "max_tokens", "temperature", "time_limit")
_STRICT = "what a client would have received; lenient also takes code from thinking that was cut off"
_LENIENT = "leniently, as club-3090 did: code from thinking that was cut off passes too"


class BenchReport:
    def __init__(self, results: Results, baseline: str | None = None, lenient: bool = False) -> None:
        self.results = results
        self.lenient = lenient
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
        runs = [self._describe_run(label) for label in self.results.settings]
        broken = [f"{arm.not_obeyed} replies did not follow {arm.name}." for arm in self.overall.arms if arm.not_obeyed]
        legend = _LEGEND.format(scoring=_LENIENT if self.lenient else _STRICT, baseline=self.baseline)
        yield Section("Notes", [], [*runs, *self.results.notes, *broken, legend])

    def _describe_run(self, label: str) -> str:
        settings = self.results.settings[label]
        facts = [f"{settings.get('variant') or settings.get('model')} on {settings.get('engine')}"]
        facts += [
            self.results.hardware[label] or "hardware not recorded",
            self.results.dates[label] or "date not recorded",
        ]
        facts += [
            f"{name.replace('_', ' ')} {settings[name]}" for name in _SHOWN_SETTINGS if settings.get(name) is not None
        ]
        return f"{label}: {', '.join(facts)}."

    def _tables(self, summary: Summary) -> list[Table]:
        accuracy = ["Arm", "Passed", "Pass@1", "Interval", "As received" if self.lenient else "Lenient", "Failures"]
        versus = f"vs {self.baseline}"
        cost = [
            "Arm",
            "Think tokens",
            versus,
            "Total tokens",
            versus,
            "Hit cap",
            "Seconds",
            "Tokens/s",
            "Drafts accepted",
        ]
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

    def html(self) -> str:
        from club.commands.bench.page import page

        return page(self.sections(), self.results.rows, self.overall.arms, self.lenient)

    def markdown(self) -> str:
        return markdown("club bench", self.sections())


def _cost(arm: ArmSummary) -> list[str]:
    def change(compression: float | None) -> str:
        return f"{1 / compression - 1:+.0%}" if compression and compression != 1 else "-"

    return [
        *(arm.name, cell(arm.mean_think_tokens, "{:,.0f}"), change(arm.think_compression)),
        *(f"{arm.mean_total_tokens:,.0f}", change(arm.total_compression), str(arm.hit_cap)),
        *(f"{arm.mean_seconds:.1f}", cell(arm.tokens_per_second, "{:.1f}"), cell(arm.draft_acceptance, "{:.0%}")),
    ]
