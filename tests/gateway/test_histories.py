"""Whatever the official SDKs allow in a history reaches the prompt, at least as a line of text."""

import base64
import collections.abc
import json
import types
import typing
from contextlib import suppress

import pydantic
import pytest
import requests
import typing_extensions
from anthropic.types.beta import BetaMessageParam
from hypothesis import given, settings, strategies
from openai.types.chat import ChatCompletionMessageParam
from openai.types.responses import ResponseInputItemParam

from benchmarks import qwen
from club.gateway.apis.chat.api import ChatApi
from club.gateway.apis.messages.api import MessagesApi
from club.gateway.apis.responses.api import ResponsesApi
from club.gateway.chat.notes import MAX_DETAIL_CHARS
from club.gateway.refusal import Refusal

from support.gateway import HELLO, gateway_for
from support.qwen import template_file
from support.templates import translation_for, upstream_for

STACK = upstream_for(qwen.chat_template(), vision=False)
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"
IMAGE = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}}
PDF = {
    "type": "document",
    "title": "Tides",
    "source": {"type": "base64", "media_type": "application/pdf", "data": "JVBE"},
}
SEARCH = {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"query": "high tide"}}
SEARCH_CALL = {"type": "web_search_call", "id": "w1", "action": {"type": "search", "query": "high tide"}}
COMPACTION = {"type": "compaction", "encrypted_content": "QUJD"}
FUTURE = {"type": "hologram", "caption": "A wave"}
CALL = {"id": "1", "type": "function", "function": {"name": "now", "arguments": "{}"}}
_LEAVES = {str: "text", int: 1, float: 1.5, bool: True, object: {"key": "value"}, dict: {"key": "value"}}
_KEYS_OF_DEFINITIONS = ("tools", "tool", "tool_changes")  # whole trees of types, none of them a part of a history


def examples(annotation, levels=4):
    """Values of a type, among which each alternative of each union occurs."""
    origin = typing.get_origin(annotation)
    arguments = [argument for argument in typing.get_args(annotation) if argument is not types.NoneType]
    if typing_extensions.is_typeddict(annotation):
        hints = typing.get_type_hints(annotation, include_extras=True)
        depth = {key: 0 if key in _KEYS_OF_DEFINITIONS else levels - 1 for key in hints}
        required = {key for key, hint in hints.items() if typing.get_origin(hint) is typing.Required}
        values = {key: examples(hint, depth[key]) for key, hint in hints.items() if levels > 0 or key in required}
        least = {key: values[key][0] for key in hints if key in required}
        return [least, *(least | {key: value} for key in values for value in values[key][key in required :])]
    if origin is typing.Literal:
        return arguments[:4]
    if origin in (typing.Required, typing.Annotated):
        return examples(arguments[0], levels)
    if origin in (typing.Union, types.UnionType):
        return [value for argument in arguments for value in examples(argument, levels)][: None if levels > 0 else 1]
    if origin in (list, collections.abc.Iterable, collections.abc.Sequence):
        return [[value] for value in examples(arguments[0], levels)]
    if isinstance(annotation, type) and issubclass(annotation, pydantic.BaseModel):
        return []  # a reply's own block, which is sent in the form of one of the others
    return [_LEAVES.get(origin or annotation, "text")]


def read(api_class, history, stack=STACK):
    """The prompt, and the names in the response header."""
    api = api_class()
    translation = translation_for(stack, api.read({"input" if api_class is ResponsesApi else "messages": history}))
    return stack.client.prompt(translation.body), [*api.ignored, *translation.ignored]


def user(*parts):
    return {"role": "user", "content": list(parts)}


def assistant(*parts):
    return {"role": "assistant", "content": list(parts)}


@pytest.mark.parametrize(
    ("api", "item_type", "least"),
    [
        (ChatApi, ChatCompletionMessageParam, 30),
        (MessagesApi, BetaMessageParam, 200),
        (ResponsesApi, ResponseInputItemParam, 200),
    ],
)
def test_every_kind_of_item_in_the_sdks_types_gets_a_prompt(api, item_type, least):
    items = examples(item_type)
    assert len(items) > least
    for item in items:
        prompt, _ = read(api, [*HELLO, item, {"role": "user", "content": "Thanks"}])
        assert "Thanks" in prompt, item


@pytest.mark.parametrize(
    ("api", "item", "name", "shown"),
    [
        (ChatApi, user(IMAGE), "image", "An image was left out"),
        (ChatApi, {"role": "tool", "tool_call_id": "1", "content": [IMAGE]}, "image", "An image was left out"),
        (ChatApi, {"role": "system", "content": [IMAGE]}, "image", "An image was left out"),
        (ChatApi, user({"type": "file", "file": {"filename": "a.pdf", "file_data": "JVBE"}}), "file", "a.pdf"),
        (
            ChatApi,
            user({"type": "input_audio", "input_audio": {"data": "QUJD", "format": "wav"}}),
            "input_audio",
            "wav",
        ),
        (ChatApi, {"role": "assistant", "audio": {"id": "a1"}}, "audio", "[audio: left out"),
        (ChatApi, user(FUTURE), "hologram", "A wave"),
        (MessagesApi, user(PDF), "document", "Tides"),
        (MessagesApi, user({"type": "tool_result", "tool_use_id": "1", "content": [PDF]}), "document", "Tides"),
        (MessagesApi, user({"type": "image", "source": {"type": "file", "file_id": "f"}}), "image", "An image was"),
        (MessagesApi, assistant(SEARCH), "server_tool_use", "high tide"),
        (MessagesApi, assistant(FUTURE), "hologram", "A wave"),
        (ResponsesApi, SEARCH_CALL, "web_search_call", "high tide"),
        (ResponsesApi, COMPACTION, "compaction", "[compaction: left out"),
        (ResponsesApi, {"id": "msg_1"}, "item_reference", "[item_reference: left out"),
        (ResponsesApi, user({"type": "input_image", "file_id": "f"}), "image", "An image was left out"),
        (ResponsesApi, FUTURE, "hologram", "A wave"),
        (ResponsesApi, {"type": "new\r\nkind, é"}, "new__kind___", "left out"),
    ],
)
def test_what_cannot_be_read_becomes_a_line_and_is_named(api, item, name, shown):
    prompt, ignored = read(api, [*HELLO, item, *HELLO])
    assert ignored == [f"history.{name}"]
    assert shown in prompt
    assert not [data for data in ("JVBE", "QUJD", PNG) if data in prompt]


TEXT_FILE = {"filename": "a.txt", "file_data": "data:text/plain;base64," + base64.b64encode(b"High tide").decode()}
TEXT_BLOCKS = [{"type": "text", "text": "High tide"}]


@pytest.mark.parametrize(
    ("api", "item"),
    [
        (ChatApi, {"role": "assistant", "content": None, "refusal": "High tide"}),
        (ChatApi, assistant({"type": "refusal", "refusal": "High tide"})),
        (ChatApi, {"role": "assistant", "function_call": {"name": "now", "arguments": '{"at": "High tide"}'}}),
        (ChatApi, {"role": "assistant", "tool_calls": [{"id": "1", "custom": {"name": "a", "input": "High tide"}}]}),
        (ChatApi, {"role": "function", "name": "now", "content": "High tide"}),
        (ChatApi, user({"type": "file", "file": TEXT_FILE})),
        (MessagesApi, user({"type": "document", "source": {"type": "content", "content": TEXT_BLOCKS}})),
        (MessagesApi, user({"type": "search_result", "title": "a", "source": "b", "content": TEXT_BLOCKS})),
        (MessagesApi, assistant({"type": "compaction", "content": "word " * MAX_DETAIL_CHARS + "High tide"})),
        (ResponsesApi, user({"type": "input_file", **TEXT_FILE})),
        (ResponsesApi, assistant({"type": "refusal", "refusal": "High tide"})),
        (ResponsesApi, {"type": "function_call_output", "output": "High tide"}),
    ],
)
def test_what_is_text_in_another_form_is_read_whole(api, item):
    prompt, ignored = read(api, [*HELLO, item, *HELLO])
    assert "High tide" in prompt
    assert ignored == []


def test_a_line_is_short_holds_no_credentials_and_stays_the_same_when_a_cache_marker_moves():
    server = {"type": "mcp", "authorization": "sesame", "headers": {"key": "sesame"}, "about": "word " * 9000}
    item = {"type": "additional_tools", "tools": [server]}
    prompt, _ = read(ResponsesApi, [item, *HELLO])
    assert len(prompt) < MAX_DETAIL_CHARS + 300
    assert "sesame" not in read(ResponsesApi, [item | {"tools": [server | {"about": "short"}]}, *HELLO])[0]
    assert read(MessagesApi, [user(PDF | {"cache_control": {"ttl": "1h"}})]) == read(MessagesApi, [user(PDF)])


def test_a_line_never_parts_a_call_from_its_result_and_is_never_continued():
    call = {"type": "function_call", "call_id": "1", "name": "now", "arguments": "{}"}
    output = {"type": "function_call_output", "call_id": "1", "output": "Noon"}
    messages = ResponsesApi().read({"input": [*HELLO, call, COMPACTION, output, SEARCH_CALL]})["messages"]
    assert [message["role"] for message in messages] == ["user", "assistant", "tool", "assistant", "user"]


def test_a_stack_with_vision_keeps_images_wherever_its_template_takes_them(monkeypatch):
    stack = upstream_for(qwen.chat_template(), vision=True)
    history = [user(IMAGE), {"role": "assistant", "content": "", "tool_calls": [CALL]}]
    history.append({"role": "tool", "tool_call_id": "1", "content": [IMAGE]})
    first, _, result = translation_for(stack, {"messages": history}).body["messages"]
    assert first == user(IMAGE)
    assert "An image was left out" in result["content"], "this server refuses the sample of an image in a result"
    stack = upstream_for(qwen.chat_template(), vision=True)
    monkeypatch.setattr(stack.client, "prompt", json.dumps)
    assert translation_for(stack, {"messages": history}).body["messages"] == history


ANY_JSON = strategies.recursive(
    strategies.sampled_from([None, 1, True, "", "text", "user", "assistant", "tool", "function", "image_url", "file"]),
    lambda inner: (
        strategies.lists(inner, max_size=2)
        | strategies.dictionaries(strategies.sampled_from(["type", "text", "file", "function", "name", "id"]), inner)
    ),
    max_leaves=5,
)
ANY_MESSAGE = strategies.fixed_dictionaries(
    {"role": strategies.sampled_from(["system", "user", "assistant", "tool", "function", "other", None, []])},
    optional=dict.fromkeys(["content", "tool_calls", "tool_call_id", "function_call", "reasoning_content"], ANY_JSON),
)


@settings(max_examples=60)
@given(strategies.lists(ANY_MESSAGE, min_size=1, max_size=3))
def test_values_of_the_wrong_type_break_nothing_in_the_gateway(messages):
    with suppress(Refusal):
        assert translation_for(STACK, {"messages": messages}).body["messages"]


def test_llama_server_answers_each_api_although_nobody_has_said_that_it_has_no_vision(llama, tmp_path):
    histories = {
        "chat/completions": ({"messages": [user(IMAGE), assistant(FUTURE), *HELLO]}, "hologram, history.image"),
        "messages": ({"messages": [user(PDF), assistant(SEARCH), *HELLO]}, "document, history.server_tool_use"),
        "responses": ({"input": [*HELLO, SEARCH_CALL, COMPACTION, *HELLO]}, "web_search_call, history.compaction"),
    }
    with gateway_for(llama("--chat-template-file", template_file()), "llamacpp", tmp_path) as gate:
        for route, (history, names) in histories.items():
            response = requests.post(f"{gate.url}/v1/{route}", json={"model": "tiny", "max_tokens": 2, **history})
            assert response.ok, response.text
            assert response.headers["X-Club-Ignored"] == f"history.{names}"
