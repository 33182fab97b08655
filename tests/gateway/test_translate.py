"""The tables of docs/gateway.md, for both engines, with no server."""

import pytest
from hypothesis import given, settings, strategies

from benchmarks import qwen
from club.base.progress import Progress
from club.commands.context import Context
from club.engines.client import Client
from club.gateway.chat.request import read_chat_request
from club.gateway.chat.translate import translate
from club.gateway.proxy.models import Models, Presets
from club.gateway.refusal import Refusal
from club.gateway.upstreams.upstream import Upstream
from club.gateway.upstreams.variants import Variants
from club.stacks.spec import StackSpec
from club.thinking.effort import DEFAULT_PRESETS, template_levels

from support.gateway import FORMAT, HELLO, MINE, TOOLS
from support.qwen import template_file
from support.rendering import EMPTY_HOME
from support.templates import TemplateServer, translation_for, upstream_for

OFF = {"chat_template_kwargs": {"enable_thinking": False}}
ON = {"enable_thinking": True}
FORCED = {"tools": TOOLS, "tool_choice": "required"}
REGEX = {"structured_outputs": {"regex": "a+"}}
CONTINUED = {"messages": [*HELLO, {"role": "assistant", "content": "Well"}]}
MODELS = Models(Presets(EMPTY_HOME), Variants(Context(EMPTY_HOME, None, Progress()), ()), DEFAULT_PRESETS)


def translated(engine, model, fields, fires=True, plans=True, budget=None, levels=()):
    upstream = Upstream(TemplateServer(qwen.chat_template(), engine), StackSpec(budget=budget))
    upstream.fires = fires
    upstream.plans = plans
    upstream.effort_levels = list(levels)
    chat = read_chat_request({"messages": HELLO, **fields})
    selector = MODELS.with_effort(MODELS.read(model, upstream.names, may_switch=False), chat.thinking.effort)
    return translate(chat, selector, upstream)


def outcome(*arguments, **stack):
    """What was applied, with a ! where that comes with a reason; or the code of the refusal."""
    try:
        label, _, reason = translated(*arguments, **stack).thinking.partition(";")
    except Refusal as refusal:
        return refusal.code
    return f"{label}!" if reason else label


@pytest.mark.parametrize(
    ("model", "fields", "on_llamacpp", "on_vllm"),
    [
        ("x", {}, "default", "default"),
        ("x", ON, "on", "on"),
        ("x:think", {}, "on", "on"),
        ("x:think", {"response_format": FORMAT}, "on", "off!"),
        ("x", {"reasoning_effort": "minimal"}, "budget-1000", "budget-1000"),
        ("x", {"reasoning": {"effort": "medium"}}, "budget-4000", "budget-4000"),
        ("x", {"think": "xhigh"}, "on", "on"),
        ("x", {"reasoning_effort": "lots"}, "bad_request", "bad_request"),
        ("x:no-think", {"reasoning_effort": "high", "thinking": {"type": "adaptive"}}, "off", "off"),
        ("x:tagline", {"reasoning": {"max_tokens": 9}}, "budget-9!", "budget-9!"),
        ("x", {"response_format": FORMAT, "thinking": {"type": "enabled", "budget_tokens": 9}}, "budget-9", "off!"),
        ("x:no-think", {}, "off", "off"),
        ("x:budget-5", {}, "budget-5", "budget-5"),
        ("x:tagline", {}, "tagline", "tagline"),
        ("x:tagline", {"tools": TOOLS}, "tagline", "tagline"),
        ("x:tagline", FORCED, "tagline", "off!"),
        ("x:tagline", {"tools": TOOLS, "n": 2}, "budget-1000!", "tagline"),
        ("x:tagline", {"response_format": FORMAT}, "tagline", "tagline"),
        ("x:tagline", {"thinking_token_budget": 7}, "budget-7!", "budget-7!"),
        ("x:tagline", OFF, "off!", "off!"),
        ("x:tagline", CONTINUED, "default!", "tagline"),
        ("x:tagline", {**CONTINUED, "continue_final_message": True}, "default!", "default!"),
        ("x:tagline", REGEX, "unsupported", "off!"),
        ("x", {"grammar": MINE}, "grammar", "grammar"),
        ("x", {"grammar": 'root ::= "a"'}, "off!", "off!"),
        ("x", {"grammar": MINE, "tools": TOOLS}, "grammar!", "grammar"),
        ("x", {"grammar": MINE, **FORCED}, "grammar!", "grammar_with_tools"),
        ("x", {"grammar": MINE, "reasoning_budget": 5}, "budget_with_grammar", "budget_with_grammar"),
        ("x", {"grammar": MINE, **OFF}, "grammar_without_thinking", "grammar_without_thinking"),
        ("x", {"grammar": "root ::= missing"}, "bad_grammar", "bad_grammar"),
        ("x", {"response_format": FORMAT}, "default", "off!"),
        ("x:think", {"response_format": FORMAT, "tools": TOOLS}, "on", "on"),
        ("x:budget-5", {"response_format": FORMAT, "tools": TOOLS}, "budget-5", "budget-5"),
        ("x:tagline", {"response_format": FORMAT, "tools": TOOLS}, "tagline", "tagline"),
        ("x:think", {"response_format": FORMAT, **FORCED}, "on", "off!"),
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
    assert translated(engine, "x", {"guided_grammar": MINE}).body.keys() - usual == {grammar_key}
    assert translated(engine, "x", {"reasoning_budget": 5}).body.keys() - usual == {budget_key}


@pytest.mark.parametrize(("fields", "ignored"), [({"tools": TOOLS}, []), (OFF, ["chat_template_kwargs"])])
def test_a_server_that_refuses_template_options_gets_none(fields, ignored):
    upstream = upstream_for(qwen.chat_template())
    upstream.client.takes_template_options = False
    translation = translation_for(upstream, {"messages": HELLO, **fields})
    assert "chat_template_kwargs" not in translation.body
    assert translation.ignored == ignored


def test_without_plan_then_answer_a_preset_gives_way_to_a_budget():
    assert outcome("llamacpp", "x:tagline", {"tools": TOOLS}, plans=False) == "budget-1000!"
    assert outcome("llamacpp", "x", {"grammar": MINE, "tools": TOOLS}, plans=False) == "grammar_with_tools"


@pytest.mark.parametrize(
    "fields",
    [
        {"reasoning_effort": "none"},
        {"reasoning": {"effort": "none"}},
        {"reasoning": {"enabled": False}},
        {"thinking": {"type": "disabled"}},
        {"thinking": False},
        {"think": False},
        {"thinking_budget": 0},
        {"chat_template_kwargs": {"thinking": False}},
    ],
)
def test_every_spelling_of_off(fields):
    body = translated("vllm", "x:tagline", fields).body
    assert body["chat_template_kwargs"]["enable_thinking"] is False
    assert body.keys() == {"model", "messages", "chat_template_kwargs"}


@pytest.mark.parametrize(
    "earlier",
    [
        {"content": "Hi", "reasoning": "Plan"},
        {"content": "Hi", "reasoning": "Plan", "reasoning_content": "Plan"},
        {"content": "Hi", "reasoning_details": [{"type": "reasoning.text", "text": "Plan"}]},
        {"content": "Hi", "thinking_blocks": [{"type": "thinking", "thinking": "Plan"}]},
        {"content": [{"type": "thinking", "thinking": "Plan"}, {"type": "text", "text": "Hi"}]},
        {"content": "<think>\nPlan\n</think>\n\nHi"},
    ],
)
def test_every_spelling_of_earlier_thinking_reaches_the_prompt_once(earlier):
    body = translated("vllm", "x", {"messages": [*HELLO, {"role": "assistant", **earlier}, *HELLO]}).body
    assert "assistant\n<think>\nPlan\n</think>\n\nHi<|im_end|>" in prompt(body)


def prompt(body):
    return TemplateServer(qwen.chat_template()).prompt(body)


_INPUTS = strategies.lists(strategies.sampled_from(["user", "system", "developer", "tool"]), min_size=1, max_size=3)


@settings(max_examples=40)
@given(
    strategies.lists(strategies.sampled_from(["system", "developer"]), max_size=2),
    strategies.lists(_INPUTS, max_size=3),
)
def test_a_longer_conversation_starts_with_the_same_prompt(leading, turns):
    messages = [*({"role": role, "content": role} for role in leading), *HELLO]
    for roles in turns:
        before = prompt(translated("vllm", "x:tagline", {"messages": messages}).body)
        messages = [*messages, {"role": "assistant", "content": "Hi", "reasoning": "Plan"}]
        messages += [{"role": role, "content": role} for role in roles]
        assert prompt(translated("vllm", "x:tagline", {"messages": messages}).body).startswith(before + "Plan")


@pytest.mark.parametrize(
    ("model", "level", "sent"), [("x", "high", "xhigh"), ("x", "minimal", "low"), ("x:tagline", "low", None)]
)
def test_effort_reaches_a_template_that_reads_it_as_a_level_that_it_accepts(model, level, sent):
    body = translated("vllm", model, {"reasoning_effort": level}, levels=["low", "medium", "xhigh"]).body
    assert (body["chat_template_kwargs"].get("reasoning_effort"), body.get("reasoning_effort")) == (sent, None)


@pytest.mark.parametrize(("template", "levels"), [("qwen3_6", []), ("qwen3_8", ["low", "medium", "xhigh"])])
def test_a_templates_levels_are_found_by_asking_the_server(llama, template, levels):
    assert template_levels(Client(llama("--chat-template-file", template_file(template)))) == levels


@pytest.mark.parametrize("limit", [0, 1, 1.0, 1.5, True])
def test_a_reply_is_never_short_enough_to_crash_llamacpp(limit):
    assert translated("llamacpp", "x", {"max_tokens": limit}).body["max_tokens"] == 2


@pytest.mark.parametrize(
    ("model", "base", "preset"),
    [
        ("Qwen:latest", "qwen", None),
        ("qwen:27b-q4_K_M:tagline", "qwen", "tagline"),
        ("hf.co/org/repo:UD-Q4_K_XL", "hf.co/org/repo:ud-q4_k_xl", None),
        ("tagline", "", "tagline"),
        ("vllm/minimal:think", "vllm/minimal", "think"),
    ],
)
def test_names_as_clients_have_saved_them(model, base, preset):
    selector = MODELS.read(model, ["qwen"], may_switch=False)
    assert (selector.base, selector.preset) == (base, preset)


@pytest.mark.parametrize("model", ["qwen:lates", "qwen:budget", "qwen:27b:taglin"])
def test_a_mistyped_preset_is_an_error(model):
    assert outcome("vllm", model, {}) == "model_not_found"
