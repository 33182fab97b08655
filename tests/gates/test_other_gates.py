"""budget, recall, tools and vision; any grammar; and servers that are busy, cold, dead or locked."""

import base64
import io
import json
import os
import time

import pytest
from PIL import Image

from club.base.progress import Progress
from club.engines.client import Client
from club.gates.context import GateContext
from club.gates.run import run_gates
from club.gates.vision import COLOURS
from club.stacks.spec import StackSpec
from club.thinking.grammars import load_built_in

from support import current_engine
from support.scripted_model import write_scripted_model
from support.servers import MTP, answering, chat, forward, slot_held
from support.vllm_standin import replaying

BOUNDED_VLLM = ["--structured-outputs-config.enable_in_reasoning", "true", "--speculative-config", "{}"]


def verify(club, url, gates, *more, code=0):
    return club.json("verify", "--url", url, "--gates", gates, *more, code=code)


def test_budget(club, llama, tmp_path):
    assert "after 15 tokens" in verify(club, llama(*MTP), "budget").gate("budget")
    assert "no thinking that a budget could cut" in verify(club, llama("--no-jinja"), "budget", code=1).gate("budget")

    real = llama(*MTP)

    def dropping_the_budget(handler, body):
        asked = body and body.get("thinking_budget_tokens") == 16
        return forward(real, handler, body | {"thinking_budget_tokens": -1} if asked else body)

    with answering(dropping_the_budget) as url:
        assert "under a budget of 16" in verify(club, url, "budget", code=1).gate("budget")


# A current build lets a request's budget outrank its own, so only one that the probe reaches can be found.
@pytest.mark.parametrize("budget", [1, 4, 20] if current_engine.IS_TESTED else [0, 1, 4, 20, 5000])
@pytest.mark.parametrize("more", [(), ("--reasoning", "off", "--reasoning-budget-message", "Stop.\n")])
def test_a_server_with_a_budget_is_never_sent_a_grammar(club, llama, budget, more):
    real, sent = llama(*MTP, "--reasoning-budget", budget, *more), []

    def watching(handler, body):
        sent.extend(body or ())
        return forward(real, handler, body)

    with answering(watching) as url:
        assert club.json("verify", "--url", url).gates == {
            "serves": "pass",
            "parse": "skip",
            "fire": "skip",
            "mtp": "pass",
        }
        if budget == 20:
            assert "would crash it" in verify(club, url, "parse", "--grammar", "tagline", code=1).gate("parse")
        if budget == 4 or (budget == 20 and not current_engine.IS_TESTED):
            ran = club.json("ask", "hi", "--url", url, "--grammar", "tagline", code=2)
            assert ran.error["code"] == "budget_with_grammar"
    assert "grammar" not in sent


def test_ask_names_a_budget_that_a_grammar_runs_into(club, llama):
    url = llama(*MTP, "--reasoning-budget", 20, "--reasoning-budget-message", "Stop.\n")
    ran = club.json("ask", "hi", "--url", url, "--grammar", "tagline", "--temperature", 0, code=2)
    assert ran.error["code"] == "budget_with_grammar"
    assert chat(url).ok


def test_recall(club, llama, smol_model):
    assert "came back across" in verify(club, llama("-c", 512, "-b", 128, model=smol_model), "recall").gate("recall")
    assert "corrupt" in verify(club, llama(*MTP), "recall", code=1).gate("recall"), (
        "random weights are a corrupt engine"
    )


def test_cache(club, llama, smol_model):
    small = ("-c", 512)
    assert "a second turn reused" in verify(club, llama(*small, model=smol_model), "cache").gate("cache")
    assert "reused only 0" in verify(club, llama(*small, "--no-cache-prompt", model=smol_model), "cache", code=1).gate(
        "cache"
    )


def test_a_hybrid_model_with_qwens_template_reuses_its_cache_but_cannot_read_it(club, llama, qwen_model):
    assert "From its cache" in verify(club, llama(*MTP, model=qwen_model), "cache", code=1).gate("cache")


def test_prefix_caching_beside_drafting_adds_the_cache_gate(club):
    assert "cache" not in club.json("show", "vllm/dual").json["gates"]
    assert "cache" in club.json("show", "vllm/dual", "--set", "prefix_caching=on").json["gates"]


def test_recall_sees_a_loop_after_the_right_words(club):
    with replaying(BOUNDED_VLLM) as real:

        def looping(handler, body):
            status, text = forward(real, handler, body)
            if handler.path == "/v1/completions":
                reply = json.loads(text)
                reply["choices"][0]["text"] += " the" * 9
                return status, reply
            return status, text

        with answering(looping) as url:
            assert "over and over" in verify(club, url, "recall", code=1).gate("recall")


def test_recall_asks_a_model_that_thinks_instead_of_continuing_as_a_chat(club, llama):
    real = llama()

    def chat_model(handler, body):
        if handler.path == "/v1/completions":
            return 200, {"choices": [{"text": "\n\n<think>\nThe user wants"}]}
        if handler.path != "/v1/chat/completions":
            return forward(real, handler, body)
        assert body["chat_template_kwargs"] == {"enable_thinking": False}
        return 200, {"choices": [{"message": {"content": body["messages"][0]["content"].partition(".")[0]}}]}

    with answering(chat_model) as url:
        assert verify(club, url, "recall").gates == {"recall": "pass"}


def test_tools(club, llama, tmp_path):
    call = ["<tool_call>", '\n{"name": "get_weather", ', '"arguments": {"city": ', '"Oslo"}}\n', "</tool_call>"]
    real = llama(model=write_scripted_model(tmp_path / "caller.gguf", call))
    verify(club, real, "tools")
    assert "text where a tool call should be" in verify(club, llama(), "tools", code=1).gate("tools")

    def losing_streamed_arguments(handler, body):
        status, text = forward(real, handler, body)
        return status, text.replace("city", "") if body and body.get("stream") else text

    with answering(losing_streamed_arguments) as url:
        assert "streamed reply holds a malformed" in verify(club, url, "tools", code=1).gate("tools")


@pytest.mark.parametrize(("flipped", "status"), [(False, "pass"), (True, "fail")])
def test_vision(club, llama, flipped, status):
    real = llama()
    assert "--mmproj" in verify(club, real, "vision", code=1).gate("vision")

    def seeing(handler, body):
        if "completions" not in handler.path:
            return forward(real, handler, body)
        data = body["messages"][0]["content"][0]["image_url"]["url"].partition(",")[2]
        picture, names = Image.open(io.BytesIO(base64.b64decode(data))), {rgb: name for name, rgb in COLOURS.items()}
        seen = [names[picture.getpixel((0, row))] for row in (0, picture.height - 1)]
        return 200, {
            "choices": [{"message": {"content": "Top: {}. Bottom: {}.".format(*seen[:: -1 if flipped else 1])}}]
        }

    with answering(seeing) as url:
        assert verify(club, url, "vision", code=None).gates == {"vision": status}


@pytest.mark.parametrize(
    "grammar",
    [
        "goal-approach-edge",
        "tagline",
        "scratchpad --as-published",
        "scratchpad --line-limit 5000",
        'root ::= "A: " line "</think>\\n\\n" line\nline ::= [^\\n] line | "\\n"',
        'root ::= [^<]* "</think>" .*',
        "root ::= !</think>* </think> .+",
        'root ::= tree ("</think>" [0-9]+ | "x</think>no")\ntree ::= "(" tree tree ")" | [a-z]',
        'root ::= "思考" [一-龥]{3,} "</think>" "café"',
        'root ::= "{" [a-z]+ "}"',
    ],
)
def test_verify_works_for_any_grammar(club, llama, grammar):
    chosen = [club.write("g.gbnf", grammar)] if "::=" in grammar else grammar.split()
    assert set(club.json("verify", "--url", llama(*MTP), "--grammar", *chosen).gates.values()) == {"pass"}


def test_gates_do_not_flake(llama):
    url, gates = llama(*MTP), ["serves", "parse", "fire", "mtp", "budget"]
    for _ in range(int(os.environ.get("GATE_RUNS", 5))):
        results = run_gates(GateContext(Client(url), StackSpec(), load_built_in("scratchpad")), gates, Progress())
        assert [result.status for result in results] == ["pass"] * len(gates), results


def test_a_busy_server_is_inconclusive_and_a_dead_one_fails(club, llama, smol_model):
    url = llama(model=smol_model)
    with slot_held(url):
        ran = club.json("verify", "--url", url, "--timeout", 1, code=1)
    assert set(ran.gates.values()) == {"inconclusive"}
    assert "busy" in ran.gate("serves")
    with replaying(BOUNDED_VLLM, FAULT="never-generates") as url:
        assert club.json("verify", "--url", url, "--timeout", 1, code=1).gates["serves"] == "fail"


def test_a_cold_first_request_is_waited_out(club, llama):
    real, delays = llama(*MTP), [3]

    def cold(handler, body):
        time.sleep(delays.pop() if delays and "completions" in handler.path else 0)
        return forward(real, handler, body)

    with answering(cold) as url:
        assert verify(club, url, "serves").gates == {"serves": "pass"}
    assert not delays


def test_an_api_key_is_honoured(club, llama):
    url = llama(*MTP, "--api-key", "sesame")
    assert chat(url).status_code == 401
    assert "--api-key" in club.json("verify", "--url", url, code=1).error["hint"]
    assert "refused the API key" in club.json("verify", "--url", url, "--api-key", "x", code=1).gate("serves")
    club("verify", "--url", url, "--api-key", "sesame")
    club("verify", "--url", url, env={"CLUB_API_KEY": "sesame"})
