"""The user's own prompts, from a text file or from JSON."""

import json
import re
from collections.abc import Iterator, Mapping
from hashlib import sha256
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from club.base.files import read_text
from club.base.progress import Progress
from club.errors import BadInput, shorten

MAX_PROMPTS = 10_000
MAX_BYTES = 16 << 20
_MAX_EXPECTED_CHARS = 200
_FIELDS = {name: name for name in ("prompt", "expected", "system", "id")} | {"question": "prompt", "answer": "expected"}
_SEPARATOR = re.compile(r"^[ \t]*---+[ \t]*$", re.MULTILINE)
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')
_JSON_ARRAY = re.compile(r"(\s*)\[(.*)\]\s*", re.DOTALL)
_JSON_VALUE = re.compile(r"[^\s,]")  # its first character
_JSON_HINT = 'Put one object on each line, such as {"prompt": "What is 6 times 7?", "expected": 42}.'
_OTHER_FORMATS = (".csv", ".tsv", ".yaml", ".yml", ".rtf")  # each of their lines would pass for a prompt

Row = tuple[int, Mapping[str, Any]]  # its line, and its fields


class Prompt(msgspec.Struct, frozen=True):
    set: str
    id: str
    question: str  # the user message
    system: str = ""
    expected: tuple[str, ...] = ()  # any of these is right; with none, the answer is not scored

    @property
    def key(self) -> str:
        return f"{self.set}/{self.id}"

    @property
    def digest(self) -> str:
        return sha256(msgspec.json.encode(self)).hexdigest()[:16]


def read_prompts(path: Path, progress: Progress) -> list[Prompt]:
    if path.suffix.lower() in _OTHER_FORMATS:
        raise BadInput("bad_prompts", f"club reads no prompts from a {path.suffix} file.", "Use text or JSON Lines.")
    text = read_text(path, MAX_BYTES)
    is_json = path.suffix.lower() in (".jsonl", ".ndjson", ".json") or _JSON_START.match(text)
    rows = list(islice(_json_rows(path, text) if is_json else _text_rows(text), MAX_PROMPTS + 1))
    if not rows:
        raise BadInput("bad_prompts", f"{path} holds no prompt.", "Write one on each line.")
    if len(rows) > MAX_PROMPTS:
        raise BadInput("bad_prompts", f"{path} holds over {MAX_PROMPTS:,} prompts.", "Split it.")
    prompts = []
    line_of: dict[str, int] = {}
    for number, (line, row) in enumerate(rows, 1):
        try:
            prompt = _prompt(path.stem, number, row)
            if prompt.id in line_of:
                raise ValueError(f"the prompt on line {line_of[prompt.id]} has the id {shorten(prompt.id)} already")
        except ValueError as fault:
            raise BadInput("bad_prompts", f"{path}, line {line}: {fault}.", _JSON_HINT) from None
        prompts.append(prompt)
        line_of[prompt.id] = line
    if unused := sorted({key for _, row in rows for key in row if key.strip().lower() not in _FIELDS}):
        names = ", ".join(map(shorten, unused[:5]))
        progress.warn(f"{path} has fields that are not used: {names}. club reads prompt, expected, system and id.")
    return prompts


def _text_rows(text: str) -> Iterator[Row]:
    """No row of text can be at fault, so any number will do for its line."""
    parts = _SEPARATOR.split(text) if _SEPARATOR.search(text) else text.split("\n")
    return enumerate({"prompt": part.lstrip("\n").rstrip()} for part in parts if part.strip())


def _json_rows(path: Path, text: str) -> Iterator[Row]:
    """JSON Lines, or one array. Either may be indented."""
    if array := _JSON_ARRAY.fullmatch(text):
        text = array[1] + array[2]
    decoder = json.JSONDecoder(parse_float=str)  # 0.10 is to be shown as it was written
    line = 1
    start = end = 0
    while found := _JSON_VALUE.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            row, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError):
            raise BadInput("bad_prompts", f"{path}, line {line}: it is not valid JSON.", _JSON_HINT) from None
        if not isinstance(row, dict | str):
            raise BadInput("bad_prompts", f"{path}, line {line}: it is not a JSON object.", _JSON_HINT)
        yield line, row if isinstance(row, dict) else {"prompt": row}


def _prompt(set_name: str, number: int, row: Mapping[str, Any]) -> Prompt:
    """Raises ValueError with what is wrong."""
    fields: dict[str, Any] = {}
    for key, value in row.items():
        name = _FIELDS.get(key.strip().lower())
        if name and value not in (None, "") and fields.setdefault(name, value) != value:
            raise ValueError(f"`{key}` is another name for `{name}`, and the two differ")
    if "entry_point" in row and "test" in row:
        raise ValueError("this is a coding problem with tests, which goes with --problems")
    question = _text(fields.get("prompt", ""), "prompt")
    if not question.strip():
        raise ValueError("`prompt` is missing or empty")
    expected = fields.get("expected", [])
    return Prompt(
        set=set_name,
        id=_text(fields.get("id", number), "id"),
        question=question,
        system=_text(fields.get("system", ""), "system"),
        expected=tuple(map(_expected, expected if isinstance(expected, list) else [expected])),
    )


def _text(value: object, name: str) -> str:
    if not isinstance(value, str | int | float):
        raise ValueError(f"`{name}` is not text or a number")
    return (value if isinstance(value, str) else json.dumps(value)).encode(errors="replace").decode()


def _expected(value: object) -> str:
    answer = _text(value, "expected").rpartition("\n####")[2].strip()  # GSM8K ends a worked solution with "#### 18"
    if not 0 < len(answer) <= _MAX_EXPECTED_CHARS:
        raise ValueError(f"`expected` must be the final answer alone, in 1 to {_MAX_EXPECTED_CHARS} characters")
    return answer
