"""What a report is made from: runs of club's, or club-3090's published results as CSV."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from club.base.files import read_text
from club.bench.sandbox import PASS
from club.bench.store import Store, differences
from club.errors import BadInput

_PUBLISHED_CAP = 4096
_MAX_CSV_BYTES = 16 << 20
_MUST_MATCH = ("max_tokens", "temperature", "time_limit")


@dataclass(frozen=True)
class Result:
    run: str
    arm: str
    set: str
    problem: str
    verdict: str
    lenient: bool
    think_tokens: int | None
    total_tokens: int
    seconds: float
    hit_cap: bool
    drafted: int = 0
    accepted: int = 0
    obeyed: bool | None = None
    detail: str = ""
    question: str = ""
    reasoning: str = ""
    content: str = ""

    @property
    def name(self) -> str:
        return f"{self.run}: {self.arm}" if self.run else self.arm


@dataclass
class Results:
    rows: list[Result] = field(default_factory=list)
    settings: dict[str, dict[str, Any]] = field(default_factory=dict)  # by run
    notes: list[str] = field(default_factory=list)


def read_results(paths: Sequence[Path]) -> Results:
    paths = list({path.resolve(): path for path in paths}.values())
    names = [path.resolve().name for path in paths]
    labels = names if len(set(names)) == len(names) else [str(path) for path in paths]
    found, digests = Results(), dict[str, str]()
    for path, label in zip(paths, labels, strict=True):
        prefix = label if len(paths) > 1 else ""
        if path.suffix.lower() == ".csv":
            found.rows += _published(path, prefix)
        else:
            _add_run(found, path, label, prefix, digests)
    if not found.rows:
        raise BadInput(
            "bad_run", "There is no scored reply to report on.", "Run `club bench run` on that folder again."
        )
    compared = [(label, {key: settings.get(key) for key in _MUST_MATCH}) for label, settings in found.settings.items()]
    for label, settings in compared[1:]:
        if changes := differences(compared[0][1], settings):
            found.notes.append(f"{label} is not like for like with {compared[0][0]}: {'; '.join(changes)}.")
    return found


def _add_run(found: Results, path: Path, label: str, prefix: str, digests: dict[str, str]) -> None:
    store = Store(path)
    run, replies, scores = store.run(), store.replies(), store.scores()
    found.settings[label], missing = run.settings, 0
    for arm in run.arms:
        for key, asked in run.problems.items():
            reply = replies.get((key, arm))
            if reply is None or reply.id not in scores:
                missing += 1
                continue
            # Another problem under the same id must not be paired with this one.
            problem = (
                asked.id
                if digests.setdefault(key, asked.digest) == asked.digest
                else f"{asked.id} ({asked.digest[:6]})"
            )
            score = scores[reply.id]
            figures = (reply.think_tokens, reply.total_tokens, reply.seconds, reply.finish_reason == "length")
            texts: dict[str, Any] = {
                "detail": score.detail,
                "question": asked.question,
                "reasoning": reply.reasoning,
                "content": reply.content,
            }
            found.rows.append(
                Result(
                    prefix,
                    arm,
                    asked.set,
                    problem,
                    score.verdict,
                    score.lenient,
                    *figures,
                    reply.drafted,
                    reply.accepted,
                    reply.obeyed,
                    **texts,
                )
            )
    if missing:
        found.notes.append(f"{label} is incomplete: {missing} replies are missing or unscored, and count neither way.")
    if store.unreadable_lines:
        found.notes.append(f"{label}: {store.unreadable_lines} cut-off line(s) were passed over.")


def _published(path: Path, prefix: str) -> list[Result]:
    reader, rows = csv.DictReader(io.StringIO(read_text(path, _MAX_CSV_BYTES))), []
    try:
        for written in reader:
            row = {key.strip().lower(): value.strip() for key, value in written.items()}
            passed, total, source = bool(int(row["passed"])), int(row["total_tokens"]), row["code_taken_from"]
            is_from_thinking = source.endswith("anywhere")
            was_cut = total >= _PUBLISHED_CAP and source != "last_fenced_after_think"
            verdict = PASS if passed and not is_from_thinking else "cut_off" if was_cut else "failed"
            figures = (int(row["think_tokens"]), total, int(row["generation_ms"]) / 1000, total >= _PUBLISHED_CAP)
            rows.append(Result(prefix, row["arm"], row["dataset"], row["task"], verdict, passed, *figures))
    except (KeyError, ValueError, AttributeError, csv.Error):
        hint = "It needs dataset, task, arm, passed, think_tokens, total_tokens, generation_ms and code_taken_from."
        raise BadInput(
            "bad_run", f"{path}, line {reader.line_num}: a column is missing or is no number.", hint
        ) from None
    return rows
