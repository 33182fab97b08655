"""Messages and Responses, in the shapes that Claude Code and Codex send, with no server."""

import json
from contextlib import suppress

import pytest
from hypothesis import given, settings, strategies

from club.gateway.apis.chat.api import ChatApi
from club.gateway.apis.messages.api import MessagesApi
from club.gateway.apis.responses.api import ResponsesApi
from club.gateway.chat.fields import read_object
from club.gateway.refusal import Refusal

IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA"}}
CALL = {"id": "1", "type": "function", "function": {"name": "files__read", "arguments": "{}"}}
AS_CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": [{"type": "text", "text": "Look."}, IMAGE]},
    {"role": "assistant", "content": "Reading.", "reasoning_content": "Plan", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "1", "content": "Done"},
]
MESSAGES = {
    "system": [{"type": "text", "text": "x-anthropic-billing-header: 1"}, {"type": "text", "text": "Be brief."}],
    "messages": [
        {
            "role": "user",
            "content": [
                {"type": "text", "text": "Look."},
                {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA"}},
            ],
        },
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "Plan", "signature": "s"},
                {"type": "text", "text": "Reading."},
                {"type": "tool_use", "id": "1", "name": "files__read", "input": {}},
            ],
        },
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": "1", "content": [{"type": "text", "text": "Done"}]}],
        },
    ],
    "tools": [{"name": "files__read", "input_schema": {}}, {"type": "web_search_20250305", "name": "web_search"}],
    "tool_choice": {"type": "auto"},
    "output_config": {"effort": "high"},
}
RESPONSES = {
    "instructions": "Be brief.",
    "input": [
        {
            "role": "user",
            "content": [
                {"type": "input_text", "text": "Look."},
                {"type": "input_image", "image_url": IMAGE["image_url"]["url"]},
            ],
        },
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Plan"}]},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Reading."}]},
        {"type": "function_call", "call_id": "1", "namespace": "files", "name": "read", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "1", "output": "Done"},
    ],
    "tools": [
        {"type": "namespace", "name": "files", "tools": [{"type": "function", "name": "read"}]},
        {"type": "custom", "name": "patch"},
        {"type": "web_search"},
    ],
    "text": {"format": {"type": "text"}},
}


@pytest.mark.parametrize(("kind", "body"), [(MessagesApi, MESSAGES), (ResponsesApi, RESPONSES)])
def test_the_same_conversation_becomes_the_same_chat(kind, body):
    api = kind()
    chat = api.read(body)
    assert chat["messages"] == AS_CHAT
    assert chat["tools"][0]["function"]["name"] == "files__read"
    assert api.ignored == ["tools.web_search"]


def test_calls_go_back_to_their_namespace_and_kind():
    api = ResponsesApi()
    api.read(RESPONSES)
    calls = [CALL, {"function": {"name": "patch", "arguments": '{"input": "+a"}'}}]
    read, patch = api.whole({"choices": [{"message": {"content": "\n\n", "tool_calls": calls}}]})["output"]
    assert (read["type"], read["namespace"], read["name"]) == ("function_call", "files", "read")
    assert (patch["type"], patch["input"]) == ("custom_tool_call", "+a")


@pytest.mark.parametrize(
    ("names", "fields", "shown"),
    [(["reasoning"], {}, {"reasoning"}), (["reasoning"], {"reasoning": {"exclude": True}}, set())],
)
def test_thinking_can_come_under_one_name_or_none(names, fields, shown):
    api = ChatApi(names)
    api.read({"messages": [{}], **fields})
    assert api.whole({"choices": [{"message": {"reasoning_content": "Plan"}}]})["choices"][0]["message"].keys() == shown


def test_stored_responses_are_refused():
    with pytest.raises(Refusal, match="stores no responses"):
        ResponsesApi().read(RESPONSES | {"previous_response_id": "resp_1"})


def places(value):
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield value, key
        yield from places(inner)


@settings(max_examples=300)
@given(
    strategies.booleans(), strategies.integers(0, 999), strategies.sampled_from([None, 1, "x", [], {}, [1], [{}], True])
)
def test_a_wrong_value_anywhere_is_a_refusal_or_harmless(is_messages, where, value):
    body = json.loads(json.dumps(MESSAGES if is_messages else RESPONSES))
    found = list(places(body))
    holder, key = found[where % len(found)]
    holder[key] = value
    with suppress(Refusal):
        assert (MessagesApi() if is_messages else ResponsesApi()).read(body)["messages"]


@pytest.mark.parametrize(
    ("raw", "cause"),
    [
        (rb'{"a": "\ud83d"}', "lone surrogate"),
        (b'{"a": NaN}', "no NaN"),
        (b'{"a": "\xe9"}', "not UTF-8"),
        (b"[" + b"{}," * 10**6, "over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_body_that_cannot_be_read_gets_its_true_cause(raw, cause):
    with pytest.raises(Refusal, match=cause):
        read_object(raw)
