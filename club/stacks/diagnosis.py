"""Keeps the log of a failed stack, and finds the cause in it."""

import re
import time
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from club.base.files import make_private_folder, open_private
from club.base.paths import Home
from club.engines import Engine
from club.engines.failures import LogPattern, host_failures, recognise, reports_no_gpu
from club.errors import ClubError, Problem
from club.stacks.logs import stack_log
from club.stacks.session import Session
from club.stacks.stack import Stack
from club.weights.defects import first_problem
from club.weights.files import weight_files

KEPT_LOGS = 10
_SHOWN_LINES = 8
_SHOWN_CHARS = 240
_ERROR_LINE = re.compile(r"^\S+ E |error|failed|Error|ERROR|fatal")
_TRACEBACK = re.compile(r'Traceback \(most recent|File ".*", line \d|\]\s{3,}|^(\(.*?\))?\s{3,}')
# Python's, behind vLLM's process name and ERROR prefix; or llama.cpp's first line at level E.
_EXCEPTION = re.compile(
    r"(?:(?:\([^)]*\) )?(?:ERROR [^\]]*\] )?(?=[\w.]*(?:Error|Exception): )|[\d.]+ E )(?P<exception>.+)"
)


@dataclass(frozen=True)
class Diagnosis:
    problem: Problem | None
    lines: list[str]
    path: Path | None
    first_exception: str | None  # later ones only say that a worker or the engine has died


def log_patterns(engine: Engine, has_gpu: bool) -> list[LogPattern]:
    return [*engine.failures, *host_failures(has_gpu)]


def diagnose(session: Session, stack: Stack, assignments: Sequence[str] = ()) -> Diagnosis:
    """`stack` is as it was before its start."""
    lines = stack_log(session, stack, since=stack.container.finished_at)
    patterns = log_patterns(stack.engine, stack.container.has_gpu)
    found = diagnose_log(lines, patterns, session.home, stack.key, stack.variant, assignments)
    return replace(found, problem=weights_problem(stack) or found.problem)


def diagnose_log(
    lines: Iterable[str], patterns: Sequence[LogPattern], home: Home, key: str, variant: str, assignments: Sequence[str]
) -> Diagnosis:
    """All of it is read: vLLM's real error comes long before the end. `key` goes into the name of the kept copy."""
    any_pattern = re.compile("|".join(f"(?:{each.pattern})" for each in patterns))
    known: deque[str] = deque(maxlen=50)
    errors: list[str] = []
    last: deque[str] = deque(maxlen=_SHOWN_LINES)
    exception = None
    with suppress(ClubError), _KeptLog(home.state / "logs", key) as kept:
        for line in lines:
            kept.add(line)
            if exception is None and not reports_no_gpu(line):
                exception = _EXCEPTION.match(line)
            if line.strip():
                last.append(line)
            if any_pattern.search(line):
                known.append(line)
            elif len(errors) < _SHOWN_LINES and _ERROR_LINE.search(line) and not _TRACEBACK.search(line):
                errors.append(line)
    problem = recognise("\n".join(known), patterns, variant, assignments)
    first = [exception.string] if exception else []
    shown = [*dict.fromkeys([*first, *known, *errors])][:_SHOWN_LINES] or list(last)
    first_exception = exception["exception"][:_SHOWN_CHARS] if exception else None
    return Diagnosis(problem, [line[:_SHOWN_CHARS] for line in shown], kept.path, first_exception)


def weights_problem(stack: Stack) -> Problem | None:
    """From the files, not the log: llama-server can exit sooner than its logging thread says why."""
    is_gguf = not stack.engine.weights_are_folder
    with suppress(OSError):
        parts = weight_files(Path(stack.spec.weights)) if stack.spec.weights else []
        if problem := first_problem(parts, "weights", is_gguf):
            return replace(problem, hint="Put the file back, or download it again.")
    return None


class _KeptLog:
    """A full disk costs the copy, not the diagnosis."""

    def __init__(self, folder: Path, key: str) -> None:
        self.path: Path | None = folder / f"{time.strftime('%Y%m%d-%H%M%S')}-{key}.log"
        try:
            make_private_folder(folder)
            for old in sorted(folder.glob("*.log"), reverse=True)[KEPT_LOGS - 1 :]:
                old.unlink()
            self._file = open(self.path, "w", encoding="utf-8", opener=open_private)  # noqa: SIM115
        except OSError:
            self.path = None

    def add(self, line: str) -> None:
        if self.path:
            try:
                self._file.write(line + "\n")
            except OSError:
                self._give_up(self.path)

    def _give_up(self, path: Path) -> None:
        self.path = None
        with suppress(OSError):
            self._file.close()
        path.unlink(missing_ok=True)

    def __enter__(self) -> "_KeptLog":
        return self

    def __exit__(self, *_: object) -> None:
        if self.path:
            try:
                self._file.close()
            except OSError:
                self._give_up(self.path)
