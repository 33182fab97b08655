"""What vLLM is sent: its shape, and what real xgrammar makes of it on Qwen3.6's vocabulary."""

import itertools
import json
import re

import pytest

from benchmarks import qwen
from benchmarks.grammar import REPLIES, as_sent
from benchmarks.masks import CompiledGrammar
from club.engines import ENGINES
from club.gbnf.cost import slow_shapes
from club.gbnf.dialect import GrammarError
from club.gbnf.emit import emit
from club.gbnf.fast import fast_form, without_token_limits
from club.gbnf.free_text import free_text
from club.gbnf.match import matches
from club.gbnf.nodes import Grammar
from club.gbnf.parse import parse
from club.gbnf.weaknesses import think_limit
from club.thinking.grammars import load_built_in

from support.tools import ROOT

VLLM, LLAMACPP = ENGINES["vllm"].dialect, ENGINES["llamacpp"].dialect
SCRATCHPAD = load_built_in("scratchpad")
LINES = {
    "loop while i<n and j < m, or a <= b": True,
    "1<<k, List<Thing>, </div>, x<t, x <": True,
    "café, 思考, 🙂": True,
    "word " * 140: True,
    **dict.fromkeys(["a </think> b", "<<think>", "<t<think>", "<tool_call>", "</tool_call>", "a <|b"], False),
}


def reply(line):
    return f"PLAN: {line}\nVERDICT: ok\n</think>\n\ncafé"


@pytest.fixture(scope="module")
def compiled():
    return CompiledGrammar(as_sent(SCRATCHPAD))


@pytest.mark.parametrize("name", REPLIES)
def test_no_built_in_grammar_reaches_vllm_in_a_slow_shape(name):
    sent = as_sent(load_built_in(name))
    assert slow_shapes(parse(sent), "vllm") == []
    assert max(map(int, re.findall(r"\{\d+,(\d+)\}", sent)), default=0) <= 18
    assert CompiledGrammar(sent).allows(REPLIES[name])


@pytest.mark.parametrize(("limit", "tokens"), [(1, 1), (12, 3), (600, 150), (5000, 1250)])
def test_the_line_limit_becomes_a_limit_in_tokens(limit, tokens):
    assert f"line-text[max_tokens={tokens}] ::= TagDispatch(" in as_sent(SCRATCHPAD.with_line_limit(limit))


def test_the_engine_and_the_matcher_agree_on_what_a_line_may_hold(compiled):
    form = fast_form(SCRATCHPAD.source.grammar, VLLM)
    assert {line: compiled.allows(reply(line)) for line in LINES} == LINES
    assert {line: matches(form, reply(line)) for line in LINES} == LINES


@pytest.mark.parametrize("token", [" word", " <", " </", " <<"])
def test_no_run_of_tokens_outlasts_the_limit(compiled, token):
    """xgrammar lets a rule run past its limit for as long as it cannot end, as it could not in the middle of a tag."""
    tokens = qwen.encode("PLAN:") + qwen.encode(token) * 400
    assert 150 <= compiled.follow(tokens).accepted <= 153


def test_the_longest_think_block_is_within_what_check_says(compiled):
    line = " word" * 150 + "\n"
    think = qwen.encode(f"PLAN:{line}" + f"NOTE:{line}" * 15 + f"VERDICT:{line}")
    assert compiled.follow(think).accepted == len(think)
    assert len(think) <= think_limit(fast_form(SCRATCHPAD.source.grammar, VLLM)).max_think_tokens < len(think) * 1.05


def test_free_text_is_every_text_without_the_strings():
    excludes = ("c", "<ab", "<aab", "<b")
    grammar = Grammar({"root": free_text(excludes)})
    for text in ("".join(letters) for length in range(6) for letters in itertools.product("<abc", repeat=length)):
        assert matches(grammar, text) == (not any(word in text for word in excludes)), text


@pytest.mark.parametrize("excludes", ['"ab", "ba"', '"<a<"', '""', f'"<{"a" * 99}"'])
def test_other_excluded_strings_get_a_message(excludes):
    with pytest.raises(GrammarError, match="cannot read a TagDispatch"):
        parse(f"root ::= TagDispatch(excludes=({excludes}))")


def test_a_users_copy_of_the_line_rules_is_recognised_and_a_changed_one_is_not():
    renamed = SCRATCHPAD.rules_text.replace("char", "ch").replace("no-tag", "safe").replace("line", "row")
    assert "row-text[max_tokens=150]" in emit(fast_form(parse(renamed).grammar, VLLM), VLLM)
    for old, new in (('"t" [^\\n<s]', '"t" [^\\n<]'), ("char{1,600}", '"- " char{1,600}')):
        grammar = parse(SCRATCHPAD.rules_text.replace(old, new)).grammar
        assert fast_form(grammar, VLLM) is grammar


def test_the_vllm_form_converts_back_for_llamacpp():
    for_vllm = parse(emit(fast_form(SCRATCHPAD.source.grammar, VLLM), VLLM)).grammar
    back = parse(emit(fast_form(for_vllm, LLAMACPP), LLAMACPP)).grammar
    assert [matches(back, reply(line)) for line in ("x" * 600, "x" * 601, "<tool_call>")] == [True, False, False]
    assert "max_tokens" not in emit(without_token_limits(for_vllm), VLLM)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ('([^\\n<] | "<" [^/]){1,600}', "end after any letter"),
        ('ch+\nch ::= [^\\n<] | "<" [^/]', "end after any letter"),
        ('([^\\n ]+ " "?){1,50}', "end after any letter"),
        ("[a-z ]{1,600}", "seconds to compile"),
        ("[^\\n<]{1,600}", None),
        ("ch{1,600}\nch ::= [^\\n<]", None),
        ("([a-z] | [0-9])+", None),
        ('word (" " word){0,50}\nword ::= [^\\n ]+', None),
    ],
)
def test_a_slow_shape_is_found_with_its_line(line, said):
    found = slow_shapes(parse(f'root ::= line "</think>"\nline ::= {line}'), "vllm")
    assert [(finding.line, said in finding.message) for finding in found] == ([(2, True)] if said else [])


def test_check_warns_of_a_slow_file_and_its_fix_works(club):
    path = club.write("mine.gbnf", SCRATCHPAD.rules_text)
    [problem] = club.json("grammar", "check", path).json["problems"]
    assert (problem["severity"], problem["engine"]) == ("warning", "vllm")
    assert SCRATCHPAD.rules_text.splitlines()[problem["line"] - 1].startswith("line ::=")
    converted = club.write("fast.gbnf", club("grammar", "convert", path, "--engine", "vllm").out)
    assert club.json("grammar", "check", converted, "--engine", "vllm").json["problems"] == []
    assert "2,672 tokens on vLLM" in club("grammar", "check", "scratchpad").out
    assert "max_tokens=150" in club.json("grammar", "show", "scratchpad", "--engine", "vllm").json["curl"]


def test_every_recorded_gate_request_is_in_a_fast_shape():
    recorded = (ROOT / "tests/recordings/vllm-in-reasoning-drafting.json").read_text()
    requests = [exchange["request"] or {} for exchange in json.loads(recorded)["exchanges"]]
    grammars = [found for request in requests if (found := request.get("structured_outputs", {}).get("grammar"))]
    assert sum("VERDICT" in grammar for grammar in grammars) >= 3
    assert [found for grammar in grammars for found in slow_shapes(parse(grammar), "vllm")] == []
