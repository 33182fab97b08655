"""The tables of docs/gateway.md, for both engines, with no server."""

import pytest

from club.engines import ENGINES
from club.engines.client import Client
from club.gateway.chat.request import read_chat_request
from club.gateway.chat.translate import translate
from club.gateway.proxy.models import Models
from club.gateway.proxy.upstream import Upstream
from club.gateway.refusal import Refusal
from club.stacks.spec import StackSpec

from support.gateway import FORMAT, HELLO, MINE, TOOLS
from support.rendering import EMPTY_HOME

OFF = {"chat_template_kwargs": {"enable_thinking": False}}
ON = {"enable_thinking": True}
FORCED = {"tools": TOOLS, "tool_choice": "required"}
REGEX = {"structured_outputs": {"regex": "a+"}}
CONTINUED = {"messages": [*HELLO, {"role": "assistant", "content": "Well"}]}


class KnownServer(Client):
    """Has the answers that a real server gives for Qwen3.6."""

    models = ({"id": "qwen"},)
    close_token = 248069
    takes_token_limits = True


def translated(engine, model, fields, fires=True, budget=None):
    upstream = Upstream(KnownServer("http://unused", None, ENGINES[engine]), StackSpec(budget=budget))
    upstream.fires = fires
    selector = Models(EMPTY_HOME).read(model, upstream.names, may_switch=False)
    return translate(read_chat_request({"messages": HELLO, **fields}), selector, upstream)


def outcome(*arguments, **stack):
    """What was applied, with a ! where that comes with a reason; or the code of the refusal."""
    try:
        label, _, reason = translated(*arguments, **stack)[1].partition(";")
    except Refusal as refusal:
        return refusal.code
    return f"{label}!" if reason else label


@pytest.mark.parametrize(
    ("model", "fields", "on_llamacpp", "on_vllm"),
    [
        ("x", {}, "default", "default"),
        ("x", ON, "on", "on"),
        ("x:no-think", {}, "off", "off"),
        ("x:budget-5", {}, "budget-5", "budget-5"),
        ("x:tagline", {}, "tagline", "tagline"),
        ("x:tagline", {"tools": TOOLS}, "budget-1000!", "tagline"),
        ("x:tagline", FORCED, "budget-1000!", "off!"),
        ("x:tagline", {"response_format": FORMAT}, "tagline", "tagline"),
        ("x:tagline", {"thinking_token_budget": 7}, "budget-7!", "budget-7!"),
        ("x:tagline", OFF, "off!", "off!"),
        ("x:tagline", CONTINUED, "default!", "default!"),
        ("x:tagline", REGEX, "unsupported", "off!"),
        ("x", {"grammar": MINE}, "grammar", "grammar"),
        ("x", {"grammar": 'root ::= "a"'}, "off!", "off!"),
        ("x", {"grammar": MINE, "tools": TOOLS}, "grammar_with_tools", "grammar"),
        ("x", {"grammar": MINE, **FORCED}, "grammar_with_tools", "grammar_with_tools"),
        ("x", {"grammar": MINE, "reasoning_budget": 5}, "budget_with_grammar", "budget_with_grammar"),
        ("x", {"grammar": MINE, **OFF}, "grammar_without_thinking", "grammar_without_thinking"),
        ("x", {"grammar": "root ::= missing"}, "bad_grammar", "bad_grammar"),
        ("x", {"response_format": FORMAT}, "default", "off!"),
        ("x", {"response_format": FORMAT, **ON}, "on", "thinking_with_constraint"),
        ("x", {"response_format": FORMAT, "reasoning_budget": 5}, "budget-5", "budget_with_constraint"),
    ],
)
def test_each_combination(model, fields, on_llamacpp, on_vllm):
    assert (outcome("llamacpp", model, fields), outcome("vllm", model, fields)) == (on_llamacpp, on_vllm)


@pytest.mark.parametrize(
    ("stack", "preset", "own"),
    [({"fires": False}, "budget-1000!", "grammar_does_not_fire"), ({"budget": 9}, "budget-9!", "budget_with_grammar")],
)
def test_on_a_stack_that_takes_no_grammar(stack, preset, own):
    assert outcome("llamacpp", "x:tagline", {}, **stack) == preset
    assert outcome("llamacpp", "x", {"grammar": MINE}, **stack) == own


@pytest.mark.parametrize(
    ("engine", "grammar_key", "budget_key"),
    [("llamacpp", "grammar", "thinking_budget_tokens"), ("vllm", "structured_outputs", "thinking_token_budget")],
)
def test_fields_arrive_in_the_engines_own_spelling(engine, grammar_key, budget_key):
    usual = {"model", "messages", "chat_template_kwargs"}
    assert translated(engine, "x", {"guided_grammar": MINE})[0].keys() - usual == {grammar_key}
    assert translated(engine, "x", {"reasoning_budget": 5})[0].keys() - usual == {budget_key}
