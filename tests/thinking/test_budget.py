import json

import pytest

from support.cli import sets
from support.rendering import after, command


@pytest.mark.parametrize(
    ("given", "rendered"),
    [("Stop.", "Stop.\n"), ("Stop.\n", "Stop.\n"), (r"\nStop.\n", "\nStop.\n"), ("", None), (" ", None)],
)
def test_a_budget_always_gets_a_message_that_ends_in_a_newline(given, rendered):
    default = after(command("llamacpp/budget"), "--reasoning-budget-message")
    assert default.strip()
    assert default.endswith("\n")
    arguments = command("llamacpp/budget", reasoning_budget_message=given)
    assert after(arguments, "--reasoning-budget") == "1000"
    assert after(arguments, "--reasoning-budget-message") == (rendered or default)
    vllm = json.loads(after(command("vllm/long-text", reasoning_budget_message=given), "--reasoning-config"))
    assert vllm == {"reasoning_end_str": f"{rendered or default}</think>"}


def test_a_budget_of_0_means_off_on_both_engines():
    arguments = command("llamacpp/budget", reasoning_budget=0)
    assert after(arguments, "--reasoning") == "off"
    assert "--reasoning-budget" not in arguments
    assert '{"enable_thinking":false}' in command("vllm/bounded-thinking", reasoning_budget=0)


def test_vllm_has_no_server_side_budget(club):
    assert "thinking_token_budget" in club.json("show", "vllm/long-text", *sets(reasoning_budget=500), code=2).said
    assert "thinking_token_budget" in club("show", "vllm/long-text", env={"CLUB_REASONING_BUDGET": "500"}).err


@pytest.mark.parametrize(
    "arguments",
    [
        ["switch", "llamacpp/bounded-thinking", *sets(reasoning_budget=500)],
        ["render", "llamacpp/budget", *sets(extra_args="--grammar-file g.gbnf")],
        ["ask", "hi", "--budget", "50", "--grammar", "scratchpad"],
        ["ask", "hi", "--budget", "50", "--schema", "s.json"],
    ],
)
def test_a_budget_with_a_grammar_is_refused(club, arguments):
    (club.folder / "s.json").write_text('{"type": "null"}')
    assert "crashes" in club.json(*arguments, code=2).said


@pytest.mark.parametrize("setting", ["extra_args=--reasoning-budget 5", "env=LLAMA_ARG_THINK_BUDGET=5"])
def test_a_budget_cannot_come_in_by_the_back_door(club, setting):
    assert "reasoning_budget" in club.json("render", "llamacpp/bounded-thinking", "--set", setting, code=2).said
