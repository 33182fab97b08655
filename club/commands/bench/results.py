"""What a report is made from: runs of club's, or club-3090's published results as CSV."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from club.base.secrets import Secrets
from club.commands.bench.published import read_published
from club.commands.bench.result import Result
from club.commands.bench.store import Store, differences
from club.errors import BadInput

_MUST_MATCH = ("max_tokens", "temperature", "time_limit", "parallel")


@dataclass
class Results:
    rows: list[Result] = field(default_factory=list)
    settings: dict[str, dict[str, Any]] = field(default_factory=dict)  # by run
    dates: dict[str, str | None] = field(default_factory=dict)
    hardware: dict[str, str | None] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def read_results(paths: Sequence[Path]) -> Results:
    paths = list({path.resolve(): path for path in paths}.values())
    names = [path.resolve().name for path in paths]
    labels = names if len(set(names)) == len(names) else [str(path) for path in paths]
    found = Results()
    digests: dict[str, str] = {}
    for path, label in zip(paths, labels, strict=True):
        prefix = label if len(paths) > 1 else ""
        if path.suffix.lower() == ".csv":
            found.rows += read_published(path, prefix)
        else:
            _add_run(found, path, label, prefix, digests)
    if not found.rows:
        raise BadInput(
            "bad_run", "There is no scored reply to report on.", "Run `club bench run` on that folder again."
        )
    compared = [(label, {key: settings.get(key) for key in _MUST_MATCH}) for label, settings in found.settings.items()]
    for label, settings in compared[1:]:
        if changes := differences(compared[0][1], settings):
            found.notes.append(f"{label} has other settings than {compared[0][0]}: {'; '.join(changes)}.")
    return found


def _add_run(found: Results, path: Path, label: str, prefix: str, digests: dict[str, str]) -> None:
    store = Store(path)
    run = store.run()
    replies = store.replies()
    scores = store.scores()
    found.settings[label] = dict(run.settings)
    if isinstance(arguments := run.settings.get("engine_arguments"), list):  # an earlier release kept their secrets
        found.settings[label]["engine_arguments"] = Secrets().hide_in_arguments(list(map(str, arguments)))
    found.dates[label] = run.date
    found.hardware[label] = run.hardware
    missing = 0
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
            found.rows.append(
                Result(
                    run=prefix,
                    arm=arm,
                    set=asked.set,
                    problem=problem,
                    verdict=score.verdict,
                    lenient=score.lenient,
                    think_tokens=reply.think_tokens,
                    total_tokens=reply.total_tokens,
                    seconds=reply.seconds,
                    hit_cap=reply.hit_cap,
                    drafted=reply.drafted,
                    accepted=reply.accepted,
                    obeyed=reply.obeyed,
                    detail=score.detail,
                    question=asked.question,
                    reasoning=reply.reasoning,
                    content=reply.content,
                    is_prompt=asked.is_prompt,
                    expected=asked.expected,
                )
            )
    if missing:
        found.notes.append(f"{label} is incomplete: {missing} replies are missing or unscored, and count neither way.")
    if store.unreadable_lines:
        found.notes.append(f"{label}: {store.unreadable_lines} cut-off line(s) were skipped.")
