"""What vLLM refuses in a JSON schema, after `has_xgrammar_unsupported_json_features` in 0.35."""

import re

from club.engines.base import Json

_REFUSED = {"multipleOf", "uniqueItems", "contains", "minContains", "maxContains", "propertyNames"}
_FORMATS = {"email", "date", "time", "date-time", "duration", "ipv4", "ipv6", "hostname", "uuid", "uri"}
_FORMATS |= {"uri-reference", "uri-template", "json-pointer", "relative-json-pointer"}
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_NOT_REGULAR = re.compile(r"\(\?[^:]|(?<!\\)\\[1-9bBpPkAZz]")


def compilable(schema: Json) -> Json:
    dropped = _REFUSED | {key for key in _BOUNDS if abs(schema.get(key, 0)) >= 2**62}
    if schema.get("format") not in _FORMATS:
        dropped.add("format")
    if _NOT_REGULAR.search(schema.get("pattern", "")):
        dropped.add("pattern")
    if schema.keys() & {"format", "pattern"} - dropped:
        dropped |= {"minLength", "maxLength"}
    if "properties" in schema or len(schema.get("patternProperties", ())) > 1:
        dropped.add("patternProperties")
    if len(schema.get("allOf", ())) > 1:
        dropped.add("allOf")
    return {key: value for key, value in schema.items() if key not in dropped}
