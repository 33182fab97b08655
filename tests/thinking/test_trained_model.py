"""SmolLM3-3B on a current llama.cpp, from its GGUF file alone. It writes `<think>` itself."""

import json

import pytest

from support import current_engine, smollm3
from support.api_clients import Chat, Messages, Responses
from support.cli import sets
from support.gateway import gateway, message, thinking

pytestmark = pytest.mark.model

QUESTION = "A shop has 17 boxes with 6 pens in each, and sells 25 pens. How many pens are left?"
ANSWER = "77"
MODEL = "smollm3-3b-q8_0"
LIMIT_S = 1800


@pytest.fixture(scope="module")
def switched(shared_rig, daemon):
    shared_rig.env["CLUB_CPU_IMAGE"] = current_engine.image(daemon)
    shared_rig.env.pop("LLAMACPP_IMAGE", None)
    settings = sets(port=shared_rig.port, gpu="none")
    return shared_rig.json("switch", smollm3.gguf(), *settings, timeout=LIMIT_S)


@pytest.fixture(scope="module")
def front(shared_rig, switched):
    with gateway(shared_rig) as running:
        yield running


def assert_is_plan(text):
    lines = text.strip().split("\n")
    assert lines[0].startswith("PLAN: "), text
    assert lines[-1].startswith("VERDICT: "), text


def assert_is_answer(text):
    assert ANSWER in text
    assert "PLAN:" not in text
    assert "think>" not in text


def test_the_file_alone_passes_its_gates(switched):
    assert switched.gates == {"serves": "pass", "gpu": "skip", "parse": "pass", "fire": "pass"}


def test_under_a_grammar_it_answers_correctly_and_thinks_less(shared_rig, switched):
    """With -s, it prints the figures that docs/thinking.md quotes."""

    def ask(*flags):
        asked = ("ask", QUESTION, "--temperature", 0, "--max-tokens", 2048, *flags)
        found = shared_rig.json(*asked, timeout=LIMIT_S).json
        print(f"\n{flags}: {found['usage']}\n{found['reasoning']}\n--\n{found['content']}")
        return found

    bounded = ask("--grammar", "scratchpad")
    assert_is_plan(bounded["reasoning"])
    assert_is_answer(bounded["content"])
    assert bounded["finish_reason"] == "stop"
    assert len(bounded["reasoning"]) < len(ask()["reasoning"])


@pytest.mark.parametrize("api", [Chat, Messages, Responses])
def test_the_preset_on_each_api(front, api):
    turn = api(front, f"{MODEL}:scratchpad", stream=True, has_tools=False).say(QUESTION, limit=800)
    assert_is_plan(turn.thinking)
    assert_is_answer(turn.text)
    assert turn.stop == "stop"


def test_a_plan_and_then_a_schema(front):
    schema = {"type": "object", "properties": {"pens": {"type": "integer"}}, "required": ["pens"]}
    response = front.chat(
        f"{MODEL}:scratchpad",
        messages=[{"role": "user", "content": QUESTION}],
        max_tokens=800,
        response_format={"type": "json_schema", "json_schema": {"name": "left", "schema": schema}},
    )
    assert thinking(response) == "scratchpad"
    plan = message(response)["reasoning_content"]
    assert_is_plan(plan)
    # A bare number leaves no room to calculate, so it is only as right as the plan's verdict.
    assert str(json.loads(message(response)["content"])["pens"]) in plan.partition("VERDICT: ")[2]
