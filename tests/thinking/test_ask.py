import json
import re

import jsonschema
import pytest

from club.settings.values import BUDGET_MESSAGE

from support import current_engine
from support.scripted_model import write_scripted_model
from support.servers import MTP, answering, forward

SHORT = ("--line-limit", 12, "--max-tokens", 400, "--temperature", 0)
SCHEMA = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "maxLength": 9},
        "stars": {"type": "integer", "minimum": 1, "maximum": 5},
    },
    "required": ["city", "stars"],
}


def ask(club, url, *more, code=0):
    return club.json("ask", "Name", "a", "city.", "--url", url, *more, code=code)


@pytest.mark.parametrize("flags", [(), ("--reasoning-format", "none"), ("--reasoning", "off"), ("--no-jinja",)])
def test_thinking_is_read_wherever_the_server_puts_it(club, llama, flags):
    found = ask(club, llama(*MTP, *flags), "--grammar", "goal-approach-edge", *SHORT).json
    assert re.fullmatch(r"GOAL: .+\nAPPROACH: .+\nEDGE: .+\n", found["reasoning"])
    assert found["content"]
    assert found["usage"]["think_tokens"] == len(found["reasoning"]), "this model has a token a byte"
    assert found["usage"]["tokens_per_second"] > 0
    assert 0 < found["usage"]["draft_acceptance"] <= 1


def test_a_pipe_gets_the_answer_alone(club, llama):
    ran = club("ask", "hi", "--url", llama(*MTP), *SHORT)
    assert ran.messages.startswith("PLAN: ")
    assert "PLAN" not in ran.out
    assert re.search(r"\d+ think tokens, 400 in all, .* tokens/s, \d+% of drafts accepted", ran.err)
    assert "cut off" in ran.err


def test_the_system_message_describes_the_grammar_unless_replaced(club, llama):
    real, messages = llama(), []

    def watching(handler, body):
        messages.extend([body["messages"][0]] if body and body.get("stream") else [])
        return forward(real, handler, body)

    with answering(watching) as url:
        for more in ((), ("--system", "Be kind."), ("--system", "")):
            ask(club, url, *SHORT, *more)
    assert "VERDICT" in messages[0]["content"]
    assert [message["content"] for message in messages[1:]] == ["Be kind.", "Name a city."]


def test_budget_and_no_think(club, llama):
    url = llama("--reasoning-budget-message", BUDGET_MESSAGE)
    found = ask(club, url, "--budget", 10, "--max-tokens", 90).json
    assert found["reasoning"][9:] == BUDGET_MESSAGE
    for flag in (["--no-think"], ["--budget", 0]):
        found = ask(club, url, *flag, "--max-tokens", 8).json
        assert (found["reasoning"], len(found["content"])) == ("", 8)
    ran = ask(club, llama(), "--budget", 10, "--max-tokens", 90)
    if current_engine.IS_TESTED:  # it takes the message from the request
        assert ran.json["reasoning"][9:] == BUDGET_MESSAGE
    else:
        assert "without a closing message" in ran.err


def test_what_the_server_silently_ignores_is_an_error(club, llama):
    real = llama()
    with answering(lambda handler, body: forward(real, handler, body and body | {"thinking_budget_tokens": -1})) as url:
        assert ask(club, url, "--budget", 10, "--max-tokens", 200, code=1).error["code"] == "budget_ignored"
    with answering(lambda handler, body: forward(real, handler, body and body | {"grammar": ""})) as url:
        assert ask(club, url, *SHORT, code=1).error["code"] == "grammar_ignored"


@pytest.mark.parametrize(
    ("more", "thinking"), [((*SHORT, "--max-tokens", 600), "PLAN: "), (("--no-think", "--temperature", 0), "")]
)
def test_a_schema_and_a_bounded_think_block_in_one_request(club, llama, more, thinking):
    found = ask(club, llama(*MTP), "--schema", club.write("s.json", json.dumps(SCHEMA).encode("utf-16")), *more).json
    assert found["reasoning"][:6] == thinking
    jsonschema.validate(json.loads(found["content"]), SCHEMA)


def test_an_answer_cut_short_of_its_schema_is_an_error(club, llama):
    ran = ask(club, llama(), "--schema", club.write("s.json", json.dumps(SCHEMA)), "--max-tokens", 20, code=1)
    assert "--max-tokens" in ran.error["hint"]


def test_compare(club, llama):
    url = llama(*MTP)
    found = ask(club, url, "--compare", *SHORT).json
    assert found["free"]["usage"]["think_tokens"] > found["usage"]["think_tokens"]
    assert re.search(
        r"FREE +\| SCRATCHPAD *\n.*\n.* \| PLAN: ", club("ask", "hi", "--url", url, "--compare", *SHORT).out
    )


def test_model_text_cannot_drive_the_terminal(club, llama, tmp_path):
    script = ["a\x1b]0;title\x07", "</think>", "b\x1b[2J\rc\u202e\x9b"]
    url = llama(model=write_scripted_model(tmp_path / "rude.gguf", script))
    for more in ((), ("--compare", "--budget", 50)):
        ran = club("ask", "hi", "--url", url, *more)
        assert not re.search("[\x1b\x07\r\u202e\x9b]", ran.out + ran.err)
        assert r"b\x1b[2J\rc" in ran.out


def test_a_users_grammar_is_converted_for_the_engine(club, llama):
    path = club.write("g.gbnf", 'root ::= my_plan "</think>" "ok"\nmy_plan ::= my_plan "x"\n | "y"')
    assert ask(club, llama(), "--grammar", path, "--max-tokens", 20).json["reasoning"].startswith("y")
    assert "line 1, column 10" in ask(club, llama(), "--grammar", club.write("g.gbnf", "root ::= x"), code=2).said


def test_it_says_when_it_cannot_tell_whether_a_grammar_held(club, llama):
    url = llama()
    by_number = club.write("g.gbnf", 'root ::= <[65]> "</think>" "ok"')
    assert "cannot tell" in ask(club, url, "--grammar", by_number).err
    assert "cannot tell" not in ask(club, url, *SHORT).err


@pytest.mark.parametrize(
    "value",
    [
        {"type": "number", "minimum": 0, "maximum": 1},
        {"type": "string", "format": "date"},
        {"type": "integer", "minimum": -9007199254740991, "maximum": 9007199254740991},
    ],
)
def test_schemas_as_pydantic_and_zod_write_them(club, llama, value):
    schema = {"type": "object", "properties": {"v": value}, "required": ["v"], "additionalProperties": False}
    found = ask(
        club, llama(*MTP), "--schema", club.write("s.json", json.dumps(schema)), *SHORT, "--max-tokens", 700
    ).json
    jsonschema.validate(json.loads(found["content"]), schema)


def test_where_a_plan_cannot_be_continued_a_budget_takes_its_place(club, llama):
    real = llama()

    def like_an_older_server(handler, body):
        return (
            (400, {"error": "unknown field"})
            if body and "continue_final_message" in body
            else forward(real, handler, body)
        )

    with answering(like_an_older_server) as url:
        ran = ask(club, url, "--schema", club.write("s.json", '{"const": 3}'), "--max-tokens", 1100, "--temperature", 0)
    assert (ran.json["thinking"], ran.json["content"].strip()) == ("budget 1000", "3")
    assert "cannot follow a grammar with a schema" in ran.err
