"""The user's own prompts: reading them, judging the answers, and whole runs."""

import json
import re
import threading
import time

import pytest

from club.base.progress import Progress
from club.commands.bench.final_answer import is_right
from club.commands.bench.prompts import MAX_PROMPTS, read_prompts
from club.errors import BadInput

from support.scripted_model import write_scripted_model
from support.servers import answering, forward, serving

ANSWER = "Six sevens:\n  | <b>x</b> \x1b[2J\nAnswer: 42"


def read(tmp_path, text, name="mine.txt", progress=None):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_prompts(tmp_path / name, progress or Progress())


def lines(*rows):
    return "\n".join(map(json.dumps, rows))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "windows-1252"])
@pytest.mark.parametrize(
    ("text", "questions"),
    [
        ("Café? \n\nTwo\t\n", ["Café?", "Two"]),
        ("---\nCafé?\n\n  indented\n--- \nTwo\n---\n", ["Café?\n\n  indented", "Two"]),
        ('{"prompt": "Café?"}\n\n{"Question": "Two"}', ["Café?", "Two"]),
        ('[\n  {\n    "prompt": "Café?"\n  },\n  "Two"\n]\n', ["Café?", "Two"]),
        ('{\n  "prompt": "Café?"\n}\n{"prompt": "Two"},\n', ["Café?", "Two"]),
    ],
)
def test_each_form_as_editors_save_it(tmp_path, text, questions, encoding):
    prompts = read(tmp_path, text.replace("\n", "\r\n").encode(encoding))
    assert [(prompt.key, prompt.question) for prompt in prompts] == [("mine/1", questions[0]), ("mine/2", questions[1])]


def test_the_fields_of_a_line(tmp_path):
    events = []
    text = lines(
        {"id": 7, "prompt": "a\u2028b", "system": "Be brief.", "expected": 0},
        {"question": "b", "answer": "3 and 4 make 7.\n#### 7", "expect": "x"},
        {"prompt": "c", "expected": [True, "yes", 0.5]},
        {"prompt": "d", "expected": None},
    )
    prompts = read(tmp_path, text, progress=Progress(events.append))
    assert [prompt.expected for prompt in prompts] == [("0",), ("7",), ("true", "yes", "0.5"), ()]
    assert (prompts[0].id, prompts[0].system, prompts[0].question) == ("7", "Be brief.", "a\u2028b")
    assert "not used: 'expect'" in events[0].text


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"prompt": "cut', "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        ('["a"]', "not a JSON object"),
        ('{"text": "a"}', "`prompt` is missing"),
        ('{"prompt": ["a"]}', "`prompt` is not text"),
        ('{"prompt": "a", "question": "b"}', "the two differ"),
        ('{"prompt": "a", "id": 1}', "on line 1 has the id"),
        ('{"prompt": "a", "expected": {"a": 1}}', "`expected` is not text"),
        (json.dumps({"prompt": "a", "expected": "long " * 50}), "the final answer alone"),
        ('{"prompt": "a", "entry_point": "f", "test": "assert f()"}', "--problems"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_line_is_named(tmp_path, line, cause):
    with pytest.raises(BadInput, match="line 3: ") as raised:
        read(tmp_path, f'{{"prompt": "fine"}}\n\n{line}\n', "mine.jsonl")
    assert cause in str(raised.value)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.txt", " \n---\n", "no prompt"),
        ("a.txt", "a\n" * (MAX_PROMPTS + 1), "over 10,000"),
        ("a.txt", b"\x00\x01\xff" * 9, "not a text file"),
        ("a.csv", "prompt,expected\na,b", "from a .csv file"),
        ("a.rtf", "{\\rtf1\\ansi\nWhy?}", "from a .rtf file"),
        ("a.json", '[\n  {\n    "prompt": "a"\n  },\n  {"text": "b"}\n]', "line 5: `prompt` is missing"),
        ("a.json", '[{"prompt": "a", "id": 1}, {"prompt": "b", "id": 1}]', "has the id"),
    ],
    ids=["empty", "many", "binary", "csv", "rtf", "array", "same id"],
)
def test_a_bad_file_is_refused(tmp_path, name, text, cause):
    with pytest.raises(BadInput, match=cause):
        read(tmp_path, text, name)


@pytest.mark.parametrize(
    ("reply", "right", "wrong"),
    [
        ("17 * 6 = 102, and 102 - 25 = 77.", "77", "102"),
        ("It is 177", "177", "77"),
        ("**Answer:** 1,250 pens in 3 boxes", "1250", "3"),
        ("**Final Answer**: \n\n$42.00$", "42", "0"),
        ("Answer: 6 x 7 = 42 pens in 3 boxes", "42", "6"),
        ("The answer is 5. No, wait. Answer: 6", "6", "5"),
        ("Answer:\n\\[\n\\boxed{\\frac{1}{2}}\n\\] of 8", "0.5", "8"),
        ("Answer: he has 3 boxes.\nSo \\boxed{1{,}000}", "$1,000", "3"),
        ("It falls to \N{MINUS SIGN}3.5 degrees.", "-3.5", "3.5"),
        ("A loss: -$5", "-5", "5"),
        ("Pages 10-12", "12", "-12"),
        ("The capital is **paris**.", "Paris.", "Par"),
        ("Lyon is large, but the answer is New\u00a0York", "new york", "Lyon"),
        ("This is not spam: it is ham.", "ham", "spam"),
        ("It is a hard one, so B.", "B", "A"),
        ('{"why": "maybe no", "answer": "yes"}', "yes", "no"),
        ("首都是北京。", "北京", "上海"),
        ("Use `a*b`.", "a*b", "a+b"),
        ("1/0", "1/0", "1"),
        ("24 x 15 = 360.\nSo there are **360** bottles in 15 crates.", "360", "15"),
        ("**Answer:** 15 crates hold \\(360\\) bottles.", "360", "15"),
        ("Answer: 15. The other 9 are empty.", "15", "9"),
        ("First 9 go. So 15 crates are left.", "15", "9"),
        ("The area is 360 m².", "360", "2"),
        ("It is $360\\,\\text{m}^{3}$ of CO2.", "360", "3"),
        ("Answer: 77 (17*6 = 102, less 25)", "77", "102"),
        ("Answer: 1\\,250", "1250", "1"),
        ("To find the answer:\n\n1. Multiply.\n2. That makes 360.", "360", "1"),
        ("Answer: (B), since A is too small", "B", "A"),
        ("It is a hard one, so B.", "b", "a"),
        ("Answer: c)", "C", "A"),
        ("It weighs 1.5 kg.", "1.5 kg", "5 kg"),
        ("Use Python 3.12.", "Python 3.12", "Python 3"),
    ],
)
def test_the_final_answer_counts(reply, right, wrong):
    question = "A crate holds 24 bottles. How many are in 15 crates?"
    assert is_right(reply, right, question)
    assert not is_right(reply, wrong, question)


@pytest.fixture(scope="module")
def server(engine_program, tmp_path_factory):
    script = ["4", "2", "!", "</think>", f"\n\n{ANSWER}", "."]
    model = write_scripted_model(tmp_path_factory.mktemp("model") / "model.gguf", script)
    with serving([engine_program, "-m", model, "-np", "2", "-c", "4096", "-t", "1"]) as url:
        yield url


def bench(club, url, text, *flags, **options):
    command = ("bench", "run", "-o", "run", "--url", url, "--arms", "free,terse", "--prompts")
    return club(*command, club.write("mine.txt", text), *flags, **options)


def test_a_run_needs_no_docker_and_scores_only_what_has_an_expected_answer(club, server):
    text = lines({"prompt": "6 x 7?", "expected": 42, "system": "Be exact."}, {"prompt": "6 x 8?", "expected": 48})
    text += '\n{"prompt": "A poem."}'
    asked = []

    def watch(handler, body):
        asked.extend([body["messages"]] if body and body.get("stream") else [])
        return forward(server, handler, body)

    with answering(watch) as url:
        found = bench(club, url, text, "--json").json
        assert bench(club, url, text, "--json").json == found
        assert "the problem mine/2" in bench(club, url, text.replace("48", "49"), code=2).err
    assert len(asked) == 6
    assert asked[1][0]["content"].startswith("Be exact. Think in three short lines")
    assert asked[4] == [{"role": "user", "content": "A poem."}]
    free = found["arms"][0]
    assert {"passed": 1, "total": 2, "replies": 3, "failures": {"wrong_answer": 1}}.items() <= free.items()
    assert (free["mean_think_tokens"], free["mean_answer_tokens"], free["mean_total_tokens"]) == (3, 4, 7)
    assert found["comparisons"][0]["problems"] == 2
    assert [answer["content"] for answer in found["prompts"][2]["answers"]] == [f"{ANSWER}."] * 2


def test_a_number_in_thinking_that_was_cut_off_is_no_answer(club, server):
    found = bench(club, server, lines({"prompt": "6 x 7?", "expected": 42}), "--max-tokens", 2, "--json").json
    assert {"passed_lenient": 0, "failures": {"cut_off": 1}}.items() <= found["arms"][0].items()


def test_answers_stand_side_by_side_as_text_in_every_output(club, server):
    printed = bench(club, server, "Why <i>?").out
    club("bench", "report", "run", "--html", "a.html", "--markdown", "a.md")
    page, markdown = ((club.folder / name).read_text() for name in ("a.html", "a.md"))
    assert [line.count("Answer: 42") for line in printed.split("\n") if "Answer: 42" in line] == [2]
    assert "| free | prompt-terse |\n" in markdown
    assert markdown.count(r"| Six sevens:<br>&nbsp;&nbsp;\| \<b\>x\</b\>") == 2
    assert page.count("| &lt;b&gt;x&lt;/b&gt;") == 2
    for text in (printed, markdown, page):
        assert "think + " in text
        assert "Pass@1" not in text
        assert "have no thinking" not in text
        assert "\x1b" not in text


def test_parallel_keeps_that_many_requests_open(club, server):
    together = threading.Barrier(2, timeout=30)
    open_now, most = [], []

    def hold(handler, body):
        if body and body.get("stream"):
            open_now.append(1)
            together.wait()
            time.sleep(0.05)  # a third request would have come by now
            most.append(len(open_now))
            together.wait()
            open_now.pop()
        return forward(server, handler, body)

    with answering(hold) as url:
        assert "2 requests at once" in bench(club, url, "a\nb", "--parallel", 2).out
    assert most == [2] * 4
    assert "parallel, from '2' to '1'" in bench(club, server, "a\nb", code=2).err


def test_a_baseline_that_does_not_think_is_pointed_out(club, server):
    plain = 200, 'data: {"choices":[{"delta":{"content":"42"},"finish_reason":"stop"}]}\n\n'
    with answering(
        lambda handler, body: plain if body and body.get("stream") else forward(server, handler, body)
    ) as url:
        assert "2 replies of free have no thinking" in bench(club, url, "a\nb").out


def test_a_resumed_run_gates_its_first_grammar_and_new_ones(club, llama):
    url = llama()

    def gated(*arms):
        command = ("bench", "run", "-o", "run", "--url", url, "--prompts", club.write("a.txt", "a"), "--max-tokens", 4)
        return re.findall(r"accepted the (\S+) grammar", club(*command, "--arms", ",".join(arms)).err)

    assert gated("tagline", "scratchpad") == ["tagline", "scratchpad"]
    assert gated("tagline", "scratchpad", "goal-approach-edge") == ["tagline", "goal-approach-edge"]


@pytest.mark.parametrize("option", ["limit", "max_tokens", "parallel"])
def test_a_count_below_one_is_refused(memory, option):
    with pytest.raises(BadInput, match="cannot be 0"):
        memory.club.bench_run("run", prompts="a.txt", **{option: 0})


def test_more_requests_than_slots_are_refused(club, server):
    assert "answers 2 at a time" in bench(club, server, "a", "--parallel", 3, code=2).err


@pytest.mark.parametrize("flags", [("--problems", "builtin"), ("--unsafe-on-host",), ("--time-limit", 30)])
def test_options_for_code_are_refused(club, flags):
    assert "runs no code" in bench(club, "http://127.0.0.1:1", "a", *flags, code=2).err
