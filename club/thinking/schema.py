"""A JSON Schema as a grammar for the answer.

outlines-core does the conversion, but it passes over or misreads many keywords without a word. So only those that it is
tested to enforce reach it, and any other is refused.
"""

import json
from dataclasses import dataclass
from typing import Any

from club.errors import BadInput, missing_extra, shorten
from club.gbnf.nodes import Grammar
from club.gbnf.regex import from_regex

MAX_DEPTH = 12
MAX_PARTS = 1000
MAX_RANGE = 1000  # integers between minimum and maximum, which are listed one by one
_NOTES = {"$schema", "$id", "$comment", "$defs", "definitions", "title", "description", "default", "examples"}
_NOTES |= {"deprecated", "readOnly", "writeOnly"}
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
_BY_TYPE = {
    "object": {"properties", "required", "additionalProperties"},
    "array": {"items", "minItems", "maxItems"},
    "string": {"minLength", "maxLength"},
    "integer": _BOUNDS,
    "number": set(),
    "boolean": set(),
    "null": set(),
}


@dataclass(frozen=True)
class AnswerSchema:
    schema: Any
    grammar: Grammar

    def violation(self, answer: str) -> str | None:
        try:
            error = next(_validator(self.schema).iter_errors(json.loads(answer)), None)
        except ValueError:
            return "it is not complete JSON"
        return error and str(error.message)[:200]


def read_schema(text: str, name: str) -> AnswerSchema:
    try:
        from jsonschema import SchemaError
        from outlines_core.json_schema import build_regex_from_schema
    except ImportError as error:
        raise missing_extra("schema", error) from None
    try:
        schema = json.loads(text)
        if not isinstance(schema, dict):
            raise SchemaError("it is not an object")
        _validator(schema).check_schema(schema)
        enforceable = _Reducer(schema, name).reduced(schema, "#", 0)
        return AnswerSchema(schema, from_regex(build_regex_from_schema(json.dumps(enforceable))))
    except json.JSONDecodeError as error:
        message = f"{name}, line {error.lineno}, column {error.colno}: not valid JSON: {error.msg}."
        raise BadInput("bad_schema", message, "Correct it; JSON has no comments and no trailing commas.") from None
    except SchemaError as error:
        raise BadInput("bad_schema", f"{name} is not a JSON Schema: {error.message[:200]}.", "Correct it.") from None
    except (ValueError, TypeError, RecursionError, OverflowError) as error:
        raise BadInput("bad_schema", f"{name} cannot be made a grammar: {error}.", "Simplify it.") from None


def _validator(schema: Any) -> Any:
    from jsonschema import Draft202012Validator, validators

    known = isinstance(schema.get("$schema"), str)
    return (validators.validator_for(schema, Draft202012Validator) if known else Draft202012Validator)(schema)


class _Reducer:
    """Rewrites a schema with only the keywords that get enforced. What it allows is always valid under the original."""

    def __init__(self, root: dict[str, Any], name: str) -> None:
        self._root = root
        self._name = name
        self._parts = 0

    def _refuse(self, at: str, what: str, fix: str = "Remove it, and check that in your own code.") -> BadInput:
        return BadInput("unenforceable_schema", f"{self._name}, at {at}: a grammar cannot enforce {what}.", fix)

    def reduced(self, schema: Any, at: str, depth: int) -> dict[str, Any]:
        self._parts += 1
        if depth > MAX_DEPTH or self._parts > MAX_PARTS:
            what = f"a schema that is recursive, over {MAX_DEPTH} levels deep or of over {MAX_PARTS} parts"
            raise self._refuse(at[:80], what, "Make it smaller.")
        if not isinstance(schema, dict):
            return self._any_value(schema, at)
        given = {key: value for key, value in schema.items() if key not in _NOTES and not key.startswith("x-")}
        if "enum" in given or "const" in given:
            return self._listed(schema, given.get("enum", [given.get("const")]), at)
        if given.keys() == {"$ref"}:
            return self.reduced(self._target(given["$ref"], at), at, depth + 1)
        if given.keys() == {"anyOf"} or (given.keys() == {"allOf"} and len(given["allOf"]) == 1):
            [(key, options)] = given.items()
            return {"anyOf": [self.reduced(option, f"{at}/{key}/{n}", depth + 1) for n, option in enumerate(options)]}
        return self._typed(given, at, depth) if given else self._any_value(True, at)

    def _any_value(self, allowed: Any, at: str) -> dict[str, Any]:
        if allowed is not True:
            raise self._refuse(at, "this form")
        return {"anyOf": [{}]}  # on its own, the converter forgets the parentheses around its options

    def _listed(self, schema: dict[str, Any], values: list[Any], at: str) -> dict[str, Any]:
        validator = _validator(self._root).evolve(schema=schema)
        if "$ref" in json.dumps({key: value for key, value in schema.items() if key not in _NOTES}):
            raise self._refuse(at, "$ref beside a list of values")
        valid = [value for value in values if validator.is_valid(value)]
        if not valid:
            raise self._refuse(at, "a schema that no value meets", "Correct it.")
        return {"anyOf": [self._exactly(value, at) for value in valid]}

    def _exactly(self, value: Any, at: str) -> dict[str, Any]:
        if isinstance(value, dict):
            self._check_names(value, at)
            properties = {name: self._exactly(inner, at) for name, inner in value.items()}
            return {"type": "object", "properties": properties, "required": list(value)}
        if isinstance(value, list) and value:
            return {"type": "array", "prefixItems": [self._exactly(inner, at) for inner in value]}
        return {"const": value}

    def _check_names(self, properties: dict[str, Any], at: str) -> None:
        for name in properties:
            if json.dumps(name, ensure_ascii=False) != f'"{name}"':  # the converter would not escape it
                raise self._refuse(at, f"the property name {shorten(name)}", "Keep quotes and backslashes out of it.")

    def _target(self, reference: str, at: str) -> Any:
        target: Any = self._root
        try:
            start, *steps = reference.split("/")
            for step in steps:
                target = target[step.replace("~1", "/").replace("~0", "~")]
        except (KeyError, TypeError):
            start = ""
        if start != "#":
            raise self._refuse(at, f"the reference {shorten(reference)}", "Point it into this file, as #/$defs/NAME.")
        return target

    def _typed(self, given: dict[str, Any], at: str, depth: int) -> dict[str, Any]:
        implied = [kind for kind, keys in _BY_TYPE.items() if keys & given.keys()][:1]
        kinds = given.get("type", implied)
        kinds = [kinds] if isinstance(kinds, str) else kinds
        for key in given.keys() - {"type"}.union(*(_BY_TYPE[kind] for kind in kinds)):
            raise self._refuse(at, f"`{key}` here", *(["Use anyOf."] if key == "oneOf" else []))
        options = [self._of_type(kind, given, at, depth) for kind in kinds]
        return options[0] if len(options) == 1 else {"anyOf": options}

    def _of_type(self, kind: str, given: dict[str, Any], at: str, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {"type": kind} | {key: value for key, value in given.items() if key in _BY_TYPE[kind]}
        for low, high in (("minItems", "maxItems"), ("minLength", "maxLength")):
            if own.get(low, 0) > min(own.get(high, 100_000), 100_000) or own.get(high, 0) > 100_000:
                raise self._refuse(at, f"these {low} and {high}", "Keep them in order, and at 100,000 or below.")
        if kind == "object":
            return self._object(own, at, depth)
        if kind == "array":
            return own | {"items": self.reduced(own.get("items", True), f"{at}/items", depth + 1)}
        return self._range(own, at) if _BOUNDS & own.keys() else own

    def _object(self, own: dict[str, Any], at: str, depth: int) -> dict[str, Any]:
        others = own.get("additionalProperties", True)
        required = own.get("required", [])
        properties = own.get("properties", {})
        properties = properties | {name: others for name in required if name not in properties}
        if not properties and others is not False:
            return {"type": "object", "additionalProperties": self.reduced(others, at, depth + 1)}
        self._check_names(properties, at)
        reduced = {
            name: self.reduced(inner, f"{at}/properties/{name}", depth + 1) for name, inner in properties.items()
        }
        return {"type": "object", "properties": reduced, "required": required}

    def _range(self, own: dict[str, Any], at: str) -> dict[str, Any]:
        low = own.get("minimum", own.get("exclusiveMinimum"))
        high = own.get("maximum", own.get("exclusiveMaximum"))
        if low is None or high is None or high - low > MAX_RANGE:
            raise self._refuse(at, "an open or wide range", f"Give a minimum and a maximum at most {MAX_RANGE} apart.")
        return self._listed(own, list(range(int(low) - 1, int(high) + 2)), at)
