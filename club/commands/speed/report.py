"""One run of `club speed`, or several side by side."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import Any

import msgspec

from club import __version__
from club.commands.reports import sections
from club.commands.reports.sections import COLOURS, PLOT_BOX, Section, Table, cell
from club.commands.reports.statistics import real_change
from club.commands.speed.runs import Row, Run, Soak
from club.errors import ClubError

TITLE = "club speed"
_METHOD = (
    "Figures are medians at temperature 0, in tokens a second; the spread is their range. "
    f"A row at depth is one request. Measured by club {__version__}."
)
_TICKS = 5


@dataclass(frozen=True)
class SpeedReport:
    runs: list[Run]  # the one that was just measured comes last

    @property
    def rows(self) -> list[Row]:
        return self.runs[-1].rows

    def data(self) -> dict[str, Any]:
        *earlier, latest = msgspec.to_builtins(self.runs)
        return {**latest, "compared_with": earlier}

    def raise_if_failed(self) -> None:
        run = self.runs[-1]
        if run.crashed_at is not None:
            safer = f"Keep the context under {run.filled_context:,}." if run.filled_context else "See `club logs`."
            raise ClubError("engine_crashed", f"The engine failed at {run.crashed_at:,} tokens.", safer, **self.data())
        if run.soak and run.soak.problems:
            hint = "Read `club logs`; try --set draft=0, or a smaller context."
            raise ClubError("soak_failed", " ".join(run.soak.problems), hint, **self.data())

    def sections(self) -> Iterator[Section]:
        for run in self.runs:
            tables = [_table(run.rows)] if run.rows else []
            sentences = [*set_up(run), *_depth(run), *(_soak(run.soak) if run.soak else ()), *run.notes]
            yield Section(f"{run.variant or run.model} ({run.id})", tables, sentences)
        if self.runs[1:]:
            yield Section(f"Decode speed against {self.runs[0].id}", [self._comparison()], [])
        yield Section("Method", [], [_METHOD])

    def _comparison(self) -> Table:
        def shallow(run: Run) -> dict[str, Row]:
            return {row.label: row for row in run.rows if row.recalled is None and row.decode_samples}

        base = shallow(self.runs[0])
        table = [["Run", "Workload", "Before", "Now", "Change"]]
        for run in self.runs[1:]:
            for label, row in shallow(run).items():
                if label in base:
                    change = real_change(base[label].decode_samples, row.decode_samples)
                    speeds = (cell(each.decode_tps, "{:,.1f}") for each in (base[label], row))
                    table.append([run.id, label, *speeds, f"{change:+.0%}" if change else "within the noise"])
        return table

    def markdown(self) -> str:
        return sections.markdown(TITLE, self.sections())

    def html(self) -> str:
        left, right, top, bottom = PLOT_BOX
        series: dict[str, list[tuple[int, float]]] = {}
        for run in self.runs:
            for row in (row for row in run.rows if row.decode_tps and row.streams == 1):
                name = f"{run.id}: {row.label}" if self.runs[1:] else row.label
                series.setdefault(name, []).append((row.depth, row.decode_tps or 0))
        deepest, fastest = (
            1.05 * max((each[axis] for line in series.values() for each in line), default=1) for axis in (0, 1)
        )

        def at(depth: float, speed: float) -> tuple[float, float]:
            return round(left + depth / deepest * (right - left), 1), round(
                bottom - speed / fastest * (bottom - top), 1
            )

        parts = [step / _TICKS for step in range(_TICKS + 1)]
        return sections.html(
            Path(__file__).with_name("page.html.j2"),
            TITLE,
            self.sections(),
            lines=[
                (name, colour, [at(*point) for point in sorted(series[name])])
                for name, colour in zip(series, cycle(COLOURS))
            ],
            x_ticks=[(at(part * deepest, 0)[0], f"{part * deepest:,.0f}") for part in parts],
            y_ticks=[(at(0, part * fastest)[1], f"{part * fastest:,.0f}") for part in parts],
        )


def _table(rows: Sequence[Row]) -> Table:
    def cells(row: Row) -> dict[str, str]:
        return {
            "Workload": row.label,
            "Depth": f"{row.depth:,}",
            "Prefill": f"{row.prefill_tps:,.0f}",
            "Decode": cell(row.decode_tps, "{:,.1f}"),
            "Spread": cell(row.decode_spread if row.decode_samples[1:] else None, "{:.0%}"),
            "All streams": cell(row.total_tps, "{:,.1f}"),
            "First token": f"{row.ttft_s:.2f} s",
            "Accepted": cell(row.draft_acceptance, "{:.0%}"),
            "Recall": {True: "yes", False: "no", None: "-"}[row.recalled],
            "VRAM": cell(row.vram_mib, "{:,} MiB"),
            "Margin": cell(row.margin_mib, "{:,} MiB"),
            "Watts": cell(row.watts, "{:.0f}"),
            "Tokens/J": cell(row.tokens_per_joule, "{:.2f}"),
        }

    filled = list(map(cells, rows))
    columns = [title for title in filled[0] if any(row[title] != "-" for row in filled)]
    return [columns, *([row[title] for title in columns] for row in filled)]


def set_up(run: Run) -> list[str]:
    facts = {
        "Model": f"{run.model} on {run.engine}" + (f", {run.context:,} tokens of context" if run.context else ""),
        "Cards": f"{', '.join(run.cards)}; driver {run.driver}" if run.cards else "none" if run.variant else "unknown",
        "Image": run.image,
        "Changed settings": ", ".join(f"{key}={value}" for key, value in run.settings.items()),
        "Gates": ", ".join(f"{name} {status}" for name, status in run.gates.items()),
    }
    return [f"{title}: {fact}" for title, fact in facts.items() if fact]


def _depth(run: Run) -> list[str]:
    filled = [f"The largest context that filled: {run.filled_context:,} tokens."] if run.filled_context else []
    return filled + ([] if run.crashed_at is None else [f"The engine failed at {run.crashed_at:,} tokens."])


def _soak(soak: Soak) -> list[str]:
    accepted = " to ".join(cell(each, "{:.0%}") for each in soak.draft_acceptance)
    figures = (
        f"Soak of {soak.turns} turns: memory growth {cell(soak.memory_growth_mib, '{:,} MiB')},"
        f" {soak.empty_replies} empty replies, speed {cell(soak.speed_change, '{:+.0%}')},"
        f" cache lost in {soak.lost_cache_turns} turns, drafts accepted {accepted}."
    )
    return [figures, *soak.problems]
