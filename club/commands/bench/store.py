"""A run's folder: run.json says how it was made, and replies.jsonl and scores.jsonl only ever grow."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from club.base import stored
from club.base.files import try_lock, write_text
from club.base.secrets import HIDDEN
from club.errors import BadInput, Refused, shorten

T = TypeVar("T")


class StoredProblem(msgspec.Struct, frozen=True, omit_defaults=True):
    set: str
    id: str
    question: str
    digest: str  # of the question and its tests
    is_prompt: bool = False  # one of the user's prompts, not a coding problem
    system: str = ""  # a prompt's own
    expected: tuple[str, ...] = ()


class Run(msgspec.Struct, kw_only=True):
    format: int = stored.FORMAT
    settings: dict[str, Any]  # of the server, the requests and the scoring
    arms: dict[str, dict[str, Any]]  # each one's system message and request fields
    problems: dict[str, StoredProblem]
    date: str | None = None  # when it began
    hardware: str | None = None


class StoredReply(msgspec.Struct, frozen=True, kw_only=True):
    format: int = stored.FORMAT
    id: str
    problem: str
    arm: str
    reasoning: str
    content: str
    finish_reason: str | None
    think_tokens: int | None
    total_tokens: int
    seconds: float
    drafted: int = 0
    accepted: int = 0
    obeyed: bool | None = None  # None for an arm that bounds nothing

    @property
    def hit_cap(self) -> bool:
        return self.finish_reason == "length"


class Score(msgspec.Struct, frozen=True, kw_only=True):
    format: int = stored.FORMAT
    reply: str
    verdict: str  # pass, unscored, or a class of failure
    detail: str
    lenient: bool


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.unreadable_lines = 0

    def run(self) -> Run:
        path = self.folder / "run.json"
        found = stored.decode(stored.read(path), Run, path)
        if found is None:
            raise BadInput(
                "bad_run", f"{path} is missing or unreadable.", "Give a folder that `club bench run -o` wrote."
            )
        found.settings.setdefault("parallel", 1)  # an earlier release asked one at a time
        return found

    def replies(self) -> dict[tuple[str, str], StoredReply]:
        return {(reply.problem, reply.arm): reply for reply in self._lines("replies.jsonl", StoredReply)}

    def scores(self) -> dict[str, Score]:
        return {score.reply: score for score in self._lines("scores.jsonl", Score)}

    def _lines(self, name: str, kind: type[T]) -> Iterator[T]:
        path = self.folder / name
        raw = path.read_bytes() if path.exists() else b""  # an unreadable file must not pass for an empty one
        for line in filter(bytes.strip, raw.removeprefix(b"\xef\xbb\xbf").split(b"\n")):
            if record := stored.decode(line, kind, path):
                yield record
            else:
                self.unreadable_lines += 1

    def add(self, record: StoredReply | Score) -> None:
        with (self.folder / ("replies.jsonl" if isinstance(record, StoredReply) else "scores.jsonl")).open(
            "a+b"
        ) as file:
            is_torn = file.tell() and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n"
            if is_torn:
                file.write(b"\n")
            file.write(msgspec.json.encode(record) + b"\n")
            file.flush()
            os.fsync(file.fileno())

    @contextmanager
    def claimed(self) -> Iterator[None]:
        self.folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(self.folder, os.O_RDONLY)
        try:
            if not try_lock(descriptor, fcntl.LOCK_EX):
                raise Refused("locked", f"Another run is writing to {self.folder}.", "Let it finish.")
            yield
        finally:
            os.close(descriptor)

    def merged(self, run: Run) -> Run:
        """More arms and problems may join a run. Nothing that has replies already may change."""
        if not (self.folder / "replies.jsonl").exists():
            if (self.folder / "run.json").exists():
                self.run()  # somebody else's file of that name must not be overwritten
            return run
        old = self.run()
        new = msgspec.json.decode(msgspec.json.encode(run), type=Run)
        old = msgspec.structs.replace(old, settings=_hidden_like(new.settings, old.settings))
        changes = [
            *differences(old.settings, new.settings),
            *(f"the arm {name}" for name in new.arms if old.arms.get(name, new.arms[name]) != new.arms[name]),
            *(f"the problem {key}" for key, asked in new.problems.items() if old.problems.get(key, asked) != asked),
        ]
        if changes:
            message = f"{self.folder} holds a run with other settings. Changed: {'; '.join(changes[:5])}."
            raise BadInput("run_differs", message, "Undo that change to resume, or give -o a new folder.")
        return msgspec.structs.replace(old, arms=old.arms | new.arms, problems=old.problems | new.problems)

    def save(self, run: Run) -> None:
        write_text(self.folder / "run.json", stored.as_text(run))


def _hidden_like(new: dict[str, Any], old: dict[str, Any]) -> dict[str, Any]:
    """An earlier release stored the engine's arguments with their secrets."""
    hidden = new.get("engine_arguments")
    stored_then = old.get("engine_arguments")
    if not (isinstance(hidden, list) and isinstance(stored_then, list) and len(hidden) == len(stored_then)):
        return old
    pairs = zip(hidden, stored_then, strict=True)
    return old | {"engine_arguments": [now if HIDDEN in now else then for now, then in pairs]}


def differences(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    changed = [key for key in old | new if old.get(key) != new.get(key)]
    return [
        key
        if len(f"{old.get(key)}{new.get(key)}") > 80
        else f"{key}, from {shorten(str(old.get(key)))} to {shorten(str(new.get(key)))}"
        for key in changed
    ]
