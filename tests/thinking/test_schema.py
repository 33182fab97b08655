"""Schemas as pydantic and zod write them, and odd ones, on the real engines' compilers."""

import inspect
import json
import re

import openai
import pydantic
import pytest
from hypothesis import given, settings, strategies

from club.engines import ENGINES
from club.errors import BadInput
from club.thinking.relax import MAX_NODES, Relaxer
from club.thinking.schema import read_schema

from support import oracles
from support.qwen import template_file
from support.servers import chat, serving

OFF = {"chat_template_kwargs": {"enable_thinking": False}}


def holding(inner):
    return {"type": "object", "properties": {"v": inner}, "required": ["v"]}


def nested_arrays(depth):
    return {"type": "array", "items": nested_arrays(depth - 1)} if depth else {"type": "object"}


ODD = [
    holding({"type": "number", "minimum": 0, "maximum": 1}),
    holding({"type": "string", "format": "date"}),
    holding({"type": "integer", "minimum": -9007199254740991, "maximum": 9007199254740991}),  # zod's int()
    holding({"type": "string", "format": "uri", "minLength": 1, "maxLength": 2083}),  # pydantic's HttpUrl
    holding(
        {"type": "string", "format": "email", "pattern": r"^(?!\.)(?!.*\.\.)([\w'+\-\.]*)@([a-z0-9]+\.)+[a-z]{2,}$"}
    ),
    holding({"type": "array", "items": {"$ref": "#"}}),  # zod's recursion
    holding({"allOf": [{"$ref": "#/definitions/a"}]}) | {"definitions": {"a": {"enum": ["a"]}}},
    holding({"type": "object", "propertyNames": {"type": "string"}, "additionalProperties": {}}),
    holding({"type": "array", "items": {"type": "string", "pattern": "[a-z]+", "maxLength": 2000}}),
    holding({"type": "string", "pattern": "^(a{1,50}b){1,50}$"}),
    holding(nested_arrays(10)),
    {"type": "object", "properties": {f"p{n}": {"type": "object"} for n in range(50)}},
    {"type": "object", "properties": {"default": {"type": "array", "maxItems": 5000}}},
    *map(
        holding,
        [True, {"type": "any"}, {"$ref": "#/nope"}, {"enum": []}, {"type": "integer", "exclusiveMinimum": True}],
    ),
]


def sdk_schemas():
    """Real output of pydantic: every model in the OpenAI SDK's chat and Responses types."""
    models = [
        kind
        for module in (openai.types, openai.types.chat, openai.types.responses)
        for _, kind in inspect.getmembers(module, inspect.isclass)
        if issubclass(kind, pydantic.BaseModel)
    ]
    return [model.model_json_schema() for model in models]


@pytest.fixture(scope="module")
def server(engine_program, tiny_model):
    with serving(
        [
            engine_program,
            "-m",
            tiny_model,
            "-np",
            "1",
            "-c",
            "32768",
            "-t",
            "1",
            "--chat-template-file",
            template_file(),
        ]
    ) as url:
        yield url


def is_enforced(url, schema):
    """The model writes noise, so only a grammar makes it start an object."""
    response = chat(
        url, max_tokens=12, **OFF, **ENGINES["llamacpp"].answer_fields(Relaxer(ENGINES["llamacpp"]).answer(schema))
    )
    return response.ok and re.match(r"(```json)?\s*\{", response.json()["choices"][0]["message"]["content"]) is not None


def test_llamacpp_enforces_real_and_odd_schemas(server):
    schemas = [*ODD, *sdk_schemas()[::3]]
    assert len(schemas) > 100
    assert [schema.get("title", schema) for schema in schemas if not is_enforced(server, schema)] == []


@pytest.mark.slow
def test_xgrammar_compiles_real_and_odd_schemas():
    engine = ENGINES["vllm"]
    for schema in [*ODD, *sdk_schemas()[::3]]:
        fields = engine.schema_fields(Relaxer(engine).answer(schema), 'root ::= "plan</think>"')
        oracles.compile_structural_tag(fields["structured_outputs"]["structural_tag"])


_VALUES = strategies.sampled_from(
    [True, False, None, -1, 0, 3, 1e30, 5000, "", "#", "#/x", "^a{3,1}$", "(", "string", [], ["null"]]
)
_KEYS = strategies.sampled_from(
    [
        *("type", "items", "properties", "anyOf", "allOf", "$ref", "pattern", "enum", "const", "required", "format"),
        "minItems",
        "maxItems",
        "minLength",
        "maxLength",
        "minimum",
        "maximum",
        "additionalProperties",
        "default",
    ]
)
_SCHEMAS = strategies.recursive(
    _VALUES,
    lambda inner: strategies.dictionaries(_KEYS, inner, max_size=3) | strategies.lists(inner, max_size=2),
    max_leaves=6,
)


@settings(max_examples=150)
@given(_SCHEMAS)
def test_no_odd_tool_breaks_a_request_or_its_grammar(server, inner):
    parameters = Relaxer(ENGINES["llamacpp"]).parameters(holding(holding(inner)))
    tools = [{"type": "function", "function": {"name": "t", "parameters": parameters}}]
    response = chat(server, tools=tools, tool_choice="required", max_tokens=3, logit_bias=[["<tool_call>", 50]], **OFF)
    assert response.ok, response.text


def test_schemas_are_walked_by_position():
    schema = {
        "properties": {
            "default": {"maxLength": 5000, "type": "string"},
            "a": {"const": {"type": "x", "pattern": r"\d"}},
        }
    }
    relaxer = Relaxer(ENGINES["llamacpp"])
    assert relaxer.answer(schema)["properties"] == {"default": {"type": "string"}, "a": schema["properties"]["a"]}
    assert relaxer.dropped == {"maxLength"}


def test_too_many_parts_are_refused():
    with pytest.raises(BadInput, match="over the limit"):
        Relaxer(ENGINES["vllm"]).answer({"anyOf": [{}] * MAX_NODES})


def test_the_answer_is_validated_against_the_whole_schema_and_no_reference_is_fetched():
    schema = read_schema(json.dumps({"type": "integer", "multipleOf": 5}), "s")
    assert [bool(schema.violation(answer)) for answer in ("10", "11", "1,")] == [False, True, True]
    assert "cannot be followed" in read_schema('{"$ref": "http://127.0.0.1:1/s"}', "s").violation("1")


@pytest.mark.parametrize("text", ["{", "[]", '{"type": "strng"}'])
def test_what_is_not_a_schema_is_refused(text):
    with pytest.raises(BadInput) as refused:
        read_schema(text, "s")
    assert refused.value.problem.code == "bad_schema"
