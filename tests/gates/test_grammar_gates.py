"""The gates on real llama-server, each passing, and each failing for the real reason."""

import json
import time
from contextlib import nullcontext

import pytest

from club.base.progress import Progress
from club.engines.base import Drafts
from club.engines.client import Client, NoAnswer
from club.engines.replies import Reply
from club.gates.context import GateContext
from club.gates.mtp import check_depth
from club.gates.run import run_gates
from club.gates.verdicts import Fail
from club.stacks.spec import StackSpec
from club.thinking.grammars import DEFAULT_GRAMMAR, load_built_in

from support import current_engine
from support.servers import MTP, answering, chat, forward

ALL_PASS = {"serves": "pass", "parse": "pass", "fire": "pass", "mtp": "pass"}
UNDERSCORED = 'root ::= "PLAN: " one_line "</think>\\n\\n" one_line\none_line ::= [a-z ]{1,20} "\\n"\n'


@pytest.mark.parametrize("reasoning_format", ["auto", "none", "deepseek", "deepseek-legacy"])
def test_a_healthy_server_passes_under_every_reasoning_format(club, llama, reasoning_format):
    ran = club.json("verify", "--url", llama(*MTP, "--reasoning-format", reasoning_format))
    assert ran.gates == ALL_PASS
    assert "MTP proposed" in ran.gate("mtp")
    assert "under the grammar" in ran.gate("mtp")


@pytest.mark.parametrize("form", ["{}/", "{}/v1", "{}/v1/chat/completions", " {} "])
def test_a_url_is_taken_as_people_paste_it(club, llama, form):
    url = llama(*MTP)
    assert (
        club.json("verify", "--url", form.format(url.removeprefix("http://")), "--gates", "serves").json["url"] == url
    )


def test_a_grammar_that_the_server_cannot_parse(club, llama):
    url = llama(*MTP)
    status, said = (400, "refused") if current_engine.IS_TESTED else (200, "answered 200 but ignored")
    assert chat(url, grammar=UNDERSCORED).status_code == status
    ran = club.json("verify", "--url", url, "--grammar", club.write("mine.gbnf", UNDERSCORED), code=1)
    assert ran.gates == ALL_PASS | {"parse": "fail", "fire": "skip"}
    assert said in ran.gate("parse")
    assert "line 2, column 1: llama.cpp allows no underscore" in ran.gate("parse")
    mended = club.write("mine.gbnf", UNDERSCORED.replace("_", "-"))
    assert club.json("verify", "--url", url, "--grammar", mended).gates == ALL_PASS


@pytest.mark.parametrize(
    ("flags", "cause", "fix"),
    [
        (("--reasoning", "off"), "Thinking is off", "--reasoning on"),
        (("--reasoning", "off", "--reasoning-format", "none"), "Thinking is off", "--reasoning on"),
        (("--no-jinja",), "does not think", "--jinja"),
    ],
)
def test_a_grammar_that_cannot_reach_the_thinking(club, llama, flags, cause, fix):
    ran = club.json("verify", "--url", llama(*MTP, *flags), code=1)
    assert ran.gates == ALL_PASS | {"fire": "fail"}
    assert cause in ran.gate("fire")
    assert fix in ran.error["hint"]


def test_no_drafter(club, llama):
    ran = club.json("verify", "--url", llama(), code=1)
    assert ran.gates == ALL_PASS | {"mtp": "fail"}
    assert "--spec-type draft-mtp" in ran.error["hint"]


def test_a_model_without_an_mtp_head(club, llama, headless_model):
    with pytest.raises(AssertionError, match="doesn't contain MTP layers"):
        llama(*MTP, model=headless_model)
    ran = club.json("verify", "--url", llama(model=headless_model), code=1)
    assert ran.gates == ALL_PASS | {"mtp": "fail"}
    assert "weights with an MTP head" in ran.error["hint"]


def test_another_drafter_is_not_called_mtp(club, llama):
    ngram = ("--spec-type", "ngram-simple", "--spec-ngram-simple-size-n", "2", "--spec-ngram-simple-size-m", "4")
    detail = club.json("verify", "--url", llama(*ngram)).gate("mtp")
    assert "n-gram" in detail
    assert "MTP" not in detail


def test_nothing_there_fails_serves_and_skips_the_rest(club):
    ran = club.json("verify", "--url", club.url, code=1)
    assert ran.gates == dict.fromkeys(ALL_PASS, "skip") | {"serves": "fail"}


@pytest.mark.parametrize("page", ["<html>", "[]", '{"data": [{"id": "x", "owned_by": "ollama"}]}'])
def test_some_other_server_is_named_as_such(club, page):
    with answering(lambda handler, body: (200, page)) as url:
        assert "vLLM" in club.json("verify", "--url", url, code=1).gate("serves")


@pytest.mark.parametrize(("glitches", "status"), [(1, "pass"), (2, "fail")])
def test_only_a_second_failure_counts(club, llama, glitches, status):
    real, errors = llama(*MTP), [(500, "hiccup")] * glitches

    def glitching(handler, body):
        return errors.pop() if errors and body and "grammar" in body else forward(real, handler, body)

    with answering(glitching) as url:
        assert club.json("verify", "--url", url, code=None).gates["parse"] == status


def test_gates_send_nothing_that_is_known_to_crash_an_engine(club, llama):
    real, sent = llama(*MTP), []

    def watching(handler, body):
        sent.append(body or {})
        return forward(real, handler, body)

    with answering(watching) as url:
        club("verify", "--url", url)
        assert min(body["max_tokens"] for body in sent if "max_tokens" in body) >= 2
        sent.clear()
        for hazard in (
            'root ::= "a"{3,1}',
            'root ::= ("x"?) root "y" | "z"',
            'root ::= "a" root "b" | "a" root "c" | "d"',
        ):
            ran = club.json("verify", "--url", url, "--grammar", club.write("bad.gbnf", hazard), code=1)
            assert ran.gates["parse"] == "fail"
            club("verify", "--url", url, "--grammar", club.write("bad.gbnf", hazard), "--gates", "serves")
        assert "grammar" not in json.dumps(sent)


def test_a_slow_grammar_is_a_warning_with_a_fix_and_never_a_failure(club, llama):
    real = llama(*MTP)
    assert "% of the speed without it" in club.json("verify", "--url", real).gate("fire")

    def slow_under_a_grammar(handler, body):
        status, text = forward(real, handler, body)
        if not (body and body.get("stream") and body.get("grammar")):
            return status, text
        handler.protocol_version = "HTTP/1.1"
        handler.send_response(200)
        handler.send_header("Transfer-Encoding", "chunked")
        handler.end_headers()
        for line in [*text.encode().splitlines(keepends=True), b""]:
            handler.wfile.write(b"%x\r\n%s\r\n" % (len(line), line))
            time.sleep(0.03)
        return None

    with answering(slow_under_a_grammar) as url:
        ran = club.json("verify", "--url", url)
    assert ran.gates == ALL_PASS
    assert "WARNING: The grammar scratchpad is slow on this server" in ran.err
    assert "--set draft=0" in ran.gate("fire")


@pytest.mark.parametrize(("glitches", "status"), [(1, "pass"), (99, "inconclusive")])
def test_a_failed_tokenize_is_not_taken_for_a_budget(club, llama, glitches, status):
    real, errors = llama(*MTP), [(500, "hiccup")] * glitches

    def glitching(handler, body):
        return errors.pop() if errors and handler.path == "/tokenize" else forward(real, handler, body)

    with answering(glitching) as url:
        ran = club.json("verify", "--url", url, "--gates", "parse,fire,budget", code=None)
    assert set(ran.gates.values()) == {status}


def test_the_client_remembers_only_answers(llama):
    real, errors = llama(), {"/tokenize": (503, "busy"), "/apply-template": (503, "busy")}
    with answering(lambda handler, body: errors.pop(handler.path, None) or forward(real, handler, body)) as url:
        client = Client(url)
        assert client.template_thinking is None
        assert client.template_thinking.thinks
        with pytest.raises(NoAnswer):
            _ = client.close_token
        assert client.close_token is not None


@pytest.mark.parametrize(
    ("drafts", "tokens", "passes"),
    [
        (Drafts(21, 19, depth=3), 24, True),  # the last step was accepted whole, then cut at max_tokens
        (Drafts(21, 21), 24, True),
        (Drafts(300, 200, steps=100), 24, True),  # the server's counters include other clients
        (Drafts(21, 19, depth=4), 24, False),
        (Drafts(400, 200, steps=100), 24, False),
        (Drafts(80, 60), 70, False),
    ],
)
def test_the_depth_is_judged_as_the_engines_count(drafts, tokens, passes):
    with nullcontext() if passes else pytest.raises(Fail):
        check_depth(3, drafts, Reply("", "", "length", tokens))


@pytest.mark.parametrize(("thinking", "status"), [("on", "pass"), ("off", "fail")])
def test_the_brief_fire_gate_of_a_wake_can_still_fail(llama, thinking, status):
    client = Client(llama(*MTP, "--reasoning", thinking))
    context = GateContext(client, StackSpec(), load_built_in(DEFAULT_GRAMMAR), times_grammar=False, is_brief=True)
    assert [gate.status for gate in run_gates(context, ["fire", "mtp"], Progress())] == [status, "pass"]
