"""The table in docs/gateway.md, on real llama-server. Its vLLM half is in tests/gates/test_on_vllm.py."""

import gzip
import json
import re
import socket
import time
from contextlib import ExitStack

import openai
import pytest
import requests
from hypothesis import given, settings, strategies

from club.base.waiting import wait_until
from club.engines.client import Client

from support.gateway import FORMAT, HELLO, MINE, SCHEMA, SHORT, TOOLS, gateway, message, refusal, thinking

OFF = {"chat_template_kwargs": {"enable_thinking": False}}
CUT = "My time to think is up"


@pytest.fixture(scope="module")
def gate(shared_rig):
    shared_rig.write("grammars/Short.gbnf", b"\xef\xbb\xbf" + SHORT.replace("\n", "\r\n").encode())
    shared_rig.write("grammars/yes.gbnf", 'root ::= "yes"')
    shared_rig.write("grammars/v1:2.gbnf", 'root ::= "two"')
    shared_rig.write("grammars/broken.gbnf", "root ::= nothing")
    with gateway(shared_rig, "--max-body", 1, "--allow-origin", "http://UI.example:3000/") as running:
        yield running


def test_the_list_holds_the_model_and_its_presets(gate):
    presets = (
        "scratchpad",
        "goal-approach-edge",
        "tagline",
        "think",
        "no-think",
        "budget-1000",
        "v1:2",
        "short",
        "yes",
        "broken",
    )
    assert {model.id for model in gate.client.models.list()} == {"tiny-mtp", *(f"tiny-mtp:{name}" for name in presets)}
    assert gate.client.models.retrieve("tiny-mtp:short").max_model_len == 4096


@pytest.mark.parametrize(
    ("preset", "start"),
    [("scratchpad", "PLAN: "), ("goal-approach-edge", "GOAL: "), ("TAGLINE", "Q="), ("short", "SHORT: ")],
)
def test_a_preset_holds_the_thinking_which_comes_under_both_names(gate, preset, start):
    request = {"model": f"tiny-mtp:{preset}", "messages": HELLO, "temperature": 0, "max_tokens": 30}
    whole = gate.client.chat.completions.create(**request).choices[0].message
    assert whole.reasoning.startswith(start)
    assert whole.reasoning == whole.reasoning_content
    deltas = [chunk.choices[0].delta.to_dict() for chunk in gate.client.chat.completions.create(**request, stream=True)]
    for name in ("reasoning", "reasoning_content"):
        assert "".join(delta.get(name, "") for delta in deltas).strip() == whole.reasoning.strip()


@pytest.mark.parametrize("path", ["/chat/completions", "/v1/chat/completions/", "/v1/chat/completions?api-version=1"])
def test_chat_works_however_a_client_joins_the_address(gate, path):
    assert message(requests.post(gate.url + path, json={"model": "x:yes", "messages": HELLO}))["content"] == "yes"


def test_a_users_grammar_is_followed_as_it_is_added_changed_and_removed(gate, shared_rig):
    path = shared_rig.home.config / "grammars" / "moving.gbnf"
    for word in ("one", "two"):
        path.write_text(f'root ::= "{word}"')
        assert message(gate.chat("tiny-mtp:moving"))["content"] == word
    path.unlink()
    assert refusal(gate.chat("tiny-mtp:moving")) == (404, "model_not_found")


def test_the_presets_system_message_is_added_only_where_there_is_none(gate):
    def prompt_tokens(model, *system):
        messages = [*({"role": "system", "content": text} for text in system), *HELLO]
        return gate.chat(model, messages=messages, max_tokens=4).json()["usage"]["prompt_tokens"]

    assert (
        prompt_tokens("tiny-mtp:short") == prompt_tokens("tiny-mtp", "Think in one word.") > prompt_tokens("tiny-mtp")
    )
    assert prompt_tokens("tiny-mtp:short", "Mine.") == prompt_tokens("tiny-mtp", "Mine.")


@pytest.mark.parametrize(
    ("model", "fields", "header", "thought", "answer"),
    [
        ("x:no-think", {}, "off", None, ""),
        ("short", {}, "short", "SHORT: ", ""),
        ("x:no-think", {"structured_outputs": {"json": json.dumps(SCHEMA)}}, "off", None, '"sum"'),
        ("x:yes", {}, "yes", None, "yes"),
        ("x:yes", {"tools": TOOLS}, "off; reason=", None, ""),
        ("x:budget-5", {}, "budget-5", CUT, ""),
        ("x", {"grammar": MINE}, "grammar", "MINE: ", "ok"),
        ("x", {"structured_outputs": {"grammar": MINE}}, "grammar", "MINE: ", "ok"),
        ("x:short", {"guided_grammar": MINE}, "grammar; reason=", "MINE: ", "ok"),
        ("x", {"grammar": 'root ::= "yes"'}, "off; reason=", None, "yes"),
        ("x", {"thinking_token_budget": 5}, "budget-5", CUT, ""),
        ("x", {"reasoning_budget": 0}, "off", None, ""),
        ("x:short", {"thinking_budget_tokens": 5}, "budget-5; reason=", CUT, ""),
        ("x:short", OFF, "off; reason=", None, ""),
        ("x:short", {"reasoning_effort": "none"}, "off; reason=", None, ""),
        ("x:short", {"tools": TOOLS}, "short", "SHORT: ", ""),
        ("x", {"grammar": MINE, "tools": TOOLS}, "grammar; reason=", "MINE: ", ""),
        ("x:v1:2", {}, "v1:2", None, "two"),
        ("x:short", {"tools": TOOLS, "tool_choice": "none"}, "short", "SHORT: ", ""),
        ("x:short", {"response_format": FORMAT}, "short", "SHORT: ", '"sum"'),
        ("x", {"grammar": MINE, "json_schema": SCHEMA}, "grammar", "MINE: ", '"sum"'),
        ("x:short", {"json_schema": {"type": "string", "pattern": "^a$"}}, "short", "SHORT: ", '"a"'),
        ("x:no-think", {"response_format": {"type": "json_object"}}, "off", None, "{"),
        ("x:budget-5", {"structured_outputs": {"json": SCHEMA}}, "budget-5", CUT, '"sum"'),
        ("x:short", {"messages": [*HELLO, {"role": "assistant", "content": "Well"}]}, "default; reason=", None, "Well"),
    ],
)
def test_each_combination_has_its_outcome(gate, model, fields, header, thought, answer):
    response = gate.chat(model, **{"max_tokens": 100, **fields})
    reply = message(response)
    assert thinking(response).startswith(header)
    assert ("reason=" in header) == ("reason=" in thinking(response))
    assert thought in reply["reasoning"] if thought else "reasoning" not in reply
    assert reply["content"]
    assert answer in reply["content"]


@pytest.mark.parametrize(
    ("model", "fields", "status", "code"),
    [
        ("x", {"grammar": MINE, "thinking_token_budget": 9}, 400, "budget_with_grammar"),
        ("x", {"grammar": MINE, **OFF}, 400, "grammar_without_thinking"),
        ("x", {"grammar": 'root ::= "a"', "enable_thinking": True}, 400, "grammar_without_thinking"),
        ("x", {"grammar": "root ::= missing", "stream": True}, 400, "bad_grammar"),
        ("x", {"grammar": 'root ::= "a"{3,1}'}, 400, "bad_grammar"),
        ("x", {"grammar": 'root ::= "' + "a" * 70_000 + '"'}, 400, "bad_grammar"),
        ("x:short", {"json_schema": {"type": "string", "minLength": 3, "maxLength": 1}}, 400, "bad_schema"),
        ("x", {"response_format": {"type": "json_schema", "json_schema": SCHEMA}}, 400, "bad_schema"),
        ("x", {"structured_outputs": {"gramar": MINE}}, 400, "unsupported"),
        ("x:budget-3", {"reasoning_budget_message": "Stop."}, 400, "unsupported"),
        ("x", {"grammar": 5}, 400, "bad_grammar"),
        ("x", {"grammar": MINE, "guided_grammar": SHORT}, 400, "two_constraints"),
        ("x", {"thinking_budget_tokens": "9"}, 400, "bad_budget"),
        ("x", {"structured_outputs": {"regex": "a+"}}, 400, "unsupported"),
        ("x", {"messages": "Hello"}, 400, "bad_request"),
        ("x:broken", {}, 400, "bad_grammar"),
        ("x:scratchpda", {}, 404, "model_not_found"),
        ("x:../grammars/short.gbnf", {}, 404, "model_not_found"),
        ("demo/chat", {}, 404, "model_not_found"),
        ("qwen3.6-27b:scratchpad", {}, 404, "model_not_found"),
        ("demo/caht", {}, 404, "model_not_found"),
        ("x", {"user": "a" * (1 << 20)}, 413, "body_too_large"),
    ],
)
def test_what_cannot_apply_is_refused(gate, model, fields, status, code):
    assert refusal(gate.chat(model, **fields)) == (status, code)


@pytest.mark.parametrize("pattern", [r"^\d{5}$", r"^[\w.\-]{2,4}@\w{2}\.(?:com|org)$", r"^\(\D\)\/[\d\]]{1,3}?\$$"])
def test_a_pattern_that_llamacpp_would_drop_is_rewritten_and_holds(gate, pattern):
    reply = message(gate.chat("x:no-think", json_schema={"type": "string", "pattern": pattern}))
    assert re.fullmatch(pattern, json.loads(reply["content"], strict=False))


_VALUES = strategies.sampled_from(
    [
        None,
        True,
        0,
        -1,
        3,
        1.5,
        "",
        "none",
        "\ud800",
        MINE,
        [],
        {},
        TOOLS,
        FORMAT,
        SCHEMA,
        {"grammar": MINE},
        OFF["chat_template_kwargs"],
    ]
)
_KEYS = (
    "grammar",
    "structured_outputs",
    "response_format",
    "json_schema",
    "thinking_token_budget",
    "chat_template_kwargs",
    "tool_choice",
)


@settings(max_examples=120)
@given(
    strategies.sampled_from(["x", "x:short", "x:budget-3", None, 7]),
    strategies.dictionaries(strategies.sampled_from(_KEYS), _VALUES, max_size=3),
)
def test_no_mix_of_fields_crashes_the_gateway_or_the_engine(gate, model, fields):
    response = gate.chat(model, **fields, max_tokens=12)
    assert response.status_code in (200, 400), response.text


def test_other_routes_pass_unchanged_unless_the_engine_would_drop_something(gate, shared_rig):
    for method, path, body in (
        ("GET", "/props", None),
        ("POST", "/tokenize?x=a%20b", {"content": "café"}),
        ("GET", "/nope", None),
    ):
        ours, theirs = (requests.request(method, url + path, json=body) for url in (gate.url, shared_rig.url))
        assert (ours.status_code, ours.content) == (theirs.status_code, theirs.content)

    def complete(path="/v1/completions", **fields):
        return requests.post(gate.url + path, json={"prompt": "a", "max_tokens": 9, **fields})

    assert complete(grammar='root ::= "yes"').json()["choices"][0]["text"] == "yes"
    assert [complete(max_tokens=tokens).status_code for tokens in (1, 5)] == [200, 200], "safe under MTP"
    for unsafe in (
        {"grammar": MINE},
        {"structured_outputs": {"grammar": SHORT}},
    ):
        assert refusal(complete(**unsafe)) == (400, "bad_grammar")
    assert refusal(complete(model="x:short")) == (400, "unsupported")


def test_chunks_come_while_it_generates_and_hanging_up_ends_that(gate, shared_rig):
    engine, endless = Client(shared_rig.url), {"max_tokens": 4000, "ignore_eos": True}

    def generated():
        assert wait_until(lambda: not engine.in_flight(), 30)
        return requests.get(f"{shared_rig.url}/slots").json()[0]["next_token"][0]["n_decoded"]

    with gate.chat(stream=True, **endless) as response:
        assert next(response.iter_lines()).startswith(b"data: ")
    assert generated() < 3900
    body = json.dumps({"messages": HELLO, **endless}).encode()
    with socket.create_connection(("127.0.0.1", int(gate.url.rpartition(":")[2]))) as connection:
        connection.sendall(
            b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)
        )
        assert wait_until(engine.in_flight, 30)
    assert wait_until(lambda: "hung up" in gate.log, 5)
    time.sleep(1.5)  # llama-server looks for a hang-up only after a second without any result, /slots' included
    assert generated() < 3900


@pytest.mark.parametrize(
    ("headers", "code"),
    [
        ({"Origin": "https://other.example"}, "foreign_origin"),
        ({"Origin": "http://127.0.0.1:1"}, "foreign_origin"),
        ({"Origin": "null"}, "foreign_origin"),
        ({"Sec-Fetch-Site": "cross-site"}, "foreign_origin"),
        ({"Host": "rebound.example", "Origin": "http://rebound.example"}, "foreign_host"),
    ],
)
def test_a_web_page_cannot_use_it(gate, headers, code):
    for response in (gate.chat(headers=headers), requests.get(f"{gate.url}/props", headers=headers)):
        assert refusal(response) == (403, code)
        assert "Access-Control-Allow-Origin" not in response.headers


def test_but_an_allowed_one_and_its_own_can(gate):
    allowed = {"Origin": "http://ui.example:3000"}
    for response in (
        requests.options(f"{gate.url}/v1/chat/completions", headers=allowed),
        gate.chat(headers=allowed, stream=True),
    ):
        assert (response.ok, response.headers["Access-Control-Allow-Origin"]) == (True, allowed["Origin"])
    assert gate.chat(headers={"Origin": gate.url}).ok


def test_the_limit_holds_without_a_length_and_after_unpacking(gate):
    url = f"{gate.url}/v1/chat/completions"
    assert requests.post(url, data=iter([b" " * 600_000] * 2)).status_code == 413
    assert (
        requests.post(url, data=gzip.compress(b" " * (9 << 20)), headers={"Content-Encoding": "gzip"}).status_code
        == 413
    )
    for no_json in (b"[" * 90_000, b'{"messages": [{}], "json_schema": {"const": NaN}}'):
        assert refusal(requests.post(url, data=no_json)) == (400, "bad_request")


def test_what_the_engine_cannot_enforce_is_left_out_and_named(gate):
    link = {"type": "string", "format": "uri", "minLength": 1, "maxLength": 2083}
    response = gate.chat(
        "x:no-think", json_schema={"type": "object", "properties": {"link": link}, "required": ["link"]}
    )
    assert '"link"' in message(response)["content"]
    assert response.headers["X-Club-Ignored"] == "schema.maxLength"


def test_stalled_uploads_hold_a_bounded_amount_and_lock_nobody_out(gate):
    packed = gzip.compress(b" " * 900_000)[:-4]
    head = b"POST /v1/messages HTTP/1.1\r\nHost: localhost\r\nContent-Encoding: gzip\r\nContent-Length: 9999\r\n\r\n"
    with ExitStack() as stack:
        for _ in range(8):
            address = ("127.0.0.1", int(gate.url.rpartition(":")[2]))
            stack.enter_context(socket.create_connection(address)).sendall(head + packed)
        assert wait_until(lambda: "too_many_bytes" in gate.log, 10)
        assert gate.chat().ok


def test_no_prompt_reaches_the_log(gate):
    private = [{"role": "user", "content": "quince"}]
    gate.chat("quince", messages=private)
    gate.chat("x:quince", messages=private, grammar="quince")
    requests.get(f"{gate.url}/props?prompt=quince")
    with pytest.raises(openai.BadRequestError, match="quince"):
        gate.client.chat.completions.create(model="x", messages=private, extra_body={"grammar": "root ::= quince"})
    requests.get(f"{gate.url}/last")
    assert wait_until(lambda: "GET /last 404" in gate.log, 5)
    assert "POST /v1/chat/completions 400 bad_grammar" in gate.log
    assert "quince" not in gate.log
