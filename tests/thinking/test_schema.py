import json
import random

import jsonschema
import pytest

from club.errors import BadInput
from club.gbnf.match import matches
from club.gbnf.nodes import Chars, Choice, Ref, Seq, Text
from club.thinking.schema import read_schema

PERSON = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "title": "Person",
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 4},
        "age": {"type": "integer", "minimum": 0, "maximum": 120},
    },
    "required": ["name"],
    "additionalProperties": False,
}
SCHEMAS = [
    (PERSON, {"name": "Zoë", "age": 120}),
    ({"type": "array", "items": {"$ref": "#/$defs/p"}, "minItems": 2, "maxItems": 3, "$defs": {"p": PERSON}}, None),
    ({"type": ["string", "null"], "minLength": 2}, None),
    ({"enum": ['a"b', "x|y", "é", 1.5, None, {"k": [1]}]}, 'a"b'),
    ({"type": "string", "enum": ["a", 1]}, "a"),
    ({"const": {"a.b": True}}, {"a.b": True}),
    ({"anyOf": [{"type": "number"}, {"allOf": [{"type": "boolean"}]}]}, -0.5),
    ({"properties": {"a": {"type": "null"}, "b": {"type": "null"}}}, {"b": None}),
    ({"type": "object", "required": ["z"], "additionalProperties": {"type": "integer"}}, {"z": 1}),
    ({"type": "object", "additionalProperties": {"type": "boolean"}}, {"x": True, "y": False}),
    ({"type": "object", "additionalProperties": False}, {}),
    ({"type": "object", "properties": {"a": {}, "b": {"type": "integer"}}, "required": ["a", "b"]}, {"a": 1, "b": 2}),
    ({"type": "integer", "exclusiveMinimum": -2, "exclusiveMaximum": 2.5}, 2),
    ({"type": "array", "maxItems": 1}, [[1]]),
    ({"type": "array", "items": {"type": "null"}, "minItems": 1}, [None]),
    ({"type": "object"}, {"a": "b"}),
    ({}, 7),
]


def sample(grammar, node, dice):
    if isinstance(node, Text):
        return node.value
    if isinstance(node, Chars):
        low, high = dice.choice(node.ranges)
        return chr(dice.randint(low, min(high, low + 50)))
    if isinstance(node, Ref | Choice):
        return sample(grammar, grammar.rules[node.name] if isinstance(node, Ref) else dice.choice(node.options), dice)
    parts = node.items if isinstance(node, Seq) else [node.item] * dice.randint(node.low, node.high or node.low + 3)
    return "".join(sample(grammar, part, dice) for part in parts)


@pytest.mark.parametrize(("schema", "example"), SCHEMAS)
def test_all_that_the_grammar_allows_is_valid(schema, example):
    grammar, dice = read_schema(json.dumps(schema), "s").grammar, random.Random(0)
    for _ in range(100):
        jsonschema.validate(json.loads(sample(grammar, Ref("root"), dice)), schema)
    assert example is None or matches(grammar, json.dumps(example, ensure_ascii=False))


@pytest.mark.parametrize(
    ("schema", "said"),
    [
        ({"type": "string", "pattern": "^a+$"}, "`pattern`"),
        ({"type": "string", "format": "email"}, "`format`"),
        ({"type": "number", "minimum": 0}, "`minimum`"),
        ({"type": "integer", "minimum": 0}, "open or wide range"),
        ({"properties": {"a": {"type": "array", "uniqueItems": True}}}, "#/properties/a"),
        ({"oneOf": [{"type": "integer"}, {"type": "number"}]}, "Use anyOf"),
        ({"allOf": [{"type": "integer"}, {"type": "integer"}]}, "`allOf`"),
        ({"type": "string", "anyOf": [{"maxLength": 1}]}, "`anyOf`"),
        ({"properties": {"next": {"$ref": "#"}}}, "recursive"),
        ({"$ref": "http://127.0.0.1:1/s.json"}, "into this file"),
        ({"properties": {'a"b': {}}}, "property name"),
        ({"type": "string", "enum": [1]}, "no value meets"),
        ({"type": "strng"}, "not a JSON Schema"),
        ([], "not a JSON Schema"),
    ],
)
def test_what_cannot_be_enforced_is_refused(schema, said):
    with pytest.raises(BadInput) as refusal:
        read_schema(json.dumps(schema), "s")
    assert said in f"{refusal.value} {refusal.value.problem.hint}"
