"""club's verdicts and conversions against real llama-server and real xgrammar."""

import os

import pytest

from club.engines import ENGINES
from club.gbnf.ambiguity import explodes
from club.gbnf.dialect import GrammarError
from club.gbnf.emit import emit
from club.gbnf.graph import productive_rules
from club.gbnf.lint import objections
from club.gbnf.match import matches, starts
from club.gbnf.parse import parse
from club.gbnf.recursion import without_left_recursion
from club.thinking.grammars import load_built_in

from support.dialect_table import MISREADS, NO, TABLE, WITHOUT_EQUIVALENT, YES
from support.generated import TEXTS, random_grammar
from support.oracles import llama_oracle, xgrammar_oracle

pytestmark = pytest.mark.slow

GENERATED = int(os.environ.get("GENERATED_GRAMMARS", 120))
LINES = {
    "loop while i<n and a <= b, or i<total": True,
    "1<<k, List<Thing>, </div>, x<t": True,
    "café, 思考": True,
    "x" * 600: True,
    "x" * 601: False,
    **dict.fromkeys(["a </think> b", "<<think>", "<<<think>", "<t<think>", "<tool_call>", "<|im_end|>"], False),
}
REPLIES = {f"PLAN: {line}\nVERDICT: ok\n</think>\n\ncafé": allowed for line, allowed in LINES.items()}
SAMPLES = {
    "scratchpad": "PLAN: é<th\tx\nNOTE: </t\tb\nVERDICT: c\n</think>\n\nü",
    "goal-approach-edge": "GOAL: a\nAPPROACH: <<é\nEDGE: c\n</think>\n\nk",
    "tagline": "Q=code\nM=test\nK=a,é\nR=b\nV=ok\n</think>\n\nk",
}
# llama-server b9222 allocates memory without end on this one.
UNSAFE = {("backward count", "llamacpp")}


def near_misses(text):
    """Each start of the text, and the text with each character dropped or replaced."""
    edits = ("", "\n", "<", "é")
    return [
        changed for at in range(len(text)) for changed in (text[:at], *(text[:at] + e + text[at + 1 :] for e in edits))
    ]


@pytest.fixture(scope="module", params=["llamacpp", "vllm"])
def engine(request, tmp_path_factory):
    texts = [*TEXTS, *REPLIES, *(text for row in TABLE.values() for text in (*(row.accepts or ()), *row.rejects))]
    texts += [text for sample in SAMPLES.values() for text in near_misses(sample)]
    if request.param == "vllm":
        oracle = xgrammar_oracle()
    else:
        oracle = llama_oracle(request.getfixturevalue("engine_program"), tmp_path_factory.mktemp("oracle"), texts)
    with oracle as ask:
        yield ENGINES[request.param].dialect, ask


def is_valid(text, dialect):
    try:
        return not [found for found in objections(parse(text), dialect) if found.severity == "error"]
    except GrammarError:
        return False


@pytest.mark.parametrize("name", TABLE)
def test_the_verdict_and_the_conversion_agree_with_the_engine(engine, name):
    (dialect, ask), row = engine, TABLE[name]
    verdict, texts = getattr(row, dialect.engine), [*(row.accepts or ()), *row.rejects]
    assert is_valid(row.grammar, dialect) == (verdict == YES)
    if (name, dialect.engine) not in UNSAFE:
        found = ask(row.grammar, texts)
        assert (NO if found is None else YES if found == set(row.accepts) else MISREADS) == verdict
    if row.accepts is None:
        return
    grammar = parse(row.grammar).grammar
    assert {text for text in texts if matches(grammar, text)} == set(row.accepts)
    if (name, dialect.engine) in WITHOUT_EQUIVALENT:
        with pytest.raises(GrammarError):
            emit(grammar, dialect)
    else:
        assert is_valid(emit(grammar, dialect), dialect)
        assert ask(emit(grammar, dialect), texts) == set(row.accepts)


def test_generated_grammars(engine):
    dialect, ask = engine
    verdicts = []
    for seed in range(GENERATED):
        text = random_grammar(seed)
        source = parse(text)
        if len(productive_rules(source.grammar)) < len(source.grammar.rules):
            continue
        wanted = {candidate for candidate in TEXTS if matches(source.grammar, candidate)}
        if dialect.engine == "llamacpp" and explodes(without_left_recursion(source.grammar), steps=5, limit=12):
            continue  # the oracle's long tokens make it hang on far less ambiguity than a real vocabulary would
        if dialect.engine == "llamacpp":  # its oracle cannot tell its end mark from one that the grammar allows
            wanted |= {candidate for candidate in TEXTS if starts(source.grammar, candidate + "!")}
        if not objections(source, dialect, only_hazards=True):
            verdicts.append(is_valid(text, dialect))
            assert ask(text, TEXTS) == (wanted if verdicts[-1] else None), text
        assert ask(emit(source.grammar, dialect), TEXTS) == wanted, text
    assert min(verdicts.count(True), verdicts.count(False)) >= GENERATED // 50


def test_the_hardened_line_holds_code_and_any_language_but_no_tag(engine):
    dialect, ask = engine
    sent = emit(load_built_in("scratchpad").source.grammar, dialect)
    assert ask(sent, REPLIES) == {reply for reply, allowed in REPLIES.items() if allowed}


@pytest.mark.parametrize("name", SAMPLES)
def test_built_in_grammars_mean_the_same_to_the_engine(engine, name):
    dialect, ask = engine
    for file in (load_built_in(name), load_built_in(name).as_published()):
        grammar, texts = file.source.grammar, near_misses(SAMPLES[name])
        mark = "!" if dialect.engine == "llamacpp" else None
        wanted = {text for text in texts if matches(grammar, text) or (mark and starts(grammar, text + mark))}
        assert ask(emit(grammar, dialect), texts) == wanted


def test_xgrammar_also_stops_where_the_stop_tokens_spelling_would_complete_the_grammar():
    plan = "GOAL: a\nAPPROACH: b\nEDGE: c\n</think>\n\n"
    sent = emit(load_built_in("goal-approach-edge").source.grammar, ENGINES["vllm"].dialect)
    with xgrammar_oracle("<|im_end|>") as ask:
        assert ask(sent, [plan[:length] for length in range(len(plan) + 1)]) == {plan}
