"""Problem files, in the formats that the hub's data sets have."""

import gzip
import io
import json

import pyarrow
import pytest
from pyarrow import parquet

from club.base.progress import Progress
from club.commands.bench import extract
from club.commands.bench.sources import load
from club.errors import BadInput, ClubError
from club.pull.hub import Hub as HubClient
from club.settings.environment import Environment

from support.hub import Hub

ROW = {
    "task_id": "Mine/0",
    "prompt": 'def double(x):\n    """Twice x, café."""\n',
    "canonical_solution": "    return 2 * x\n",
    "entry_point": "double",
    "test": "import numpy\ndef check(candidate):\n    assert candidate(2) == 4",
}


def contest_row(number, date="2025-01-04T00:00:00", platform="leetcode", kind="functional"):
    return {
        "question_id": str(number),
        "question_content": "Add them.",
        "platform": platform,
        "contest_date": date,
        "starter_code": "class Solution:\n    def add(self, a: List[int], b: int) -> int:\n        ",
        "public_test_cases": json.dumps([{"input": "[1, 2]\n3", "output": "6", "testtype": kind}]),
        "private_test_cases": "eJw=",
        "metadata": json.dumps({"func_name": "add"}),
    }


def lines(*rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def as_parquet(*rows):
    parquet.write_table(pyarrow.Table.from_pylist(list(rows)), file := io.BytesIO())
    return file.getvalue()


def loaded(folder, content):
    (folder / "my set.jsonl").write_bytes(content)
    return load(str(folder / "my set.jsonl"), folder, None, Progress())


@pytest.mark.parametrize(
    "content",
    [
        ("\n" + lines(ROW) + " \n").replace("\n", "\r\n").encode("utf-8-sig"),
        lines(ROW).encode("utf-16"),
        lines({key.upper(): value for key, value in ROW.items()}).strip().encode(),
        gzip.compress(lines(ROW).encode()),
        as_parquet(ROW),
    ],
    ids=["bom-crlf", "utf-16", "capitals", "gzip", "parquet"],
)
def test_files_read_the_same_however_they_were_saved(tmp_path, content):
    assert loaded(tmp_path, content) == loaded(tmp_path, lines(ROW).encode())


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"", "holds no problem"),
        (lines(ROW).encode() + b"{", "line 2: not valid JSON"),
        (b"[1]", "not a JSON object"),
        (lines(ROW, ROW).encode(), "given twice"),
        (lines(ROW | {"test": None}).encode(), "`test` is missing"),
        (lines(ROW | {"test": "import unittest; unittest.main()"}).encode(), "test runner"),
        (lines(ROW | {"test": "assert ("}).encode(), "not valid Python"),
        (lines(ROW | {"plus_input": []}).encode(), "lacks the Plus tests"),
        (lines(contest_row(1) | {"metadata": "[]"}).encode(), "metadata"),
        (gzip.compress(lines(ROW).encode())[:-20], "cut off"),
        (as_parquet(ROW)[:-20], "not a whole Parquet"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_place(tmp_path, content, said):
    with pytest.raises(BadInput, match=said):
        loaded(tmp_path, content)


def test_both_sets_come_from_the_hub_once_and_the_slice_is_the_published_one(tmp_path):
    outside = [
        contest_row(1, date="2024-12-28T00:00:00"),
        contest_row(2, platform="atcoder"),
        contest_row(3, kind="stdin"),
    ]
    files = {"test-00000-of-00001-abc.parquet": as_parquet(ROW), "loader.py": b"raise SystemExit"}
    files["test6.jsonl"] = lines(*outside, *map(contest_row, range(100, 163))).encode()
    with Hub(files).running() as hub:
        client = HubClient(Environment({"HF_ENDPOINT": hub.url}), Progress())
        for _ in range(2):
            [plus], contest = (load(name, tmp_path, client, Progress()) for name in ("HumanEval+", "lcb"))
        assert [path for path, _, _ in hub.requests if "/resolve/" in path] == [
            "/datasets/evalplus/humanevalplus/resolve/main/test-00000-of-00001-abc.parquet",
            "/datasets/livecodebench/code_generation_lite/resolve/main/test6.jsonl",
        ]
        hub.token = "other"
        with pytest.raises(ClubError, match="Could not get lcb"):
            load("lcb", tmp_path / "empty", client, Progress())
    assert (plus.key, plus.solution) == ("humaneval+/Mine/0", ROW["prompt"] + ROW["canonical_solution"])
    assert [problem.id for problem in contest] == [str(number) for number in range(100, 150)]
    assert (contest[0].entry_point, contest[0].cases) == ("add", (([[1, 2], 3], 6),))


CODE = "def f():\n    return '```'"


@pytest.mark.parametrize(
    "content",
    [
        f"Here:\n```python\n{CODE}\n```\nUse it so:\n```\nf()\n```",
        f"```\ndef f(): wrong\n```\nOr rather: ```Python \n{CODE}\n```".replace("\n", "\r\n"),
        "1. Step\n   ```py\n" + "\n".join(f"   {line}" for line in CODE.split("\n")) + "\n   ```",
        f"```python\n{CODE}",
        f"python\n{CODE}\n\nThat is all.\nGood luck!",
        f"```python\n{CODE}```\nThat is all.",
        f"~~~python\n{CODE}\n~~~",
        f"```\nf()\n```\nSo:\n```python\n{CODE}",
    ],
)
def test_the_code_is_found_in_an_answer(content):
    assert extract.received(content, "f") == extract.lenient("no code here", content, "f") == CODE


def test_code_in_the_thinking_counts_only_leniently():
    assert (extract.received("", "f"), extract.lenient(f"```python\n{CODE}\n```\nWait,", "", "f")) == ("", CODE)


def test_a_block_of_imports_goes_with_the_function():
    assert extract.received(f"```\nimport re\n```\n```\nprint(1)\n```\n```\n{CODE}\n```", "f") == f"import re\n{CODE}"
