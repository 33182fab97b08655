"""The same tests run on real vLLM (opt-in, and the source of the recordings) and on the replay of it."""

import pytest

from support.rendering import command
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


def test_bounded_thinking_passes_and_a_bad_grammar_does_not(club, vllm):
    with vllm("vllm/bounded-thinking") as url:
        ran = verify(club, url)
        assert ran.gates == {"serves": "pass", "parse": "pass", "fire": "pass", "mtp": "pass"}
        assert "at depth 3 under the grammar" in ran.gate("mtp")
        assert "MTP" not in ran.gate("mtp"), "vLLM does not tell its method over HTTP"

        club.write("grammars/dotted.gbnf", 'root ::= "PLAN: " .{1,20} "</think>" "ok"')
        ran = verify(club, url, "--grammar", "dotted", "--gates", "parse,fire", code=1)
        assert ran.gates == {"parse": "fail", "fire": "skip"}
        assert "answered 400" in ran.gate("parse")
        assert "line 1, column 19: vLLM has no ." in ran.gate("parse")


def test_without_the_in_reasoning_flag_only_fire_fails(club, vllm):
    with vllm("vllm/bounded-thinking", enable_in_reasoning="off") as url:
        ran = verify(club, url, code=1)
    assert ran.gates == {"serves": "pass", "parse": "pass", "fire": "fail", "mtp": "pass"}
    assert "did not apply inside the think block" in ran.gate("fire")
    assert "--structured-outputs-config.enable_in_reasoning true" in ran.error["hint"]


def test_without_speculation_only_mtp_fails(club, vllm):
    with vllm("vllm/bounded-thinking", draft=0) as url:
        ran = verify(club, url, code=1)
    assert ran.gates == {"serves": "pass", "parse": "pass", "fire": "pass", "mtp": "fail"}
    assert "No token was drafted" in ran.gate("mtp")
    assert "--speculative-config" in ran.error["hint"]


def test_long_text_drafts_but_does_not_think(club, vllm):
    with vllm("vllm/long-text") as url:
        ran = verify(club, url, code=1)
    assert ran.gates == {"serves": "pass", "parse": "pass", "fire": "fail", "mtp": "pass"}
    assert "Thinking is off on the server" in ran.gate("fire")
