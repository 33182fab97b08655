"""A coding problem, from a row in HumanEval's format or in LiveCodeBench's."""

import ast
import json
import re
from collections.abc import Mapping
from hashlib import sha256
from textwrap import dedent
from typing import Any, ClassVar

import msgspec

_LIVECODEBENCH_SINCE = "2025-01-01"


class CodingProblem(msgspec.Struct, frozen=True):
    system: ClassVar = "You write Python. Answer with code that is correct and fast enough, in a fenced code block."

    set: str
    id: str
    question: str  # the user message
    entry_point: str
    preamble: str = ""  # what the question gives the code to build on
    test: str = ""  # Python: assertions, or a function check(candidate)
    cases: tuple[tuple[list[Any], Any], ...] = ()  # or arguments, and what they must give
    solution: str | None = None

    @property
    def key(self) -> str:
        return f"{self.set}/{self.id}"

    @property
    def digest(self) -> str:
        return sha256(msgspec.json.encode(msgspec.structs.replace(self, solution=None))).hexdigest()[:16]


def from_row(set_name: str, number: int, row: Mapping[str, Any]) -> CodingProblem | None:
    """None for a row outside the LiveCodeBench slice. Raises ValueError with what is wrong."""
    row = {key.strip().lower(): value for key, value in row.items()}
    return _livecodebench(set_name, row) if "question_content" in row else _humaneval(set_name, number, row)


def _text(row: Mapping[str, Any], key: str) -> str:
    if not isinstance(row.get(key), str) or not row[key].strip():
        raise ValueError(f"`{key}` is missing, or is not text")
    return str(row[key]).encode(errors="replace").decode()


def _humaneval(set_name: str, number: int, row: Mapping[str, Any]) -> CodingProblem:
    if "plus_input" in row:
        raise ValueError("this is EvalPlus's own format, whose `test` lacks the Plus tests; take the hub's file")
    prompt = _text(row, "prompt")
    entry_point = _text(row, "entry_point").strip()
    test = dedent(_text(row, "test"))
    if not entry_point.isidentifier():
        raise ValueError("`entry_point` is not a function's name")
    _ensure_it_can_run(test)
    solution = row.get("canonical_solution") or row.get("solution")
    if _is_stub(prompt, entry_point):
        question = (
            f"Finish this Python function. Reply with all of it, in one code block.\n\n```python\n{prompt.strip()}\n```"
        )
        preamble = prompt
        solution = prompt + solution if isinstance(solution, str) else None
    else:
        question = f"{prompt.strip()}\n\nName the Python function `{entry_point}`, and reply with it in one code block."
        preamble = ""
        solution = solution if isinstance(solution, str) else None
    return CodingProblem(
        set_name, str(row.get("task_id", row.get("id", number))), question, entry_point, preamble, test, (), solution
    )


def _ensure_it_can_run(test: str) -> None:
    if len(test) > 100_000:  # HumanEval+ has megabytes of inputs, which take seconds to parse
        return
    try:
        ast.parse(test)
    except (SyntaxError, ValueError, RecursionError) as error:
        raise ValueError(f"`test` is not valid Python: {getattr(error, 'msg', error)}") from None
    if re.search(r"\b(unittest|pytest)\.main\b", test):
        raise ValueError("`test` starts a test runner; give plain assertions, or check(candidate)")


def _is_stub(prompt: str, entry_point: str) -> bool:
    try:
        return any(isinstance(node, ast.FunctionDef) and node.name == entry_point for node in ast.parse(prompt).body)
    except (SyntaxError, ValueError, RecursionError):
        return False


def _livecodebench(set_name: str, row: Mapping[str, Any]) -> CodingProblem | None:
    """Only LeetCode problems from 2025 on, judged by their public examples."""
    if row.get("platform") != "leetcode" or str(row.get("contest_date")) < _LIVECODEBENCH_SINCE:
        return None
    try:
        tests = json.loads(_text(row, "public_test_cases"))
        if not tests or any(test["testtype"] != "functional" for test in tests):
            return None
        cases = tuple(
            ([json.loads(line) for line in test["input"].split("\n") if line.strip()], json.loads(test["output"]))
            for test in tests
        )
        starter = _text(row, "starter_code")
        name = json.loads(row.get("metadata") or "{}").get("func_name") or re.findall(r"def (\w+)", starter)[0]
    except (LookupError, TypeError, AttributeError):
        raise ValueError("its tests or its metadata are not as LiveCodeBench has them") from None
    question = (
        f"{_text(row, 'question_content').strip()}\n\nFill in this class, and reply with all of it in one code block."
    )
    question += f"\n\n```python\n{starter.rstrip()}\n```"
    return CodingProblem(set_name, str(row.get("question_id")), question, str(name), "from typing import *", "", cases)
