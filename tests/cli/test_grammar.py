import pytest

GOOD = 'root ::= "PLAN: " line "</think>\\n\\n" answer\nline ::= [^\\n<]{1,50} "\\n"\nanswer ::= [^\\u0000]+\n'


def check(club, text, *more, code=0):
    return club.json("grammar", "check", club.write("g.gbnf", text), *more, code=code).json


def test_a_good_grammar_gets_its_worst_case(club):
    assert check(club, GOOD).items() >= {"problems": [], "max_think_chars": 57}.items()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_file_reads_the_same_however_it_was_saved(club, encoding):
    text = GOOD.replace("PLAN", "IDÉE")
    converted = club("grammar", "convert", club.write("a.gbnf", text), "--engine", "vllm").out
    saved = club.write("b.gbnf", text.replace("\n", " \r\n").encode(encoding))
    assert club("grammar", "convert", saved, "--engine", "vllm").out == converted


def test_errors_are_per_engine_and_convert_mends_them(club):
    text = GOOD.replace("line", "one_line")
    found = check(club, text, code=1)
    [problem] = found["problems"]
    assert problem.items() >= {"severity": "error", "line": 2, "column": 1, "engine": "llamacpp"}.items()
    assert "--engine llamacpp" in found["error"]["hint"]
    assert check(club, text, "--engine", "vllm")["problems"] == []
    converted = club("grammar", "convert", club.home.config / "g.gbnf", "--engine", "llamacpp").out
    assert check(club, converted).items() >= {"problems": [], "max_think_chars": 57}.items()


@pytest.mark.parametrize(
    ("old", "new", "severity", "line", "said"),
    [
        ("{1,50}", "{50,1}", "error", 2, "memory without end"),
        ("{1,50}", "{1,5000}", "error", 2, "silently drop"),
        ('" line "', '" lien "', "error", 1, "Did you mean line?"),
        ("root", "start", "error", 1, "no rule named root"),
        ('"PLAN: "', "'PLAN: '", "error", 1, "double quotes"),
        ("[^\\n<]{1,50}", "line [a]", "error", 2, "left-recursive"),
        ("line ::= ", 'line ::= "a" line "b" | "a" line "c" | ', "warning", 1, "hangs"),
        ("{1,50}", "+", "warning", 2, "The rule line has no length limit"),
        ("\\n<", "\\n", "warning", 2, "The rule line can write </think>"),
        ("[^\\u0000]", "[ -~]", "warning", 3, "ASCII only"),
        ('"PLAN', '"<think>\\nPLAN', "warning", 1, "opened the block already"),
        ("</think>", "", "warning", 1, "never writes </think>"),
        ('"</think>\\n\\n" answer', '("</think>" answer)?', "warning", 1, "can end without"),
    ],
)
def test_each_fault_has_a_place_and_a_fix(club, old, new, severity, line, said):
    problems = check(club, GOOD.replace(old, new), code=int(severity == "error"))["problems"]
    assert [(p["severity"], p["line"]) for p in problems if said in f"{p['message']} {p['fix']}"] == [(severity, line)]


def test_the_published_form_has_all_three_weaknesses(club):
    found = club.json("grammar", "check", "Scratchpad", "--as-published").json
    assert (len(found["problems"]), found["max_think_chars"], found["unbounded_rule"]) == (3, None, "line")
    assert "unbounded, because of the rule line" in club("grammar", "check", "scratchpad", "--as-published").out


@pytest.mark.parametrize("tag", ["Token(248069)", "</think>"])
def test_a_token_may_close_the_block(club, tag):
    engine = "vllm" if "Token" in tag else "llamacpp"
    assert check(club, GOOD.replace('"</think>', f'{tag} "'), "--engine", engine)["max_think_chars"] == 57


def test_convert_refuses_where_there_is_no_equivalent(club):
    ran = club.json("grammar", "convert", club.write("g.gbnf", "root ::= !</think>"), "--engine", "vllm", code=1)
    assert "only by its id" in ran.said


def test_convert_never_overwrites(club):
    path = club.write("g.gbnf", GOOD + "# my notes")
    club("grammar", "convert", path, "--engine", "vllm", "-o", path, code=2)
    assert "my notes" in path.read_text()


def test_list_and_show_credit_the_figures_and_include_the_users_own(club):
    club.write("grammars/Mine.gbnf", "#: summary: my own\n" + GOOD)
    listed = {entry["name"]: entry for entry in club.json("grammar", "list").json["grammars"]}
    assert listed.keys() == {"scratchpad", "goal-approach-edge", "tagline", "mine"}
    assert listed["mine"]["summary"] == "my own"
    out = club("grammar", "show", "tagline", "--engine", "llamacpp").out
    for wanted in (
        "92.7%",
        "Holiday_Purpose_3166",
        "club-3090",
        "--as-published only",
        "curl ",
        "extra_body={'grammar'",
    ):
        assert wanted in out
    assert '"structured_outputs"' in club.json("grammar", "show", "mine").json["curl"]


def test_a_mistyped_name_gets_the_nearest(club):
    assert "Did you mean scratchpad?" in club.json("grammar", "show", "scratchpd", code=2).said
