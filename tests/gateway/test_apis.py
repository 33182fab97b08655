"""Each API for conversations through its official SDK, on real engines with Qwen3.6's template and a scripted model."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
import pytest
import requests

from club.base.waiting import wait_until
from club.engines.client import Client

from support.agent_model import ANSWER, PLAN, RESULT, agent_checkpoint, agent_gguf
from support.api_clients import PARAMETERS, TOOL, Chat, Messages, Ollama, Responses
from support.gateway import HELLO, gateway_for, message, thinking
from support.rendering import command
from support.servers import serving
from support.vllm_real import cpu_vllm

pytestmark = pytest.mark.slow

CONTEXT = 8192
CALL = ("read", {"path": "notes.txt"})
each_api = pytest.mark.parametrize("api", [Chat, Messages, Responses, Ollama])
each_api_but_ollamas = pytest.mark.parametrize("api", [Chat, Messages, Responses])
whole_and_streamed = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@pytest.fixture(scope="module", params=["llamacpp", pytest.param("vllm", marks=pytest.mark.vllm)])
def gate(request, engine_program, tmp_path_factory):
    """In front of the engine's agent variant."""
    if request.param == "vllm":
        server = cpu_vllm(command("vllm/agent", cards=1, vision="off"), agent_checkpoint(CALL[0], **CALL[1]))
    else:
        arguments = command("llamacpp/agent", draft=0, context=CONTEXT, kv_cache="auto", threads=1)
        server = serving([engine_program, *arguments, "-m", agent_gguf(CALL[0], **CALL[1])])
    with server as url, gateway_for(url, request.param, tmp_path_factory.mktemp("home"), vision=False) as running:
        running.engine = Client(url)
        yield running


def last_applied(gate):
    """From the log, once it has caught up with a later request."""
    time.sleep(0.05)  # a request is logged just after its reply has gone
    marker = f"/marker-{len(gate.log)}"
    requests.get(gate.url + marker)
    assert wait_until(lambda: marker in gate.log, 5)
    return [line for line in gate.log.splitlines() if line.startswith("POST")][-1].split()[3].rstrip(";")


@each_api
@whole_and_streamed
def test_a_plan_a_tool_call_its_result_and_an_answer(gate, api, stream):
    talk = api(gate, "qwen3.6-27b:scratchpad", stream)
    first = talk.say("Read my notes. " * 300)
    assert (first.thinking.strip(), first.text, first.calls, first.stop) == (PLAN.strip(), "", [CALL], "tool")
    assert 9 <= first.output_tokens <= 12, "the script's tokens, of both steps"
    second = talk.result(RESULT)
    assert (second.thinking.strip(), second.text, second.calls, second.stop) == (PLAN.strip(), ANSWER, [], "stop")
    third = talk.say("Thanks.")
    assert last_applied(gate) == "scratchpad"
    for earlier, later in ((first, second), (second, third)):
        if later.cached_tokens is not None:
            assert later.cached_tokens > earlier.prompt_tokens - 128, "vLLM caches whole blocks only"


@each_api
@pytest.mark.parametrize(
    ("preset", "start"),
    [
        ("think", "PLAN: "),
        ("goal-approach-edge", "GOAL: "),
        ("tagline", "Q="),
        ("budget-2", "PLAN: "),
        ("no-think", ""),
    ],
)
def test_every_preset(gate, api, preset, start):
    turn = api(gate, f"x:{preset}", stream=True).say(RESULT, limit=30)
    assert turn.thinking[: len(start) or None] == start
    assert ("time to think is up" in turn.thinking) == (preset == "budget-2")


@each_api
@whole_and_streamed
def test_a_plan_and_then_json(gate, api, stream):
    schema = {"type": "object", "properties": {"sum": {"const": 3}}, "required": ["sum"], "additionalProperties": False}
    turn = api(gate, "x:scratchpad", stream, has_tools=False).say("Add.", schema=schema)
    assert (turn.thinking.strip(), json.loads(turn.text)) == (PLAN.strip(), {"sum": 3})


@each_api
@whole_and_streamed
@pytest.mark.parametrize("limit", [3, 7, 8])
def test_the_clients_limit_holds_over_both_steps(gate, api, stream, limit):
    turn = api(gate, "x:scratchpad", stream).say(RESULT, limit=limit)
    assert turn.output_tokens <= limit
    assert turn.stop == "length" or turn.text == ANSWER
    assert limit > 3 or turn.stop == "length"


@each_api_but_ollamas
def test_a_named_tool_is_called(gate, api):
    assert api(gate, "x:scratchpad", stream=False).say("Read.", force=True).calls == [CALL]


@each_api_but_ollamas
def test_effort_gives_way_to_a_preset_and_a_preset_to_off(gate, api):
    def applied(model, **fields):
        turn = api(gate, model, stream=False).say(RESULT, limit=8, **fields)
        return last_applied(gate), bool(turn.thinking)

    assert [applied("x", effort=level)[0] for level in ("low", "medium", "high")] == [
        "budget-1000",
        "budget-4000",
        "on",
    ]
    assert applied("x:scratchpad", effort="low") == ("scratchpad", True)
    assert applied("x:scratchpad", thinking={"type": "adaptive"}) == ("scratchpad", True)
    assert applied("x:scratchpad", thinking={"type": "enabled", "budget_tokens": 1024}) == ("budget-1024", True)
    assert applied("x:scratchpad", thinking={"type": "disabled"}) == ("off", False)


@whole_and_streamed
def test_a_prompt_that_is_too_long_gets_the_error_that_makes_each_client_compact(gate, stream):
    text = "word " * (CONTEXT + 9)
    with pytest.raises(openai.BadRequestError) as refused:
        Chat(gate, "x:scratchpad", stream).say(text)
    assert refused.value.code == "context_length_exceeded"
    with pytest.raises(anthropic.BadRequestError, match=rf"prompt is too long: \d+ tokens > {CONTEXT} maximum"):
        Messages(gate, "x:scratchpad", stream).say(text)
    response = requests.post(f"{gate.url}/v1/responses", json={"model": "x", "input": text, "stream": stream})
    last = json.loads(response.text.rpartition("data: ")[2])
    assert (response.status_code, last.get("type")) == ((200, "response.failed") if stream else (400, None))
    assert last.get("response", last)["error"]["code"] == "context_length_exceeded"


@each_api
def test_a_token_limit_beyond_the_context_is_no_error(gate, api):
    assert api(gate, "x:scratchpad", stream=True).say(RESULT, limit=20000).text == ANSWER


def test_count_tokens_agrees_with_the_request_itself(gate):
    talk = Messages(gate, "x:scratchpad", stream=False)
    used = talk.say("Count me.").prompt_tokens
    tools = [{**TOOL, "input_schema": PARAMETERS}]
    assert (
        gate.anthropic.messages.count_tokens(model="x:scratchpad", messages=talk.history[:1], tools=tools).input_tokens
        == used
    )


@pytest.mark.parametrize(
    "roles", ["system system user", "user assistant system user", "developer developer user user", "system user system"]
)
def test_system_messages_anywhere(gate, roles):
    assert gate.chat("x", messages=[{"role": role, "content": "Hi"} for role in roles.split()], max_tokens=4).ok


def test_strict_tools_and_single_calls_leave_the_answer_possible(gate):
    tools = [{"type": "function", "function": {**TOOL, "parameters": PARAMETERS, "strict": True}}]
    for model in ("x", "x:scratchpad", "x:budget-50"):
        said = [{"role": "user", "content": RESULT}]
        assert (
            message(gate.chat(model, messages=said, tools=tools, parallel_tool_calls=False))["content"].strip()
            == ANSWER
        )


def test_a_last_assistant_message_is_continued_or_answered_as_the_engine_has_it(gate):
    messages = [*HELLO, {"role": "assistant", "content": "Well"}]
    applied = thinking(gate.chat("x:scratchpad", messages=messages, max_tokens=4))
    assert applied.startswith("scratchpad" if gate.engine.engine.name == "vllm" else "default; reason=")
    reply = gate.anthropic.messages.with_raw_response.create(model="x:scratchpad", messages=messages, max_tokens=4)
    assert reply.headers["X-Club-Thinking"].startswith("default; reason=")


def test_an_image_in_a_tool_result_does_not_end_a_conversation_with_a_blind_model(gate):
    talk = Messages(gate, "x:scratchpad", stream=False)
    talk.say("Look.")
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
    assert talk.result([image, {"type": "text", "text": RESULT}]).text == ANSWER


def test_no_request_comes_between_a_plan_and_its_answer(gate):
    if gate.engine.engine.name == "vllm":
        pytest.skip("vLLM takes the grammar and the tools in one request")

    def prompt_tokens_read():
        lines = requests.get(f"{gate.engine.url}/metrics").text.splitlines()
        return next(float(line.split()[1]) for line in lines if line.startswith("llamacpp:prompt_tokens_total"))

    before = prompt_tokens_read()
    with ThreadPoolExecutor(6) as pool:
        turns = list(pool.map(lambda n: Chat(gate, "x:scratchpad", True).say(f"Task {n}. " * 100), range(6)))
    assert prompt_tokens_read() - before < sum(turn.prompt_tokens - turn.cached_tokens + 30 for turn in turns)


def test_ask_works_through_the_gateway(gate, club):
    schema = club.write("s.json", '{"const": 3}')
    assert club.json("ask", RESULT, "--url", gate.url, "--grammar", "scratchpad").json["content"] == ANSWER
    assert (
        club.json("ask", "Add.", "--url", gate.url, "--schema", schema, "--temperature", 0).json["content"].strip()
        == "3"
    )
    assert (
        "time to think"
        in club.json("ask", RESULT, "--url", gate.url, "--budget", 2, "--max-tokens", 40).json["reasoning"]
    )


def test_ollamas_raw_prompts_and_long_conversations_work_on_each_engine(gate):
    def post(route, **fields):
        options = {"temperature": 0, "top_k": 40, "repeat_penalty": 1.01}
        body = {"model": "x", "stream": False, "options": options, **fields}
        return requests.post(f"{gate.url}/api/{route}", json=body).json()

    raw = post("generate", prompt=RESULT, raw=True)
    assert (raw["response"][: len(PLAN)], raw["done_reason"], raw["prompt_eval_count"]) == (PLAN, "stop", 1)
    turns = [{"role": role, "content": "word " * 200} for _ in range(40) for role in ("user", "assistant")]
    shortened = post("chat", messages=[*turns, {"role": "user", "content": RESULT}])
    assert shortened["message"]["content"].strip() == ANSWER
    assert CONTEXT / 2 < shortened["prompt_eval_count"] < CONTEXT
