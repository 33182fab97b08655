"""Makes a JSON schema safe for an engine to compile, by leaving out what it cannot enforce."""

import re
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

from club.engines.base import Engine, Json
from club.errors import BadInput

MAX_DEPTH = 100
MAX_NODES = 20_000
_TYPES = ("object", "array", "string", "integer", "number", "boolean", "null")
_HOLD_ONE = ("items", "additionalProperties", "contains", "propertyNames", "not", "if", "then", "else")
_HOLD_LIST = ("items", "prefixItems", "anyOf", "oneOf", "allOf")
_HOLD_NAMED = ("properties", "patternProperties", "$defs", "definitions")
_RANGES = (("minLength", "maxLength"), ("minItems", "maxItems"), ("minimum", "maximum"))
_ROOT_NAME = "whole-schema"


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _is_filled_list(value: Any) -> bool:
    return isinstance(value, list) and bool(value)


def _is_pattern(value: Any) -> bool:
    try:
        return isinstance(value, str) and bool(re.compile(value))
    except (re.error, OverflowError, RecursionError):
        return False


_IS_VALID: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(
        ("minLength", "maxLength", "minItems", "maxItems"), lambda value: type(value) is int and value >= 0
    ),
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), _is_number),
    **dict.fromkeys(("enum", "prefixItems", "anyOf", "oneOf", "allOf"), _is_filled_list),
    **dict.fromkeys(_HOLD_NAMED, lambda value: isinstance(value, dict)),
    "type": lambda value: all(kind in _TYPES for kind in (value if _is_filled_list(value) else [value])),
    "required": lambda value: isinstance(value, list) and all(isinstance(name, str) for name in value),
    "format": lambda value: isinstance(value, str),
    "pattern": _is_pattern,
}


class Relaxer:
    """For all the schemas of one request. Raises BadInput past the limits."""

    def __init__(self, engine: Engine) -> None:
        self.dropped: set[str] = set()  # keywords that are not enforced
        self._engine = engine
        self._nodes = 0
        self._root: Any = None
        self._refers_to_root = False
        self._is_answer = False

    def answer(self, schema: Json) -> Json:
        """Also refuses a range that no answer can meet."""
        self._is_answer = True
        return self._whole(schema)

    def parameters(self, schema: Any) -> Json:
        self._is_answer = False
        return self._whole(schema) if schema and isinstance(schema, dict) else {"type": "object", "properties": {}}

    def _whole(self, schema: Json) -> Json:
        self._root = schema
        self._refers_to_root = False
        relaxed = self._relax(schema, 0)
        if not self._refers_to_root:
            return relaxed
        named = {key: value for key, value in relaxed.items() if key != "$defs"}  # llama.cpp cannot follow "#"
        return relaxed | {"$defs": {**relaxed.get("$defs", {}), _ROOT_NAME: named}}

    def _relax(self, schema: Any, depth: int) -> Json:
        self._nodes += 1
        if depth > MAX_DEPTH or self._nodes > MAX_NODES:
            message = f"The schemas are over the limit of {MAX_NODES:,} parts, or of {MAX_DEPTH} levels."
            raise BadInput("bad_schema", message, "Send fewer or smaller ones.")
        given = schema if isinstance(schema, dict) else {}
        only = given.get("allOf")
        if isinstance(only, list) and len(only) == 1 and isinstance(only[0], dict):  # as pydantic 1 wraps a $ref
            return self._relax(only[0] | {key: value for key, value in given.items() if key != "allOf"}, depth + 1)
        kept = self._engine.compilable(self._well_formed(given))
        self.dropped |= given.keys() - kept.keys()
        if self._is_answer and (narrowed := self._engine.enforceable(kept)) is not kept:
            kept = narrowed
            self._nodes += len(kept.get("enum", ())) // 10
        return {key: self._inside(key, value, depth + 1) for key, value in kept.items()}

    def _well_formed(self, schema: Json) -> Json:
        kept = {key: value for key, value in schema.items() if key not in _IS_VALID or _IS_VALID[key](value)}
        counts = re.findall(r"\{\s*(\d{1,9})\s*,\s*(\d{1,9})\s*\}", str(schema.get("pattern", "")))
        if any(int(low) > int(high) for low, high in counts):
            self._refuse_for_answer("a pattern that repeats from more to fewer")
            kept.pop("pattern", None)
        for low, high in _RANGES:
            if low in kept and high in kept and kept[low] > kept[high]:  # llama.cpp would allocate without end
                self._refuse_for_answer(f"a {low} above its {high}")
                del kept[low], kept[high]
        if kept.get("$ref") == "#":
            kept["$ref"] = f"#/$defs/{_ROOT_NAME}"
            self._refers_to_root = True
        elif "$ref" in kept and not self._can_follow(kept["$ref"]):
            del kept["$ref"]
        return kept

    def _refuse_for_answer(self, what: str) -> None:
        if self._is_answer:
            raise BadInput("bad_schema", f"The schema has {what}, which nothing can meet.", "Swap the two numbers.")

    def _inside(self, key: str, value: Any, depth: int) -> Any:
        """Goes by position, since a property may be called `default`, and a `const` may look like a schema."""
        if key in _HOLD_NAMED:
            return {name: self._relax(inner, depth) for name, inner in value.items() if inner is not False}
        if key in _HOLD_LIST and isinstance(value, list):
            return [self._relax(inner, depth) for inner in value]
        if key in _HOLD_ONE and not (key == "additionalProperties" and isinstance(value, bool)):
            return self._relax(value, depth)
        return value

    def _can_follow(self, reference: Any) -> bool:
        """Only within the schema, and only through places that are relaxed too."""
        if not (isinstance(reference, str) and reference.startswith("#/")) or unquote(reference) != reference:
            return False
        steps = reference.split("/")[1:]
        target = self._root
        try:
            for step in steps:
                target = target[int(step)] if isinstance(target, list) else target[step]
        except (LookupError, TypeError, ValueError):
            return False
        return isinstance(target, dict) and steps[0] in (*_HOLD_NAMED, *_HOLD_LIST, *_HOLD_ONE) and "allOf" not in steps
