"""Finding out how a model thinks, and fitting grammars to that, with trl's real templates and no server."""

import itertools
import json
from types import SimpleNamespace

import pytest
import yaml

from benchmarks.grammar import REPLIES
from benchmarks.think_formats import OfflineVllm, in_format
from club.backend.labels import spec_of
from club.commands.speed import workloads
from club.engines import ENGINES
from club.engines.think_format import HARMONY, KNOWN_FORMATS, ThinkFormat
from club.errors import BadInput
from club.gates.cache import cache
from club.gates.context import GateContext
from club.gateway.chat.request import read_chat_request
from club.gateway.chat.target import ModelSelector
from club.gateway.chat.translate import translate
from club.gateway.upstreams.upstream import Upstream
from club.gbnf.fast import fast_form
from club.gbnf.free_text import free_text
from club.gbnf.lines import banned_in_a_line
from club.gbnf.match import matches
from club.gbnf.nodes import Grammar
from club.gbnf.parse import parse
from club.stacks.spec import StackSpec
from club.thinking.fitting import grammar_text_for
from club.thinking.grammars import load_built_in
from club.thinking.request import ThinkingMode, ThinkingRequest
from club.variants.metadata.chat_template import read_template

from support.architectures import write_model
from support.gateway import HELLO, TOOLS
from support.rendering import after, command, resolver
from support.templates import TemplateServer
from support.think_templates import SHOWN_BY_THE_MODEL, is_trl_thinker, tokens_of, trl_templates

TEMPLATES = trl_templates()
SCRATCHPAD = load_built_in("scratchpad")
NEED_IMAGES = ("idefics", "llava", "smolvlm")


def server_for(name, engine="vllm", source=None):
    source = source or TEMPLATES[name].read_text()
    server = TemplateServer(source, engine)
    server.token_ids = {tag: number for number, tag in enumerate(sorted(tokens_of(name, source)))}
    server.reply_start = "<think>\nOkay" if name in SHOWN_BY_THE_MODEL else "There are"
    return server


def translated(server, preset, **fields):
    upstream = Upstream(server, StackSpec())
    upstream.fires = True
    mode = ThinkingMode(grammar=SCRATCHPAD) if preset == "scratchpad" else ThinkingMode(think=preset == "think")
    return translate(
        read_chat_request({"messages": HELLO, **fields}), ModelSelector(preset=preset, mode=mode), upstream
    )


def test_every_real_template_is_judged_rightly_before_and_after_the_boot():
    for name, path in TEMPLATES.items():
        if name.startswith(NEED_IMAGES):
            continue
        served = server_for(name).thinking
        assert served.thinks is is_trl_thinker(name), name
        read = read_template(path.read_text())
        if served.thinks and name not in SHOWN_BY_THE_MODEL:  # or `club add` would set up the wrong gates
            assert read.think_format == served.format, name
            assert not served.is_off_by_default or read.switch_option == served.switch.option, name
        else:
            assert read.think_format is None, name


def test_tags_that_club_has_never_seen_are_read_from_the_template():
    source = (
        "{% for m in messages %}<{{ m.role }}>{% if m.reasoning %}<|ponder|>{{ m.reasoning }}<|done|><|say|>{% endif %}"
        "{{ m.content }}{% endfor %}{% if add_generation_prompt %}<assistant>{% endif %}"
    )
    found = server_for("new", source=source).thinking
    assert (found.thinks, found.format) == (True, ThinkFormat("<|ponder|>", "<|done|>", "<|say|>"))


def test_a_template_that_always_closes_the_block_does_not_think():
    assert not server_for("new", source="{{ messages[-1].content }}<bot><think>\n\n</think>\n").thinking.thinks


def test_the_setting_overrides_what_the_template_shows():
    resolved = resolver(think_tags="'Let me see:' [So]").resolve("llamacpp/bounded-thinking")
    server = server_for("llama3", "llamacpp")
    server.think_probe.given_format = StackSpec.from_labels(spec_of(resolved).labels()).think_format
    sent = parse(grammar_text_for(SCRATCHPAD.source.grammar, server)).grammar
    assert matches(sent, "Let me see:PLAN: a[0]\nVERDICT: b\n[So]\nYes")
    assert not matches(sent, "Let me see:PLAN: a[So]\nVERDICT: b\n[So]\nYes")
    ending = after(command("vllm/bounded-thinking", think_tags="<a> </a>"), "--reasoning-config")
    assert json.loads(ending)["reasoning_end_str"].endswith("</a>")
    with pytest.raises(BadInput, match="think_tags"):
        command("vllm/bounded-thinking", think_tags="<a>")


@pytest.mark.parametrize(
    ("name", "preset", "options"),
    [
        ("deepseekv3_v5", "scratchpad", {"thinking": True}),
        ("deepseekv3_v5", "no-think", {"thinking": False}),
        ("mistral_medium_3_5", "think", {"reasoning_effort": "high"}),
        ("glm5_3", "think", {}),
        ("gptoss", "think", {}),
    ],
)
def test_thinking_is_switched_by_the_templates_own_option(name, preset, options):
    sent = translated(server_for(name), preset).body["chat_template_kwargs"]
    assert sent == {"enable_thinking": preset != "no-think", **options}


def test_speed_and_the_cache_gate_use_the_templates_own_option_too(monkeypatch):
    class Sent(Exception):
        pass

    def generate(body, limit_s):
        raise Sent(body["chat_template_kwargs"])

    server = server_for("deepseekv3_v5")
    vars(server).update(generate=generate, status=lambda: None, tokens=lambda _: None)
    off = {"enable_thinking": False, "thinking": False}
    with pytest.raises(Sent) as sent:
        cache(GateContext(server, StackSpec(), SCRATCHPAD))
    assert sent.value.args[0] == off | {"preserve_thinking": True}

    monkeypatch.setattr(workloads, "run_gates", lambda *_: [SimpleNamespace(status="skip")])
    assert [each.fields["chat_template_kwargs"] for each in workloads.workloads_for(server, StackSpec())] == [off, off]


def test_a_model_that_cannot_be_bounded_or_silenced_is_told_why():
    with pytest.raises(BadInput, match="final channel"):
        ThinkingRequest(ThinkingMode(grammar=SCRATCHPAD), server_for("gptoss"))
    assert "final channel" in translated(server_for("gptoss"), "scratchpad").thinking
    assert translated(server_for("gptoss", "llamacpp"), "scratchpad").thinking == "scratchpad"
    assert "cannot turn thinking off" in translated(server_for("olmo3_think"), "no-think").thinking


@pytest.mark.parametrize("closing", ['"</think>\\n\\n"', '</think> "\\n\\n"', '<[248069]> "\\n\\n"'])
@pytest.mark.parametrize("opening", ["", '"<think>\\n"'])
def test_any_spelling_of_qwens_tags_becomes_the_models_own(opening, closing):
    server = server_for("gptoss", "llamacpp")
    server.token_ids = {}
    sent = grammar_text_for(parse(f'root ::= {opening} "Hm" {closing} "Yes"').grammar, server)
    assert matches(parse(sent).grammar, f"{HARMONY.opening}Hm{HARMONY.closing}{HARMONY.answer_opening}Yes")


def test_a_grammar_for_the_answer_alone_closes_a_block_that_cannot_be_switched_off():
    sent = grammar_text_for(parse('root ::= "Yes"').grammar, server_for("olmo3_think", "llamacpp"))
    assert matches(parse(sent).grammar, "</think>Yes")


def test_beside_tools_the_answers_own_opening_is_not_forced():
    def sent(**fields):
        return translated(server_for("muse_glimmer"), "scratchpad", **fields).body["structured_outputs"]

    assert "to=user" in sent()["structural_tag"]
    assert "to=user" not in sent(tools=TOOLS)["structural_tag"]


def test_lines_keep_other_tags_out_and_let_code_through():
    banned = banned_in_a_line(["[/THINK]", "<channel|>"])
    for engine in ENGINES.values():
        grammar = fast_form(SCRATCHPAD.source.grammar, engine.dialect, banned)
        for line, is_allowed in {
            **dict.fromkeys(["a[i][j] <= [[1, 2]]", "1<<k, <char>, x[", "[/path]"], True),
            **dict.fromkeys(["a [/THINK]", "[[/THINK]", "<[/THINK]", "[<channel|>", "</think>", "<|x"], False),
        }.items():
            assert matches(grammar, f"PLAN: {line}\nVERDICT: ok\n</think>\n\nYes") is is_allowed, (engine.name, line)


def test_free_text_takes_tags_that_start_differently():
    excludes = ("<ab", "[a", "[bb")
    grammar = Grammar({"root": free_text(excludes)})
    for text in ("".join(letters) for length in range(5) for letters in itertools.product("<[ab", repeat=length)):
        assert matches(grammar, text) == (not any(word in text for word in excludes)), text


@pytest.mark.slow
@pytest.mark.parametrize("sign", ["<channel|>", "[THINK]"])
def test_real_xgrammar_follows_a_fitted_grammar_and_keeps_the_closing_out_of_a_line(sign):
    marks = KNOWN_FORMATS[sign]
    server = OfflineVllm(marks)
    compiled = server.scratchpad()
    reply = server.encode(in_format(REPLIES["scratchpad"], marks))
    assert compiled.follow(reply).accepted == len(reply)
    early = server.encode(f"{marks.opening}PLAN: none{marks.closing}")
    assert compiled.follow(early).accepted == len(early) - 1


@pytest.mark.parametrize(
    ("name", "options"),
    [("gemma4", None), ("gptoss", None), ("deepseekv3_v5", {"enable_thinking": True, "thinking": True})],
)
def test_an_added_model_gets_the_gates_for_thinking_and_its_own_switch(club, tmp_path, name, options):
    path = write_model(tmp_path / "model.gguf", "hybrid", TEMPLATES[name].read_text())
    variant = club.json("add", path).json["variant"]
    assert "fire" in club.json("show", variant).json["gates"]
    arguments = yaml.safe_load(club("render", variant, "--set", "gpu=none").out)["services"]["engine"]["command"]
    given = json.loads(after(arguments, "--chat-template-kwargs")) if "--chat-template-kwargs" in arguments else None
    assert given == options
