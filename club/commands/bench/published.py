"""Reads club-3090's per-problem results from a CSV file, also as a spreadsheet saves it."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path

from club.base.files import read_text
from club.commands.bench.result import Result
from club.commands.bench.sandbox import PASS
from club.errors import BadInput, shorten

_TOKEN_CAP = 4096
_MAX_BYTES = 16 << 20
_COLUMNS = ("dataset", "task", "arm", "passed", "think_tokens", "total_tokens", "generation_ms", "code_taken_from")
_PASSED = {"1": True, "true": True, "0": False, "false": False}
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|average|mean):?", re.IGNORECASE)


def read_published(path: Path, run: str) -> list[Result]:
    results = []
    lines: dict[tuple[str, str, str], int] = {}
    for line, row in _rows(path):
        try:
            result = _result(row, run)
        except ValueError as fault:
            raise BadInput("bad_run", f"{path}, line {line}: {fault}.", "Correct that row, or delete it.") from None
        first = lines.setdefault((result.set, result.problem, result.arm), line)
        if first != line:
            message = f"{path}, line {line}: the same dataset, task and arm are on line {first}."
            raise BadInput("bad_run", message, "Keep one of the two rows.")
        results.append(result)
    return results


def _rows(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    text = read_text(path, _MAX_BYTES)
    heading = text.lstrip().partition("\n")[0]
    reader = csv.reader(io.StringIO(text), delimiter=max(",;\t", key=heading.count))
    try:
        rows = ([cell.strip() for cell in row] for row in reader if "".join(row).strip())
        names = [name.lower() for name in next(rows, [])]
        if missing := [name for name in _COLUMNS if name not in names]:
            message = f"{path} has no column named {' or '.join(missing)}."
            raise BadInput("bad_run", message, f"Its first row must name these: {', '.join(_COLUMNS)}.")
        for cells in rows:
            yield reader.line_num, dict.fromkeys(_COLUMNS, "") | dict(zip(names, cells, strict=False))
    except csv.Error as error:
        raise BadInput("bad_run", f"{path}, line {reader.line_num}: {error}.", "Save it again as CSV.") from None


def _result(row: dict[str, str], run: str) -> Result:
    if any(_TOTAL.fullmatch(row[name]) for name in ("dataset", "task", "arm")):
        raise ValueError("this row is a total, not the result of one problem")
    for name in ("dataset", "task", "arm"):
        if not row[name]:
            raise ValueError(f"`{name}` is empty")
    if row["passed"].lower() not in _PASSED:
        raise ValueError(f"`passed` is {shorten(row['passed'])}, not 0, 1, TRUE or FALSE")
    passed = _PASSED[row["passed"].lower()]
    total = _count(row, "total_tokens")
    source = row["code_taken_from"]
    if passed and not source.endswith("anywhere"):  # "anywhere" is code from thinking that was cut off
        verdict = PASS
    elif total >= _TOKEN_CAP and source != "last_fenced_after_think":
        verdict = "cut_off"
    else:
        verdict = "failed"
    return Result(
        run=run,
        arm=row["arm"],
        set=row["dataset"],
        problem=row["task"],
        verdict=verdict,
        lenient=passed,
        think_tokens=_count(row, "think_tokens"),
        total_tokens=total,
        seconds=_count(row, "generation_ms") / 1000,
        hit_cap=total >= _TOKEN_CAP,
    )


def _count(row: dict[str, str], name: str) -> int:
    if not re.fullmatch("[0-9]{1,12}", row[name]):
        raise ValueError(f"`{name}` is {shorten(row[name])}, not a whole number in plain digits")
    return int(row[name])
