"""Any order of roles gets a prompt from real, strict chat templates, and a longer conversation keeps its start."""

import re
from functools import cache

import pytest
from hypothesis import given, settings, strategies

from benchmarks import qwen
from club.engines.client import ServerError

from support.gateway import HELLO, gateway_for, message
from support.qwen import template_file
from support.servers import answering
from support.templates import translation_for, upstream_for

STRICT = [
    *("qwen3_6", "qwen3_8", "gemma", "gemma3", "gemma4", "cohere", "llama3_1", "gptoss"),
    *("mistral", "mistral_v3", "mistral_medium_3_5", "mistral_large_4"),
]
KINDS = ["system", "developer", "user", "reply", "call", "two-calls", "result", "empty-reply", "empty-user"]
NO_PARAMETERS = {"type": "object", "properties": {}}
TOOLS = [{"type": "function", "function": {"name": "now", "description": "The time.", "parameters": NO_PARAMETERS}}]
each_template = pytest.mark.parametrize("name", STRICT)
any_kinds = strategies.lists(strategies.sampled_from(KINDS), min_size=1, max_size=7)


@cache
def stack(name):
    return upstream_for(qwen.chat_template(name))


def conversation(kinds):
    """Each text is a word of its own. A result answers the oldest call that has none, if there is one."""
    messages = []
    unanswered = []
    for number, kind in enumerate(kinds):
        text = "" if kind.startswith("empty") else f"word{number}z"
        if kind in ("call", "two-calls"):
            ids = [f"call_{number}_{letter}" for letter in ("a" if kind == "call" else "ab")]
            unanswered += ids
            function = {"name": "now", "arguments": "{}"}
            calls = [{"id": call_id, "type": "function", "function": function} for call_id in ids]
            messages.append({"role": "assistant", "content": "", "tool_calls": calls})
        elif kind == "result":
            call_id = unanswered.pop(0) if unanswered else "call_forgotten"
            messages.append({"role": "tool", "tool_call_id": call_id, "content": text})
        else:
            role = kind.removeprefix("empty-")
            messages.append({"role": "assistant" if role == "reply" else role, "content": text})
    return messages


def sent(upstream, kinds, **fields):
    return translation_for(upstream, {"messages": conversation(kinds), **fields}).body


def words_in(value):
    return set(re.findall(r"word\d+z", str(value)))


def check_order(upstream, kinds, fields):
    prompt = upstream.client.prompt(sent(upstream, kinds, **fields))
    assert words_in(prompt) == words_in(conversation(kinds))


@each_template
@settings(max_examples=40)
@given(any_kinds, strategies.sampled_from([{}, {"tools": TOOLS}]))
def test_any_order_is_rendered_with_nothing_lost(name, kinds, fields):
    check_order(stack(name), kinds, fields)


@each_template
@settings(max_examples=15)
@given(
    any_kinds,
    strategies.sampled_from(["user", "user call result"]),
    strategies.sampled_from(["reply", "call"]),
    any_kinds,
)
def test_a_longer_conversation_starts_with_the_same_messages(name, start, last, answer, more):
    kinds = [*start, *last.split()]
    before = sent(stack(name), kinds)["messages"]
    assert sent(stack(name), [*kinds, answer, *more])["messages"][: len(before)] == before


@pytest.mark.parametrize("name", ["qwen3_6", "gemma3", "mistral", "mistral_medium_3_5", "llama3_1"])
@pytest.mark.parametrize("start", ["system reply user user", "user two-calls result result", "user call user"])
def test_a_longer_conversation_starts_with_the_same_prompt(name, start):
    def prompt(kinds):
        return stack(name).client.prompt(sent(stack(name), kinds.split(), tools=TOOLS, add_generation_prompt=False))

    assert prompt(f"{start} call result user reply reply user").startswith(prompt(start))


def test_without_a_user_message_the_added_one_comes_last_so_that_the_first_real_one_moves_nothing():
    kinds = ["system", "call", "result", "reply"]
    assert sent(stack("qwen3_6"), kinds)["messages"] == [*conversation(kinds), {"role": "user", "content": "Continue."}]
    assert sent(stack("qwen3_6"), [*kinds, "user"])["messages"] == conversation([*kinds, "user"])


@pytest.mark.parametrize("name", ["qwen3_6", "qwen3_8", "qwen2_5", "gemma3", "mistral", "mistral_medium_3_5"])
@settings(max_examples=40)
@given(strategies.booleans(), strategies.lists(strategies.sampled_from(KINDS[2:]), max_size=5))
def test_what_a_template_takes_is_left_alone(name, has_system, kinds):
    kinds = [*(["system"] if has_system else []), *kinds, "user"]
    messages = conversation(kinds)
    uses_tools = any(kind in ("call", "two-calls", "result") for kind in kinds)
    try:
        prompt = stack(name).client.prompt({"messages": messages})
    except ServerError:
        return
    if words_in(prompt) == words_in(messages) and not (uses_tools and name in ("gemma3", "mistral")):  # they drop calls
        assert sent(stack(name), kinds)["messages"] == messages


@pytest.mark.parametrize("kinds", ["reply", "system reply", "user reply reply", "user call result reply"])
def test_the_start_of_an_answer_stays_last_and_whole(kinds):
    upstream = upstream_for(qwen.chat_template("mistral"), "llamacpp")
    *earlier, started = sent(upstream, kinds.split())["messages"]
    replies = [turn["content"] for turn in conversation(kinds.split()) if turn["role"] == "assistant"]
    assert started == {"role": "assistant", "content": "\n\n".join(filter(None, replies))}
    assert earlier[-1]["role"] == "user"
    upstream.client.prompt({"messages": earlier})


def test_a_server_that_did_not_answer_is_asked_again(monkeypatch):
    def still_loading(chat):
        raise ServerError("server_error", "Loading.", "", 503)

    upstream = upstream_for(qwen.chat_template("mistral"))
    with monkeypatch.context() as patch:
        patch.setattr(upstream.client, "prompt", still_loading)
        assert len(sent(upstream, ["user", "user"])["messages"]) == 2
    assert len(sent(upstream, ["user", "user"])["messages"]) == 1


def test_an_engine_that_shows_no_prompts_is_asked_by_generating(tmp_path):
    template = stack("mistral").client

    def answer(handler, body):
        if body is None:
            return 200, {"data": [{"id": "other"}]}
        try:
            reply = {"role": "assistant", "content": template.prompt(body)}
        except ServerError as error:
            return 400, {"error": {"message": str(error)}}
        return 200, {"choices": [{"index": 0, "message": reply, "finish_reason": "stop"}]}

    with answering(answer) as url, gateway_for(url, "openai", tmp_path) as gate:
        assert "[INST] Hello\n\nHello [/INST]" in message(gate.chat("other", messages=HELLO * 2))["content"]


@pytest.mark.parametrize("name", ["qwen3_6", "mistral"])
def test_on_llama_server_every_order_is_answered_and_the_cache_is_used(llama, tmp_path, name):
    url = llama("--chat-template-file", template_file(name))
    with gateway_for(url, "llamacpp", tmp_path) as gate:

        def usage(kinds):
            messages = conversation(kinds.split())
            messages[0]["content"] += " and so on" * 60
            response = gate.chat("tiny", messages=messages, max_tokens=2)
            assert response.ok, f"{kinds}: {response.text}"
            return response.json()["usage"]

        for kinds in ("system", "reply", "system reply", "user reply reply", "result", "user call", "user call user"):
            usage(kinds)
        first = usage("system reply user user")
        second = usage("system reply user user reply reply user user")
        assert second["prompt_tokens_details"]["cached_tokens"] > first["prompt_tokens"] - 30
