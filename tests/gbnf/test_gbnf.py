"""The toolkit against brute force, against garbage, and at its limits."""

import pytest
from hypothesis import given, settings, strategies as st

from club.engines import ENGINES
from club.gbnf import match
from club.gbnf.bound import Unbounded, longest
from club.gbnf.contains import rule_containing
from club.gbnf.dialect import GrammarError
from club.gbnf.emit import emit
from club.gbnf.graph import productive_rules
from club.gbnf.lint import objections
from club.gbnf.match import matches, starts
from club.gbnf.nodes import CLOSE_TAG, Text
from club.gbnf.parse import parse
from club.gbnf.source import MAX_CHARS, MAX_NESTING, MAX_REPEAT
from club.gbnf.think import split
from club.gbnf.tighten import tighten
from club.gbnf.weaknesses import assess
from club.thinking.grammars import load_built_in

from support.generated import TEXTS, language, random_grammar

DIALECTS = [engine.dialect for engine in ENGINES.values()]
BUILT_IN = ["scratchpad", "goal-approach-edge", "tagline"]


def generated(count):
    grammars = (parse(random_grammar(seed)).grammar for seed in range(count))
    return [grammar for grammar in grammars if "root" in productive_rules(grammar)]


def everything(text):
    """Puts a grammar through every tool."""
    source = parse(text)
    assessment = assess(source)
    for dialect in DIALECTS:
        objections(source, dialect)
        converted = parse(emit(source.grammar, dialect))
        assert not [found for found in objections(converted, dialect) if found.severity == "error"]
    assert isinstance(longest(tighten(source.grammar, 60, 320)), int)
    matches(source.grammar, "ab")
    return assessment


@pytest.mark.slow
def test_matching_converting_and_measuring_agree_with_brute_force():
    for grammar in generated(80):
        texts = language(grammar)
        assert {text for text in TEXTS if matches(grammar, text)} == texts
        assert all(starts(grammar, text[:-1]) for text in sorted(texts)[:10])
        for dialect in DIALECTS:
            assert language(parse(emit(grammar, dialect)).grammar) == texts
        assert language(tighten(grammar, 3, 4)) <= texts
        bound = longest(grammar)
        if isinstance(bound, int) and bound <= 4:
            assert bound == max(map(len, texts))
        assert isinstance(bound, Unbounded) or bound >= max(map(len, texts), default=0)
        if any("ab" in text for text in texts):
            assert rule_containing(grammar, "ab")
        elif isinstance(bound, int) and bound <= 4:
            assert not rule_containing(grammar, "ab")


def test_the_think_block_is_all_that_can_come_before_the_first_tag():
    def swapping(old, new):
        return lambda node: Text(node.value.replace(old, new)) if isinstance(node, Text) else node

    for seed in range(80):
        text = random_grammar(seed).replace('"-"', '"@"').replace("[^a!]", "[b]").replace(".", "[a]")
        grammar = parse(text).grammar
        halves, texts = split(grammar.rewritten(swapping("@", CLOSE_TAG))), language(grammar, "ab-@")
        closed = {text for text in texts if "@" in text}
        if halves is None:
            assert not closed
            continue
        assert {text.partition("@")[0] for text in closed} <= language(halves.think)
        assert all(starts(grammar, before + "@") for before in sorted(language(halves.think))[:8]), text
        assert (language(halves.unclosed) if halves.unclosed else set()) == texts - closed
        answers = language(halves.answer.rewritten(swapping(CLOSE_TAG, "@")), "ab-@")
        assert {text.partition("@")[2] for text in closed} <= answers


FRAGMENTS = [
    *(
        "root",
        " x",
        "::=",
        " ",
        "\n",
        "\r",
        '"',
        '"a"',
        '"</think>"',
        "[",
        "]",
        "[a-z]",
        "^",
        "-",
        "\\",
        "\\x",
        "\\u00",
    ),
    *("(", ")", "(=", "|", "*", "+", "?", "{", "}", ",", "{2,3}", "{2500}", "9", ".", "<", ">", "!", "#", "é", "\0"),
    *("Token(", "Token(1)", "</think>", "\nx ::= ", "\nroot ::= "),
]


@settings(max_examples=600)
@given(st.one_of(st.text(), st.lists(st.sampled_from(FRAGMENTS), max_size=14).map(lambda p: "root ::= " + "".join(p))))
def test_any_text_is_a_grammar_or_gets_a_located_error(text):
    try:
        everything(text)
    except GrammarError as error:
        findings = error.findings
    else:
        findings = []
    for finding in findings:
        assert 1 <= finding.line <= text.count("\n") + 1
        assert finding.column >= 1
        assert finding.fix


@pytest.mark.parametrize(
    "text",
    [
        "root ::= " + "(" * (MAX_NESTING + 1) + '"a"' + ")" * (MAX_NESTING + 1),
        "root ::= " + "(" * 500_000,
        'root ::= "a"' + "?" * 500_000,
        f'root ::= "a"{{1,{MAX_REPEAT + 1}}}',
        'root ::= "a"{' + "9" * 100_000 + "}",
        'root ::= "' + "a" * MAX_CHARS + '"',
    ],
    ids=["nesting", "parentheses", "stacked", "count", "digits", "size"],
)
def test_past_a_limit_it_is_refused(text):
    with pytest.raises(GrammarError, match="over the limit"):
        parse(text)


@pytest.mark.slow
def test_at_the_limits_nothing_overflows():
    nested = '"</think>"'
    for _ in range(MAX_NESTING):
        nested = f'("a" {nested}{{0,3}} "b" | "c")'
    assert everything(f"root ::= {nested}").max_think_chars > 0
    assert everything(f'root ::= [a-z]{{1,{MAX_REPEAT}}} "</think>"').max_think_chars == MAX_REPEAT
    assert everything("root ::= " + '("a" | "</think>") ' * 2000).max_think_chars == 2000


@pytest.mark.slow
def test_a_megabyte_of_chained_rules():
    count = 12_000
    rules = "".join(f'rule-{n} ::= "{"a" * 60}" rule-{n + 1} | "b"\n' for n in range(count))
    text = f'root ::= rule-0 "</think>"\n{rules}rule-{count} ::= "c"'
    assert len(text) > 1_000_000
    assert everything(text).max_think_chars == 60 * count + 1


@pytest.mark.slow
def test_rules_that_double_take_no_exponential_time():
    rules = "".join(f"r{n} ::= r{n + 1} r{n + 1} | r{n + 1}\n" for n in range(200))
    assert everything(f'root ::= r0 "</think>"\n{rules}r200 ::= "a"').max_think_chars == 10**15


@pytest.mark.parametrize(
    "rules",
    [
        'root ::= [a-z ] root | ""',
        "root ::= [a-z ] root?",
        'root ::= line line\nline ::= char line | ""\nchar ::= [a-z ]',
        'root ::= root [a-z ] | ""',
        "root ::= ([a-z ]*)*",
    ],
)
def test_a_long_reply_matches_in_linear_work(rules, monkeypatch):
    monkeypatch.setattr(match, "MAX_STEPS", 30 * 100_000)
    reply = "lorem ipsum dolor " * 5600
    assert matches(parse(rules).grammar, reply)


def test_hopeless_ambiguity_ends_with_a_message(monkeypatch):
    monkeypatch.setattr(match, "MAX_STEPS", 100_000)
    with pytest.raises(GrammarError, match="too ambiguous"):
        matches(parse('root ::= root root | "a"').grammar, "a" * 100_000)


@pytest.mark.parametrize("name", BUILT_IN)
def test_built_in_grammars_are_hardened(name):
    source = load_built_in(name).source
    assessment = assess(source)
    assert assessment.warnings == []
    assert assessment.max_think_chars
    assert not [found for dialect in DIALECTS for found in objections(source, dialect)]
    for tag in ("<think>", "</think>", "<tool_call>", "</tool_call>", "<tool_response>", "<|im_end|>", "<tts_pad>"):
        assert rule_containing(split(source.grammar).think, tag) is None


@pytest.mark.parametrize(
    ("name", "think", "hardened", "published"),
    [
        ("scratchpad", "PLAN: a\n" + "NOTE: b\n" * 15 + "VERDICT: c\n", True, True),
        ("scratchpad", "PLAN: a\n" + "NOTE: b\n" * 16 + "VERDICT: c\n", False, False),
        ("scratchpad", f"PLAN: {'a' * 2000}\nVERDICT: c\n", False, True),
        ("goal-approach-edge", "GOAL: i<n\nAPPROACH: a <= b\nEDGE: 空\n", True, True),
        ("goal-approach-edge", "GOAL: a</think>\nAPPROACH: b\nEDGE: c\n", False, True),
        ("tagline", "Q=code\nM=test\nK=sort,two_ptr\nR=list\nV=done\n", True, True),
        ("tagline", "Q=code\nM=test\nK=tri,fusão\nR=列表\nV=done\n", True, False),
        ("tagline", "Q=code\nM=test\nK=a,b,c,d,e,f\nR=list\nV=done\n", False, False),
        ("tagline", f"Q=code\nM=test\nK={'a' * 20}\nR=list\nV=done\n", False, False),
    ],
)
def test_hardened_and_published_languages(name, think, hardened, published):
    file = load_built_in(name)
    assert matches(file.source.grammar, f"{think}</think>\n\ncafé") is hardened
    assert matches(file.as_published().source.grammar, f"{think}</think>\n\nok") is published
    assert not matches(file.as_published().source.grammar, f"{think}</think>\n\ncafé")


@pytest.mark.parametrize("limit", [10, 5000])
def test_the_line_limit_is_settable(limit):
    file = load_built_in("scratchpad").with_line_limit(limit)
    assert matches(file.source.grammar, f"PLAN: {'x' * limit}\nVERDICT: c\n</think>\n\nok")
    assert not matches(file.source.grammar, f"PLAN: {'x' * (limit + 1)}\nVERDICT: c\n</think>\n\nok")
    assert not [found for dialect in DIALECTS for found in objections(file.source, dialect)]
