"""With tools and a schema in one request, the model calls a tool or answers in the schema."""

import asyncio
import json
from functools import partial

import pytest

from benchmarks import qwen
from club.engines import ENGINES
from club.gateway.chat.call_or_answer import MAX_PREAMBLE_CHARS, SchemaStep, call_or_answer

from support.agent_model import PLAN, RESULT, agent_checkpoint, agent_gguf
from support.api_clients import Chat, Messages, Responses
from support.gateway import FORMAT, HELLO, TOOLS, gateway_for
from support.rendering import command
from support.servers import serving
from support.templates import translation_for, upstream_for
from support.vllm_real import cpu_vllm

CALL = ("read", {"path": "notes.txt"})
SCHEMA = {"type": "object", "properties": {"sum": {"const": 3}}, "required": ["sum"], "additionalProperties": False}
CALL_DELTA = {"tool_calls": [{"index": 0, "id": "1", "function": {"name": "now", "arguments": "{}"}}]}


@pytest.fixture(scope="module", params=["llamacpp", pytest.param("vllm", marks=pytest.mark.vllm)])
def gate(request, engine_program, tmp_path_factory):
    """Its model calls a tool, and answers in prose once it has the result."""
    if request.param == "vllm":
        server = cpu_vllm(command("vllm/agent", cards=1, vision="off"), agent_checkpoint(CALL[0], **CALL[1]))
    else:
        arguments = command("llamacpp/agent", draft=0, context=4096, kv_cache="auto", threads=1)
        server = serving([engine_program, *arguments, "-m", agent_gguf(CALL[0], **CALL[1])])
    with server as url, gateway_for(url, request.param, tmp_path_factory.mktemp("home"), vision=False) as running:
        yield running


@pytest.mark.parametrize(
    ("api", "model", "stream"),
    [
        (Chat, "x", False),
        (Messages, "x:scratchpad", False),
        (Messages, "x:budget-50", True),
        (Responses, "x:scratchpad", True),
    ],
)
def test_a_call_its_result_and_then_json(gate, api, model, stream):
    talk = api(gate, model, stream)
    talk.send = partial(talk.send, schema=SCHEMA)
    first = talk.say("Read my notes. " * 50)
    assert (first.thinking.strip(), first.text, first.calls, first.stop) == (PLAN.strip(), "", [CALL], "tool")
    second = talk.result(RESULT)
    assert (second.thinking.strip(), second.calls, second.stop) == (PLAN.strip(), [], "stop")
    assert json.loads(second.text) == {"sum": 3}
    assert second.cached_tokens > first.prompt_tokens - 128, "vLLM caches whole blocks only"


def test_without_thinking_the_answer_is_json_too(gate):
    turn = Chat(gate, "x:no-think", stream=False).say(RESULT, schema=SCHEMA)
    assert (turn.thinking, json.loads(turn.text)) == ("", {"sum": 3})


def test_a_forced_call_is_made(gate):
    assert Chat(gate, "x:scratchpad", stream=False).say("Read.", schema=SCHEMA, force=True).calls == [CALL]


@pytest.mark.parametrize("limit", [3, 8])
def test_the_clients_limit_holds_over_both_requests(gate, limit):
    turn = Chat(gate, "x", stream=True).say(RESULT, schema=SCHEMA, limit=limit)
    assert turn.stop == "length"
    assert turn.output_tokens <= limit


def test_with_several_choices_only_the_schema_applies_and_the_header_says_so():
    body = {"messages": HELLO, "tools": TOOLS, "response_format": FORMAT, "n": 2}
    translation = translation_for(upstream_for(qwen.chat_template(), "llamacpp"), body)
    assert translation.body["tool_choice"] == "none"
    assert "response_format" in translation.body
    assert translation.ignored == ["tools"]


class ScriptedEngine:
    """Streams `draft` to a request that allows calls, and JSON to one that has the schema."""

    def __init__(self, *draft):
        self.requests = []
        self.unsent = list(draft)

    async def send(self, body):
        self.requests.append(body)
        answer = [{"reasoning_content": "Again"}, {"content": "{"}, {"content": "}"}]
        deltas = answer if "response_format" in body else self.unsent
        count = len(deltas)
        while deltas:
            yield {"id": str(len(self.requests)), "choices": [{"index": 0, "delta": deltas.pop(0)}]}
        yield {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}
        yield {"choices": [], "usage": {"prompt_tokens": 100, "completion_tokens": count}}

    def reply(self, resumes=True, **fields):
        async def count_tokens(text):
            return len(text)

        async def collect():
            step = SchemaStep(ENGINES["llamacpp"], {"response_format": FORMAT}, resumes)
            body = {"messages": HELLO, "tools": TOOLS, **fields}
            return [chunk async for chunk in call_or_answer(self.send, step, count_tokens, body)]

        [self.whole] = asyncio.run(collect())
        return self.whole["choices"][0]["message"]


def test_a_sentence_before_a_call_does_not_cost_the_call_and_is_not_shown():
    engine = ScriptedEngine({"content": "Let me "}, {"content": "look."}, CALL_DELTA)
    message = engine.reply()
    assert message["tool_calls"] == [{"id": "1", "type": "function", "function": {"name": "now", "arguments": "{}"}}]
    assert message["content"] is None
    assert len(engine.requests) == 1


@pytest.mark.parametrize("start", ["\n{", "```json", "a" * MAX_PREAMBLE_CHARS], ids=["json", "fenced", "long"])
def test_an_answer_is_not_written_twice(start):
    engine = ScriptedEngine({"content": start}, *[{"content": "a"}] * 10)
    assert engine.reply()["content"] == "{}"
    assert len(engine.unsent) == 9


@pytest.mark.parametrize(
    "thinking",
    [[{"reasoning": "Plan"}], [{"content": "<think>Pl"}, {"content": "an</think>"}]],
    ids=["apart", "inline"],
)
def test_the_answer_goes_on_after_the_thinking_which_counts_as_output(thinking):
    engine = ScriptedEngine(*thinking, {"content": "Three."})
    assert engine.reply(max_tokens=50, thinking_budget_tokens=9)["reasoning_content"] == "Plan"
    second = engine.requests[1]
    assert second["messages"][-1] == {"role": "assistant", "reasoning_content": "Plan", "content": ""}
    assert (second["max_tokens"], second["tool_choice"], second["tools"]) == (46, "none", TOOLS)
    assert "thinking_budget_tokens" not in second
    assert (engine.whole["usage"]["prompt_tokens"], engine.whole["usage"]["completion_tokens"]) == (96, 7)


def test_a_stack_that_cannot_go_on_after_thinking_is_asked_again_and_one_thinking_is_shown():
    engine = ScriptedEngine({"reasoning_content": "Plan"}, {"content": "Three."})
    assert engine.reply(resumes=False) == {"role": "assistant", "reasoning_content": "Plan", "content": "{}"}
    assert engine.requests[1]["messages"] == HELLO


def test_after_a_reply_of_one_token_llama_server_does_not_use_the_cache_that_would_crash_it():
    engine = ScriptedEngine({"content": ""})
    engine.reply(id_slot=0)
    assert engine.requests[1]["cache_prompt"] is False
