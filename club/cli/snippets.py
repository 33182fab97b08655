"""Requests that a user can paste, for the engine that runs."""

import json
import shlex
from contextlib import suppress
from dataclasses import dataclass

from club.cli.target import find_target
from club.engines import ENGINES
from club.engines.base import Json, thinking_fields
from club.engines.client import CHAT_PATH
from club.errors import BadInput, ClubError
from club.gbnf.emit import emit
from club.gbnf.fast import fast_form
from club.gbnf.think import split
from club.stacks.stack import Stack
from club.thinking.budget import SERVER_BUDGET
from club.thinking.grammars import GrammarFile
from club.thinking.request import ThinkingMode, ThinkingRequest

_QUESTION = "Write a Python function that merges two sorted lists."
_USUAL_URL, _USUAL_MODEL = "http://127.0.0.1:8020", "qwen3.6-27b"


@dataclass(frozen=True)
class Snippets:
    engine: str
    where: str
    curl: str
    python: str


def snippets(file: GrammarFile, engine_name: str | None) -> Snippets:
    stack = _running(engine_name)
    engine = stack.engine if stack else ENGINES[engine_name or next(iter(ENGINES))]
    if stack and stack.spec.budget:
        if engine_name is None:
            raise BadInput(SERVER_BUDGET.code, SERVER_BUDGET.message, f"{SERVER_BUDGET.hint} Or add --engine.")
        return _written(
            file, engine.name, f"{engine.title}; do not send it to {stack.variant}, which it would crash", None
        )
    where = f"{stack.variant}, which is running" if stack else f"{engine.title} (no such stack runs; see --engine)"
    return _written(file, engine.name, where, stack)


def _running(engine_name: str | None) -> Stack | None:
    with suppress(ClubError):
        stack = find_target(None, None, None).stack
        return stack if stack and engine_name in (None, stack.engine.name) else None
    return None


def _written(file: GrammarFile, engine_name: str, where: str, stack: Stack | None) -> Snippets:
    engine, grammar = ENGINES[engine_name], file.source.grammar
    if stack:
        thinking = ThinkingRequest(ThinkingMode(grammar=file), stack.client())
        fields = thinking.fields
        where += f". {thinking.caveat.message}" if thinking.caveat else ""
    else:
        fields = engine.grammar_fields(emit(fast_form(grammar, engine.dialect), engine.dialect)) | thinking_fields(
            split(grammar) is not None
        )
    url, model = (stack.url, stack.spec.model) if stack else (_USUAL_URL, _USUAL_MODEL)
    system = [{"role": "system", "content": file.about.system}] if file.about.system else []
    common: Json = {"model": model, "messages": [*system, {"role": "user", "content": _QUESTION}], "max_tokens": 2048}
    has_key = bool(stack and stack.api_key)
    headers = "-H 'Content-Type: application/json'" + ' -H "Authorization: Bearer $CLUB_API_KEY"' * has_key
    curl = f"curl -sS {shlex.quote(url + CHAT_PATH)} {headers} -d {shlex.quote(json.dumps(common | fields))}"
    key = 'os.environ["CLUB_API_KEY"]' if has_key else '"unused"'
    arguments = "".join(f"    {name}={value!r},\n" for name, value in (common | {"extra_body": fields}).items())
    python = (
        "import os\n" * has_key
        + f"from openai import OpenAI\n\nclient = OpenAI(base_url={url + '/v1'!r}, api_key={key})\n"
        + f"reply = client.chat.completions.create(\n{arguments})\nprint(reply.choices[0].message.content)"
    )
    return Snippets(engine_name, where, curl, python)
