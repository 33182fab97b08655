"""JSON schemas that go to the engine's own converter: of an answer, or of a tool's parameters."""

import re
from typing import Any

from club.engines import Engine
from club.gateway.refusal import Refusal

_MAX_DEPTH = 100
_RANGES = (("minLength", "maxLength"), ("minItems", "maxItems"))
_HOLD_VALUES = ("const", "enum", "default", "examples")


def for_engine(schema: Any, engine: Engine, param: str, must_hold: bool, depth: int = 0) -> Any:
    """Refuses what would hang the engine and, if the schema `must_hold`, what the engine would silently drop."""
    if depth > _MAX_DEPTH:
        raise Refusal(400, "bad_schema", f"The schema is nested more than {_MAX_DEPTH} deep.", param)
    if isinstance(schema, list):
        return [for_engine(item, engine, param, must_hold, depth + 1) for item in schema]
    if not isinstance(schema, dict):
        return schema
    found = {
        key: value
        if key in _HOLD_VALUES and not _is_schema(value)
        else for_engine(value, engine, param, must_hold, depth + 1)
        for key, value in schema.items()
    }
    pattern = found.get("pattern") if isinstance(found.get("pattern"), str) else None
    ranges = [(_count(found.get(low)) or 0, _count(found.get(high))) for low, high in _RANGES]
    in_pattern = [
        (int(low), int(high)) for low, high in re.findall(r"\{\s*(\d{1,9})\s*,\s*(\d{1,9})\s*\}", pattern or "")
    ]
    if any(low < 0 or (high is not None and low > high) for low, high in ranges + in_pattern):
        raise Refusal(400, "bad_schema", "The schema has a minimum above its maximum, which nothing can meet.", param)
    try:
        if pattern:
            found["pattern"] = engine.schema_pattern(pattern)
        for low, high in ranges:
            engine.check_schema_count(max(low, high or 0))
    except ValueError as part:
        if must_hold:
            raise Refusal(
                400, "unenforceable_schema", f"{engine.title} would ignore a schema with {part}.", param
            ) from None
    return found


def _is_schema(value: Any) -> bool:
    """A property may itself be called `default`."""
    return isinstance(value, dict) and "type" in value


def _count(value: Any) -> int | None:
    return int(value) if isinstance(value, int) or (isinstance(value, float) and abs(value) < 1e18) else None
