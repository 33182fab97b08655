"""A run of `club speed`, as it is saved."""

import time
from collections.abc import Sequence

import msgspec

from club.base import stored
from club.base.paths import Home
from club.errors import BadInput, shorten, suggest

KEPT_RUNS = 200


class Row(msgspec.Struct, frozen=True, kw_only=True):
    """Each figure is a median, and each spread the range as a share of it."""

    workload: str
    grammar: str | None = None
    streams: int = 1
    depth: int  # the prompt's tokens
    prefill_tps: float
    decode_tps: float | None  # of one stream
    total_tps: float | None = None  # of several together, their prefill included
    ttft_s: float
    prefill_spread: float = 0
    decode_spread: float = 0
    decode_samples: tuple[float, ...] = ()
    draft_acceptance: float | None = None
    recalled: bool | None = None  # whether the password came back; only at depth
    vram_mib: int | None = None
    margin_mib: int | None = None
    watts: float | None = None
    tokens_per_joule: float | None = None

    @property
    def label(self) -> str:
        streams = f" x{self.streams}" if self.streams > 1 else ""
        return f"{self.workload}{f', {self.grammar}' if self.grammar else ''}{streams}"


class Soak(msgspec.Struct, frozen=True):
    turns: int
    memory_growth_mib: int | None
    empty_replies: int
    speed_change: float | None  # of the last quarter against the first
    lost_cache_turns: int
    draft_acceptance: tuple[float | None, float | None]  # in the first quarter, and in the last
    problems: list[str]


class Run(msgspec.Struct, kw_only=True):
    format: int = stored.FORMAT
    id: str = ""
    variant: str | None
    model: str
    engine: str
    image: str | None = None
    cards: list[str] = []
    driver: str | None = None
    context: int | None = None
    settings: dict[str, str] = {}
    gates: dict[str, str] = {}
    rows: list[Row] = []
    filled_context: int | None = None
    crashed_at: int | None = None  # the prompt's tokens
    soak: Soak | None = None
    notes: list[str] = []


def save_run(home: Home, run: Run) -> None:
    stored.save(home.state / "speed" / f"{run.id}.json", run)
    for old in sorted((home.state / "speed").glob("*.json"))[:-KEPT_RUNS]:
        old.unlink()


def new_id(home: Home) -> str:
    moment = time.time()
    while (home.state / "speed" / f"{(name := time.strftime('%Y%m%d-%H%M%S', time.localtime(moment)))}.json").exists():
        moment += 1
    return name


def saved_runs(home: Home) -> list[Run]:
    """The latest last."""
    paths = sorted((home.state / "speed").glob("*.json"))
    return [run for path in paths if (run := stored.load_if_possible(path, Run))]


def latest_speeds(home: Home) -> dict[str, float]:
    """Tokens a second on prose, by variant."""
    return {
        run.variant: tps for run in saved_runs(home) if run.variant and run.rows and (tps := run.rows[0].decode_tps)
    }


def find_run(runs: Sequence[Run], name: str) -> Run:
    """By its id, or the latest of a variant."""
    for run in reversed(runs):
        if name.strip().lower() in (run.id, run.variant):
            return run
    hint = suggest(name, {run.variant or run.id for run in runs}) if runs else "Run `club speed` first."
    raise BadInput("unknown_run", f"There is no saved run {shorten(name)}.", f"{hint} --saved lists them.")
