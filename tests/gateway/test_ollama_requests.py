"""What Ollama's API makes of a request, with no server."""

import asyncio
import base64
import json
import math
from contextlib import suppress

import pytest
from hypothesis import given, settings, strategies

from club.engines import GENERIC, engine_named
from club.gateway.apis.base import TranslatedApi
from club.gateway.apis.converted import ConvertedApi
from club.gateway.apis.ollama.base import keep_alive_s
from club.gateway.apis.ollama.chat import ChatApi, GenerateApi
from club.gateway.apis.ollama.embed import EmbedApi
from club.gateway.apis.ollama.messages import without_oldest
from club.gateway.chat.request import read_chat_request
from club.gateway.refusal import PromptTooLong, Refusal

from support.gateway import HELLO


def reading(api, **body):
    api = api.for_body(body)
    api.request = body
    return api, api.read(body) if isinstance(api, TranslatedApi) else None


@pytest.mark.parametrize(
    ("given", "seconds"),
    [(None, None), (0, 0), ("0", 0), ("0s", 0), (2.5, 2.5), ("1h30m", 5400), ("1.5m", 90), ("250ms", 0.25)]
    + [(forever, math.inf) for forever in (-1, "-1m", "2562047h47m16.854775807s", 10**400)],
)
def test_keep_alive_is_seconds_or_a_duration(given, seconds):
    assert keep_alive_s(given) == seconds


@pytest.mark.parametrize("given", ["5", "-1", "", "1d", "m", "1 m", "1s" * 999, True, []])
def test_any_other_keep_alive_is_refused(given):
    with pytest.raises(Refusal, match="a duration with units"):
        keep_alive_s(given)


@pytest.mark.parametrize(
    ("engine", "fields", "ignored"),
    [
        (engine_named("llamacpp"), {"top_k": 40, "repeat_penalty": 1.1, "typical_p": 0.9}, ["num_ctx"]),
        (engine_named("vllm"), {"top_k": 40, "repetition_penalty": 1.1}, ["typical_p", "num_ctx"]),
        (GENERIC, {}, ["top_k", "repeat_penalty", "typical_p", "num_ctx"]),
    ],
)
def test_an_option_gets_its_engines_name_or_is_named_as_ignored(engine, fields, ignored):
    options = {"top_k": 40.0, "repeat_penalty": 1.1, "typical_p": 0.9, "num_ctx": 8, "num_predict": 7, "seed": None}
    api, _ = reading(ChatApi(), messages=HELLO, options=options)
    assert api.engine_fields(engine) == {"max_tokens": 7, **fields}
    assert api.ignored == [f"options.{name}" for name in ignored]


@pytest.mark.parametrize(("options", "limit"), [({}, 90), ({"num_predict": 500}, 90), ({"num_predict": 7}, 7)])
def test_on_vllm_a_raw_prompt_may_use_the_rest_of_the_context(options, limit):
    sent = []

    class Vllm:
        engine = engine_named("vllm")

        async def call(self, path, body):
            return {"count": 10, "max_model_len": 100}

        async def generate(self, path, body):
            sent.append(body["max_tokens"])
            yield {"choices": [{"text": "a", "finish_reason": "length"}]}

    api, _ = reading(GenerateApi(), prompt="Go on.", raw=True, stream=False, options=options)
    reply = asyncio.run(anext(api.replies(Vllm())))
    assert (sent, reply["response"], reply["done_reason"]) == ([limit], "a", "length")


def test_results_find_their_calls_by_id_by_name_or_in_order():
    calls = [{"function": {"name": name, "arguments": {"n": 1}}} for name in "abc"]
    calls.append({"id": "own", "function": {"name": "a"}})
    results = [{"tool_call_id": "own"}, {"tool_name": "c"}, {}, {}]
    messages = [*HELLO, {"role": "Assistant", "tool_calls": calls}, *({"role": "tool", **each} for each in results)]
    _, chat = reading(ChatApi(), messages=messages)
    ids = [call["id"] for call in chat["messages"][1]["tool_calls"]]
    assert [ids.index(result["tool_call_id"]) for result in chat["messages"][2:]] == [3, 2, 0, 1]


def test_images_get_their_type_and_come_before_the_text():
    jpeg = base64.encodebytes(b"\xff\xd8\xff" + bytes(99)).decode()  # in several lines
    _, chat = reading(GenerateApi(), prompt="Look.", images=[jpeg])
    image, text = chat["messages"][0]["content"]
    assert image["image_url"]["url"] == "data:image/jpeg;base64," + jpeg.replace("\n", "")
    assert text == {"type": "text", "text": "Look."}


def test_an_empty_last_reply_is_no_start_of_the_answer():
    _, chat = reading(ChatApi(), messages=[*HELLO, {"role": "assistant", "content": ""}])
    assert chat["messages"] == HELLO


@pytest.mark.parametrize("arguments", ["", '{"path": "/ho'])
def test_a_call_that_was_cut_off_is_not_passed_on(arguments):
    def answer(finish_reason):
        message = {"tool_calls": [{"function": {"name": "delete", "arguments": arguments}}]}
        api, _ = reading(ChatApi(), messages=HELLO)
        return api.whole({"choices": [{"message": message, "finish_reason": finish_reason}]})

    assert "tool_calls" not in answer("length")["message"]
    if arguments:
        with pytest.raises(Refusal, match="not valid JSON"):
            answer("tool_calls")


@pytest.mark.parametrize("counts_all", [True, False], ids=["llamacpp", "vllm"])
def test_a_growing_conversation_is_cut_at_the_same_place_for_several_turns(counts_all):
    messages = [{"role": "system", "content": "Be brief."}]
    starts = []
    for turn in range(200):
        messages.append({"role": "user", "content": f"{turn:<360}"})
        if (tokens := 100 * len(messages)) > 8000:
            system, first, *_, last = kept = without_oldest(
                messages, PromptTooLong(tokens if counts_all else 8001, 8000)
            )
            assert (system, first["role"], last) == (messages[0], "user", messages[-1])
            assert 5000 < 100 * len(kept) < 7500
            starts.append(first["content"])
        messages.append({"role": "assistant", "content": "a" * 360})
    assert len(set(starts)) < len(starts) / 4


_KEYS = "model messages prompt suffix raw role content images tool_calls function name arguments options stop"
_KEYS += " num_predict seed format think tools parameters context input keep_alive stream truncate dimensions"
_VALUES = strategies.recursive(
    strategies.sampled_from([None, True, 0, -1, 1.5, 10**30, "", "user", "assistant", "tool", "json", "\u00e9"]),
    lambda inner: (
        strategies.lists(inner, max_size=2)
        | strategies.dictionaries(strategies.sampled_from(_KEYS.split()), inner, max_size=4)
    ),
    max_leaves=8,
)


@settings(max_examples=150)
@given(strategies.dictionaries(strategies.sampled_from(_KEYS.split()), _VALUES, max_size=3))
def test_any_body_is_read_or_refused(fields):
    for kind, usual in ((ChatApi, {"messages": HELLO}), (GenerateApi, {"prompt": "a"}), (EmbedApi, {"input": "a"})):
        with suppress(Refusal):
            api, chat = reading(kind(), **{"model": "m", **usual, **fields})
            if isinstance(api, ConvertedApi):
                api.check()
            elif chat:
                read_chat_request(chat)
            assert json.loads(api.keep_alive())["done"] is False


def test_a_penalty_over_the_whole_context_is_named_as_ignored():
    api, _ = reading(ChatApi(), messages=HELLO, options={"repeat_last_n": -1})
    assert api.engine_fields(engine_named("llamacpp")) == {}
    assert api.ignored == ["options.repeat_last_n"]
