"""The same tests run on real vLLM (opt-in, and the source of the recordings) and on the replay of it."""

import json
from functools import partial
from pathlib import Path

import pytest
import requests

from club.base.progress import Progress
from club.engines.client import Client
from club.gates.context import QUESTION, GateContext
from club.gates.run import run_gates
from club.gateway.chat.request import read_chat_request
from club.gateway.chat.target import ModelSelector
from club.gateway.chat.translate import translate
from club.gateway.refusal import Refusal
from club.gateway.upstreams.upstream import Upstream
from club.settings.values import BUDGET_MESSAGE
from club.stacks.spec import StackSpec
from club.thinking.grammars import DEFAULT_GRAMMAR, GrammarFile, load_built_in
from club.thinking.presets import without_grammar
from club.thinking.request import ThinkingMode

from support.gateway import FORMAT, HELLO, MINE, SCHEMA, SHORT, TOOLS, message
from support.rendering import command
from support.servers import answering, forward
from support.vllm_real import real_vllm
from support.vllm_standin import replaying


@pytest.fixture(
    params=[pytest.param(real_vllm, marks=pytest.mark.vllm, id="real"), pytest.param(replaying, id="replay")]
)
def vllm(request):
    # SmolLM2 has no MTP head, and a CPU has no CUDA graphs.
    return lambda variant, **settings: request.param(
        command(variant, drafter="ngram", cudagraph_mode="auto", **settings)
    )


def verify(club, url, *more, code=0):
    return club.json("verify", "--url", url, "--timeout", 900, *more, code=code, timeout=1800)


def ask(club, url, *more, text="What is 1 + 1?", code=0):
    return club.json("ask", text, "--url", url, "--temperature", 0, *more, code=code, timeout=1800)


def thinking_instead_of_continuing(url, handler, body):
    """Makes `recall` fall back to its chat question."""
    if handler.path == "/v1/completions":
        return 200, {"choices": [{"text": "<think>"}]}
    return forward(url, handler, body)


def as_the_gateway(url):
    """Returns a function that sends what the gateway would, and gives its header and vLLM's message."""
    upstream = Upstream(Client(url), StackSpec(gate_timeout=900))
    upstream.probe()

    def send(preset=None, **fields):
        short = ThinkingMode(grammar=GrammarFile("short", Path("short.gbnf"), SHORT))
        wanted = ModelSelector(preset=preset, mode=preset and (without_grammar(preset) or short))
        asked = read_chat_request({"messages": HELLO, "temperature": 0, "max_tokens": 60, **fields})
        translation = translate(asked, wanted, upstream)
        return translation.thinking, message(
            requests.post(f"{url}/v1/chat/completions", json=translation.body, timeout=900)
        )

    return send


def check_the_gates_of_a_wake(url):
    spec = StackSpec(gate_timeout=900)
    context = GateContext(Client(url), spec, load_built_in(DEFAULT_GRAMMAR), times_grammar=False, is_brief=True)
    assert [gate.status for gate in run_gates(context, ["serves", "fire", "mtp"], Progress())] == ["pass"] * 3
    assert context.bound_reply.completion_tokens < 40


def check_the_gateway_with_in_reasoning(send):
    header, reply = send(grammar=MINE)
    assert (header, reply["reasoning"][:6], reply["content"].strip()) == ("grammar", "MINE: ", "ok")
    header, reply = send("short", tools=TOOLS)
    assert (header, reply["reasoning"][:7]) == ("short", "SHORT: ")
    for preset, start in (("short", "short"), (None, "off; reason="), ("budget-4", "off; reason=")):
        header, reply = send(preset, response_format=FORMAT)
        assert (header.startswith(start), json.loads(reply["content"])["sum"] in (2, 3)) == (True, True)
    header, reply = send(guided_choice=["yes", "no"])
    assert (header[:3], reply["content"] in ("yes", "no")) == ("off", True)
    header, reply = send("short", tools=TOOLS, tool_choice="required", max_tokens=12)
    assert header.startswith("off; reason=")
    header, reply = send(thinking_budget_tokens=4)
    assert (header, reply["reasoning"].endswith(BUDGET_MESSAGE)) == ("budget-4", True)
    for fields in (
        {"grammar": MINE, "tools": TOOLS, "tool_choice": "required"},
        {"json_schema": SCHEMA, "enable_thinking": True},
        {"json_schema": SCHEMA, "reasoning_budget": 4},
    ):
        with pytest.raises(Refusal, match="cannot"):
            send(**fields)


def test_bounded_thinking_passes_and_a_bad_grammar_does_not(club, vllm):
    with vllm("vllm/bounded-thinking") as url:
        ran = verify(club, url)
        assert ran.gates == {"serves": "pass", "parse": "pass", "fire": "pass", "mtp": "pass"}
        assert "at depth 3 under the grammar" in ran.gate("mtp")
        assert "MTP" not in ran.gate("mtp"), "vLLM does not tell its method over HTTP"
        check_the_gates_of_a_wake(url)

        ran = verify(club, url, "--gates", "budget,recall")
        assert ran.gates == {"budget": "pass", "recall": "pass"}
        assert "(a chunk is 4,128)" in ran.gate("recall")

        with answering(partial(thinking_instead_of_continuing, url)) as chatty:
            assert "answered 500" not in verify(club, chatty, "--gates", "recall", code=None).gate("recall")

        ran = ask(club, url, "--budget", 8, "--max-tokens", 40, text=QUESTION)
        assert ran.json["reasoning"].endswith(BUDGET_MESSAGE)
        assert ran.json["content"]

        schema = {"type": "object", "properties": {"sum": {"enum": [2, 3]}}, "required": ["sum"]}
        ran = ask(
            club,
            url,
            "--grammar",
            "goal-approach-edge",
            "--line-limit",
            12,
            "--schema",
            club.write("s", json.dumps(schema)),
        )
        assert ran.json["reasoning"].startswith("GOAL: ")
        assert json.loads(ran.json["content"])["sum"] in (2, 3)
        assert 0 < ran.json["usage"]["think_tokens"] < ran.json["usage"]["completion_tokens"]

        check_the_gateway_with_in_reasoning(as_the_gateway(url))

        club.write("grammars/dotted.gbnf", 'root ::= "PLAN: " .{1,20} "</think>" "ok"')
        ran = verify(club, url, "--grammar", "dotted", "--gates", "parse,fire", code=1)
        assert ran.gates == {"parse": "fail", "fire": "skip"}
        assert "answered 400" in ran.gate("parse")
        assert "line 1, column 19: vLLM has no ." in ran.gate("parse")


def test_without_the_in_reasoning_flag_only_fire_fails(club, vllm):
    with vllm("vllm/bounded-thinking", enable_in_reasoning="off") as url:
        assert ask(club, url, "--grammar", "tagline", "--max-tokens", 12, code=1).error["code"] == "grammar_ignored"
        verify(club, url, "--gates", "recall")
        ran = verify(club, url, code=1)
    assert ran.gates == {"serves": "pass", "parse": "pass", "fire": "fail", "mtp": "pass"}
    assert "did not apply inside the think block" in ran.gate("fire")
    assert "--structured-outputs-config.enable_in_reasoning true" in ran.error["hint"]


def test_without_speculation_only_mtp_fails(club, vllm):
    with vllm("vllm/bounded-thinking", draft=0) as url:
        verify(club, url, "--gates", "recall")
        assert "reused only 0" in verify(club, url, "--gates", "cache", code=1).gate("cache")
        ran = verify(club, url, code=1)
    assert ran.gates == {"serves": "pass", "parse": "pass", "fire": "pass", "mtp": "fail"}
    assert "No token was drafted" in ran.gate("mtp")
    assert "--speculative-config" in ran.error["hint"]


def test_long_text_drafts_but_does_not_think(club, vllm):
    with vllm("vllm/long-text") as url:
        send = as_the_gateway(url)
        assert send("short", max_tokens=8)[0].startswith('budget-1000; reason="this stack has not passed the fire')
        header, reply = send("budget-4", response_format=FORMAT)
        assert (header, json.loads(reply["content"])["sum"] in (2, 3)) == ("budget-4", True)
        verify(club, url, "--gates", "recall")
        ran = verify(club, url, code=1)
    assert ran.gates == {"serves": "pass", "parse": "pass", "fire": "fail", "mtp": "pass"}
    assert "Thinking is off on the server" in ran.gate("fire")


def test_the_cache_gate_passes_with_prefix_caching(club, vllm):
    with vllm("vllm/agent", cards=1, vision="off") as url:
        ran = verify(club, url, "--gates", "serves,parse,fire,recall,cache")
    assert set(ran.gates.values()) == {"pass"}
    assert "a second turn reused" in ran.gate("cache")
