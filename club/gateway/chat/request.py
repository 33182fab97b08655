"""What a request says about thinking and about its answer's shape, in either engine's spelling."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec

from club.engines.base import Json
from club.errors import shorten
from club.gateway.chat.fields import objects, take_object
from club.gateway.chat.spellings import ThinkingFields, take_thinking_fields
from club.gateway.refusal import Refusal

MAX_GRAMMAR_CHARS = 64 * 1024
_KINDS = ("grammar", "json", "json_object", "regex", "choice", "structural_tag")
_OLD_NAMES = {
    "grammar": "grammar",
    "json_schema": "json",
    **{f"guided_{kind}": kind for kind in ("grammar", "json", "regex", "choice")},
}
_ANY_OBJECT = {"type": "object"}


@dataclass(frozen=True)
class ChatRequest:
    rest: Json  # the request without the fields below
    grammar: str | None
    thinking: ThinkingFields
    schema: Json | None
    other: Json  # a regex or the like, under its key in `structured_outputs`
    has_tools: bool
    forces_tool: bool


def read_chat_request(body: Json) -> ChatRequest:
    """Refuses a value of the wrong type, which an engine would pass over without a word."""
    rest = dict(body)
    shapes = _shapes(rest)
    grammar = shapes.pop("grammar", None)
    schema = shapes.pop("json", None)
    if grammar is not None and not isinstance(grammar, str):
        raise Refusal(400, "bad_grammar", "A grammar must be a string of GBNF.", "grammar")
    if grammar and len(grammar) > MAX_GRAMMAR_CHARS:
        raise Refusal(
            400, "bad_grammar", f"The grammar is over the limit of {MAX_GRAMMAR_CHARS:,} characters.", "grammar"
        )
    if isinstance(schema, str):  # vLLM takes it as text too
        with suppress(msgspec.DecodeError, RecursionError):
            schema = msgspec.json.decode(schema)
    if schema is not None and not isinstance(schema, dict):
        raise Refusal(400, "bad_schema", "A JSON schema must be an object.", "response_format")
    if shapes and (grammar or schema or len(shapes) > 1):
        raise Refusal(
            400,
            "two_constraints",
            f"`{next(iter(shapes))}` cannot be combined with another constraint.",
            "structured_outputs",
        )
    thinking = take_thinking_fields(rest)
    has_tools = bool(objects(rest, "tools")) and rest.get("tool_choice") != "none"
    forces_tool = has_tools and rest.get("tool_choice") not in (None, "auto")
    return ChatRequest(rest, grammar, thinking, schema, shapes, has_tools, forces_tool)


def _shapes(rest: Json) -> dict[str, Any]:
    nested = take_object(rest, "structured_outputs")
    selector = take_object(rest, "response_format")
    given = [(kind, rest.pop(name, None)) for name, kind in _OLD_NAMES.items()] + [
        (kind, nested.get(kind)) for kind in _KINDS
    ]
    for unknown in (key for key, value in nested.items() if key not in _KINDS and value not in (None, False)):
        message = f"`structured_outputs` cannot have {shorten(unknown)} here, only: {', '.join(_KINDS)}."
        raise Refusal(400, "unsupported", message, "structured_outputs")
    if selector.get("type") in ("json_schema", "json_object"):
        schema = take_object(selector, "json_schema").get("schema", selector.get("schema"))
        if schema is None and selector["type"] == "json_schema":
            raise Refusal(
                400, "bad_schema", "The schema belongs at response_format.json_schema.schema.", "response_format"
            )
        given.append(("json", schema or _ANY_OBJECT))  # llama-server ignores a json_object that has no schema
    elif selector.get("type") not in (None, "text"):
        raise Refusal(
            400, "bad_request", "`response_format` must be of type text, json_object or json_schema.", "response_format"
        )
    found: dict[str, Any] = {}
    for kind, value in given:
        if value is None or value is False or value == "":
            continue
        key, shape = ("json", _ANY_OBJECT) if kind == "json_object" else (kind, value)
        if found.setdefault(key, shape) != shape:
            raise Refusal(400, "two_constraints", f"The request gives two different values for `{key}`.", key)
    return found
