"""Where problems come from: club's own, the hub, or a file. Only data is read; no data set's script is ever run."""

import gzip
import io
import json
import zlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import yaml

from club.base.paths import absolute
from club.base.progress import Progress
from club.commands.bench.problems import CodingProblem, from_row
from club.errors import BadInput, ClubError, missing_extra, shorten, suggest
from club.pull.download import download
from club.pull.hub import Hub

BUILT_IN = "builtin"
HUMANEVAL = "humaneval+"
LIVECODEBENCH = "lcb"
NAMES = (BUILT_IN, HUMANEVAL, LIVECODEBENCH)
MAX_PROBLEMS = 10_000
_MAX_LINE_CHARS = 256 << 20  # a LiveCodeBench row carries its private tests
_ALIASES = {"built-in": BUILT_IN, "humanevalplus": HUMANEVAL, "livecodebench": LIVECODEBENCH, "lcb-v6": LIVECODEBENCH}
_SLICE = 50

Row = tuple[str, Any]  # where it is, and what it holds


def load(wanted: str, cache: Path, hub: Hub, progress: Progress) -> list[CodingProblem]:
    """`wanted` is a set's name, a file, or NAME=FILE for a local copy of a set."""
    name, _, file = wanted.partition("=")
    name = _ALIASES.get(name.strip().lower(), name.strip().lower())
    if name == BUILT_IN and not file:
        rows = yaml.safe_load(Path(__file__).with_name("problems.yaml").read_text(encoding="utf-8"))
        return _problems(name, ((name, row) for row in rows), name)
    if name in NAMES and not file:
        return _from_hub(name, cache / "problems" / name, hub, progress)
    path = absolute(file if name in NAMES else wanted)
    if not path.is_file():
        raise BadInput(
            "unknown_problems", f"There is no problem set or file {shorten(wanted, 200)}.", suggest(name, NAMES)
        )
    return _read(name if name in NAMES else path.name.partition(".")[0], path)


def _from_hub(name: str, folder: Path, hub: Hub, progress: Progress) -> list[CodingProblem]:
    def fetched(repo: str, place: str, suffix: str) -> Path:
        if not (folder / suffix).exists():
            progress.working(f"Asking for {repo}")
            found = [
                file
                for file in hub.data_files(repo, place).values()
                if file.name.startswith("test") and file.name.endswith(suffix)
            ]
            if len(found) != 1:
                raise ClubError("download_missing", f"{repo} no longer has one {suffix} file.", "")
            download(hub, found[0], folder / suffix, progress)
        return folder / suffix

    try:
        if name == HUMANEVAL:
            return _read(name, fetched("evalplus/humanevalplus", "data", "parquet"))
        # Each file adds one release's problems. The fifth is several times larger, for a few days of 2025.
        progress.note(f"{name} is not exactly club-3090's slice: about 7 of its 50 problems are other ones.")
        return _read(name, fetched("livecodebench/code_generation_lite", "", "test6.jsonl"))
    except ClubError as error:
        if not error.problem.code.startswith("download_"):
            raise
        hint = (
            f"Try again, give a copy as --problems {name}=FILE, or use --problems {BUILT_IN}, which needs no network."
        )
        raise ClubError(error.problem.code, f"Could not get {name}. {error}", hint) from None


def _read(name: str, path: Path) -> list[CodingProblem]:
    return _problems(name, _rows(path), str(path))


def _problems(name: str, rows: Iterator[Row], source: str) -> list[CodingProblem]:
    hint = "Each line is one JSON object with task_id, prompt, entry_point and test."
    found: dict[str, CodingProblem] = {}
    for number, (where, row) in enumerate(rows, 1):
        try:
            if not isinstance(row, dict):
                raise ValueError("it is not a JSON object")
            problem = from_row(name, number, row)
            if problem and found.setdefault(problem.id, problem) is not problem:
                raise ValueError(f"the id {shorten(problem.id)} is given twice")
        except ValueError as fault:
            raise BadInput("bad_problems", f"{where}: {fault}.", hint) from None
        if problem and problem.cases and len(found) == _SLICE:
            break
        if len(found) > MAX_PROBLEMS:
            raise BadInput("bad_problems", f"{source} holds over {MAX_PROBLEMS:,} problems.", "Split it.")
    if not found:
        raise BadInput("bad_problems", f"{source} holds no problem that club can use.", hint)
    return list(found.values())


def _rows(path: Path) -> Iterator[Row]:
    with path.open("rb") as file:
        start = file.read(4)
    try:
        yield from _parquet_rows(path) if start == b"PAR1" else _json_rows(path, start.startswith(b"\x1f\x8b"))
    except (UnicodeError, EOFError, gzip.BadGzipFile, zlib.error):
        raise BadInput(
            "bad_problems", f"{path} is cut off, or is not text.", "Save it as UTF-8, or fetch it again."
        ) from None


def _json_rows(path: Path, is_packed: bool) -> Iterator[Row]:
    with gzip.open(path, "rb") if is_packed else path.open("rb") as raw:
        start = raw.read(4)
        raw.seek(0)
        text = io.TextIOWrapper(raw, json.detect_encoding(start))
        for number, line in enumerate(iter(lambda: text.readline(_MAX_LINE_CHARS), ""), 1):
            try:
                if line.strip():
                    yield f"{path}, line {number}", json.loads(line)
            except (ValueError, RecursionError):
                raise BadInput(
                    "bad_problems", f"{path}, line {number}: not valid JSON.", "Put one whole object on each line."
                ) from None


def _parquet_rows(path: Path) -> Iterator[Row]:
    try:
        from pyarrow import ArrowException, parquet
    except ImportError as error:
        raise missing_extra("bench", error) from None
    try:
        rows = (row for batch in parquet.ParquetFile(path).iter_batches(16) for row in batch.to_pylist())
        yield from ((f"{path}, row {number}", row) for number, row in enumerate(islice(rows, MAX_PROBLEMS + 1), 1))
    except (ArrowException, OSError):
        raise BadInput("bad_problems", f"{path} is not a whole Parquet file.", "Fetch it again.") from None
