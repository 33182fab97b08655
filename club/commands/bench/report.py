"""A report, as tables and sentences that the terminal, Markdown and the HTML page all show alike."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from club.commands.bench.answers import by_problem
from club.commands.bench.arms import FREE
from club.commands.bench.results import Results
from club.commands.bench.summary import ArmSummary, Summary, choose_baseline, summarise
from club.commands.reports.sections import Section, Table, cell, markdown

_ACCURACY_LEGEND = (
    "Pass@1 counts {scoring}. Intervals are Wilson's, at 95%; p is from an exact McNemar test on the problems that"
    " both arms have."
)
_COST_LEGEND = (
    "Tokens and seconds are means, and each 'vs' column is the change from {baseline}. Thinking can move into the"
    " answer, so judge a saving by the total."
)
_SHOWN_SETTINGS = ("context", "max_tokens", "temperature", "time_limit")
_STRICT = "what a client would have received; lenient also takes an answer from thinking that was cut off"
_LENIENT = "leniently, as club-3090 did: an answer in thinking that was cut off passes too"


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
        self.answers = by_problem(row for row in results.rows if row.is_prompt)

    def data(self) -> dict[str, Any]:
        overall = asdict(self.overall)
        return {
            "baseline": self.baseline,
            "lenient": self.lenient,
            "arms": overall["arms"],
            "comparisons": overall["comparisons"],
            "sets": [asdict(summary) for summary in self.by_set],
            "prompts": [answers.data() for answers in self.answers],
            "runs": self.results.settings,
            "notes": self.results.notes,
        }

    def sections(self) -> Iterator[Section]:
        for summary in (self.overall, *(self.by_set if self.by_set[1:] else ())):
            yield Section(summary.title, self._tables(summary), [compared.words for compared in summary.comparisons])
        runs = [self._describe_run(label) for label in self.results.settings]
        broken = [f"{arm.not_obeyed} replies did not follow {arm.name}." for arm in self.overall.arms if arm.not_obeyed]
        legend = [_COST_LEGEND.format(baseline=self.baseline)]
        if any(arm.total for arm in self.overall.arms):
            legend.insert(0, _ACCURACY_LEGEND.format(scoring=_LENIENT if self.lenient else _STRICT))
        if unscored := sum(not answers.asked.is_scored for answers in self.answers):
            legend.insert(0, f"{unscored} prompt(s) have no expected answer, and count for tokens and seconds only.")
        yield Section("Notes", [], [*runs, *self.results.notes, *broken, *self._unthinking(), *legend])

    def _unthinking(self) -> Iterator[str]:
        """A baseline that does not think makes every bounded arm look costly."""
        counts = Counter(row.name for row in self.results.rows if row.arm == FREE and row.think_tokens == 0)
        for name, count in counts.items():
            yield f"{count} replies of {name} have no thinking. Some models stop thinking when given a system message."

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
        if settings["parallel"] != 1:
            facts.append(f"{settings['parallel']} requests at once, which slows each of them")
        return f"{label}: {', '.join(facts)}."

    def _tables(self, summary: Summary) -> list[Table]:
        accuracy = ["Arm", "Passed", "Pass@1", "Interval", "As received" if self.lenient else "Lenient", "Failures"]
        versus = f"vs {self.baseline}"
        cost = [
            "Arm",
            "Think tokens",
            versus,
            "Answer tokens",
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
        tables: list[Table] = [
            [accuracy, *(self._accuracy(arm, arm.interval) for arm in summary.arms if arm.interval)],
            [cost, *map(_cost, summary.arms)],
            [paired, *compared],
        ]
        return [table for table in tables if table[1:]]

    def _accuracy(self, arm: ArmSummary, interval: tuple[float, float]) -> list[str]:
        other = arm.passed_as_received if self.lenient else arm.passed_lenient
        return [
            *(arm.name, f"{arm.passed} of {arm.total}", f"{arm.passed / arm.total:.1%}"),
            *("{:.0%} to {:.0%}".format(*interval), f"{other} ({other / arm.total:.1%})"),
            ", ".join(f"{count} {kind.replace('_', ' ')}" for kind, count in arm.failures.items()) or "-",
        ]

    def html(self) -> str:
        from club.commands.bench.page import page

        return page(self.sections(), self.results.rows, self.overall.arms, self.lenient)

    def markdown(self) -> str:
        blocks = ["## Answers", *(answers.markdown() for answers in self.answers)] if self.answers else []
        return markdown("club bench", self.sections()) + "".join(f"\n{block}\n" for block in blocks)


def _cost(arm: ArmSummary) -> list[str]:
    def change(compression: float | None) -> str:
        return f"{1 / compression - 1:+.0%}" if compression and compression != 1 else "-"

    return [
        *(arm.name, cell(arm.mean_think_tokens, "{:,.0f}"), change(arm.think_compression)),
        *(cell(arm.mean_answer_tokens, "{:,.0f}"), change(arm.answer_compression)),
        *(f"{arm.mean_total_tokens:,.0f}", change(arm.total_compression), str(arm.hit_cap)),
        *(f"{arm.mean_seconds:.1f}", cell(arm.tokens_per_second, "{:.1f}"), cell(arm.draft_acceptance, "{:.0%}")),
    ]
