"""Requests that a user can paste, for the engine that runs."""

import json
import shlex
from contextlib import suppress
from dataclasses import dataclass

from club.commands.context import Context
from club.engines import ENGINES, Engine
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
_USUAL_URL = "http://127.0.0.1:8020"
_USUAL_MODEL = "qwen3.6-27b"


@dataclass(frozen=True)
class Snippets:
    engine: str
    where: str
    curl: str
    python: str


def snippets(context: Context, file: GrammarFile, engine_name: str | None) -> Snippets:
    stack = _running_stack(context, engine_name)
    if stack is None:
        engine = ENGINES[engine_name or next(iter(ENGINES))]
        return _for_engine(file, engine, f"{engine.title} (no such stack runs; see --engine)")
    if stack.spec.budget:
        if engine_name is None:
            raise BadInput(SERVER_BUDGET.code, SERVER_BUDGET.message, f"{SERVER_BUDGET.hint} Or add --engine.")
        where = f"{stack.engine.title}; do not send it to {stack.variant}, which it would crash"
        return _for_engine(file, stack.engine, where)
    thinking = ThinkingRequest(ThinkingMode(grammar=file), stack.client())
    where = f"{stack.variant}, which is running"
    if thinking.caveat:
        where += f". {thinking.caveat.message}"
    common = _common_fields(file, stack.spec.model)
    has_key = bool(stack.api_key)
    curl = _curl(stack.url, common | thinking.fields, has_key)
    return Snippets(stack.engine.name, where, curl, _python(stack.url, common, thinking.fields, has_key))


def _running_stack(context: Context, engine_name: str | None) -> Stack | None:
    with suppress(ClubError):
        stack = context.session().read_stacks().select_chat(None)
        return stack if engine_name in (None, stack.engine.name) else None
    return None


def _for_engine(file: GrammarFile, engine: Engine, where: str) -> Snippets:
    grammar = file.source.grammar
    fields = engine.grammar_fields(emit(fast_form(grammar, engine.dialect), engine.dialect))
    fields |= thinking_fields(split(grammar) is not None)
    common = _common_fields(file, _USUAL_MODEL)
    curl = _curl(_USUAL_URL, common | fields, has_key=False)
    return Snippets(engine.name, where, curl, _python(_USUAL_URL, common, fields, has_key=False))


def _common_fields(file: GrammarFile, model: str | None) -> Json:
    system = [{"role": "system", "content": file.about.system}] if file.about.system else []
    return {"model": model, "messages": [*system, {"role": "user", "content": _QUESTION}], "max_tokens": 2048}


def _curl(url: str, body: Json, has_key: bool) -> str:
    headers = "-H 'Content-Type: application/json'"
    if has_key:
        headers += ' -H "Authorization: Bearer $CLUB_API_KEY"'
    return f"curl -sS {shlex.quote(url + CHAT_PATH)} {headers} -d {shlex.quote(json.dumps(body))}"


def _python(url: str, common: Json, fields: Json, has_key: bool) -> str:
    key = 'os.environ["CLUB_API_KEY"]' if has_key else '"unused"'
    lines = ["import os"] if has_key else []
    lines += ["from openai import OpenAI", "", f"client = OpenAI(base_url={url + '/v1'!r}, api_key={key})"]
    lines.append("reply = client.chat.completions.create(")
    lines += [f"    {name}={value!r}," for name, value in (common | {"extra_body": fields}).items()]
    lines += [")", "print(reply.choices[0].message.content)"]
    return "\n".join(lines)
