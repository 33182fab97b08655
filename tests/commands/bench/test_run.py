"""Whole runs, on real llama-server and with the real sandbox."""

import json
import signal
import threading
from contextlib import contextmanager

import pytest

from club.base.progress import Progress
from club.base.waiting import wait_until
from club.commands.bench.sandbox import LABEL, owner_of
from club.commands.bench.sources import load
from club.engines.client import Client

from support.scripted_model import write_scripted_model
from support.servers import answering, forward

RIGHT = "\n```python\ndef double(x):\n    return 2 * x\n```\n"


def bench(url, *more):
    return ["bench", "run", "-o", "my run", "--url", url, *more]


def records(club, name):
    path = club.folder / "my run" / f"{name}.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines() if line.endswith("}")] if path.exists() else []


@pytest.fixture
def doubling(rig):
    """Flags for four problems in a local copy of a set, of which RIGHT solves three."""
    rows = [
        {
            "id": n,
            "prompt": f"Double it ({n}).",
            "entry_point": "double",
            "test": f"assert double({n}) == {n * 2 + (n == 3)}",
        }
        for n in range(4)
    ]
    return [
        "--problems",
        f"humaneval+={rig.write('mine.jsonl', chr(10).join(map(json.dumps, rows)))}",
        "--arms",
        "free",
    ]


@pytest.fixture
def solver(llama, tmp_path):
    return llama(
        model=write_scripted_model(tmp_path / "solver.gguf", ["So:", RIGHT, "\nDone", "</think>", f"\n\nHere:{RIGHT}"])
    )


@contextmanager
def meddling(url, on_chat):
    """`on_chat(number)` may return an answer in place of the server's."""
    asked = []

    def answer(handler, body):
        if body and body.get("stream"):
            asked.append(body)
            return on_chat(len(asked)) or forward(url, handler, body)
        return forward(url, handler, body)

    with answering(answer) as address:
        yield address, asked


def test_every_kind_of_arm_on_demo_chat(rig, smol_model, daemon):
    rig.switch("demo/chat", "--no-wait", threads=1)
    assert wait_until(Client(rig.url).is_healthy, 60)
    mine = rig.write("my plan.gbnf", 'root ::= "IDEA: " a_word "\\n</think>\\n\\n" [ -~]+\na_word ::= [a-z]{2,9}')
    arms = f"free,off,terse,budget-4,tagline:published,{mine}"
    ran = rig.json("bench", "run", "-o", "my run", "--arms", arms, "--limit", 1, "--max-tokens", 32)
    assert [arm["name"] for arm in ran.json["arms"]] == [
        "free",
        "no-think",
        "prompt-terse",
        "budget-4",
        "tagline:published",
        "my plan",
    ]
    assert [(arm["passed"], arm["total"]) for arm in ran.json["arms"]] == [(0, 1)] * 6
    replies = records(rig, "replies")
    assert [reply["obeyed"] for reply in replies] == [None, True, None, True, True, True]
    assert (replies[5]["reasoning"][:6], ran.err.count("pass  fire")) == ("IDEA: ", 2)
    assert ran.json["runs"]["my run"]["variant"] == "demo/chat"


def test_reference_solutions_score_100_and_wrong_ones_0(rig, llama):
    problems, url = load("builtin", None, None, Progress())[:4], llama()

    def answer(handler, body):
        if not (body and body.get("stream")):
            return forward(url, handler, body)
        problem = next(problem for problem in problems if problem.question == body["messages"][1]["content"])
        code = problem.solution if body["chat_template_kwargs"]["enable_thinking"] else problem.preamble
        chunk = {"choices": [{"delta": {"content": f"```\n{code}\n```"}, "finish_reason": "stop"}]}
        return 200, f"data: {json.dumps(chunk)}\n\n"

    with answering(answer) as address:
        arms = rig.json(*bench(address, "--arms", "free,no-think", "--limit", 4)).json["arms"]
    assert [arm["passed"] for arm in arms] == [4, 0]


def test_code_in_cut_off_thinking_passes_only_leniently(rig, solver, doubling):
    [arm] = rig.json(*bench(solver, *doubling, "--max-tokens", 3)).json["arms"]
    assert (arm["passed"], arm["passed_lenient"], arm["failures"]) == (0, 3, {"cut_off": 4})


@pytest.mark.parametrize(("ending", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_an_interrupted_run_resumes_and_a_changed_setting_is_refused(rig, solver, doubling, daemon, ending, code):
    may_go = threading.Event()
    with meddling(solver, lambda number: number == 3 and may_go.wait(60) and None) as (url, asked):
        first = rig.start(*bench(url, *doubling))
        assert wait_until(lambda: len(records(rig, "replies")) == 2, 120)
        assert rig.json(*bench(url, *doubling), code=3).error["code"] == "locked"
        first.send_signal(ending)
        rig.finish(first, code)
        may_go.set()
        with (rig.folder / "my run" / "replies.jsonl").open("a") as file:
            file.write('{"format":1,"id":"torn')
        assert "max_tokens, from '2048' to '99'" in rig.json(*bench(url, *doubling, "--max-tokens", 99), code=2).said
        [arm] = rig.json(*bench(url, *doubling)).json["arms"]
    assert (arm["passed"], arm["total"], len(asked), len(records(rig, "scores"))) == (3, 4, 5, 4)
    assert records(rig, "replies")[0]["content"].strip() == f"Here:{RIGHT}".strip()
    assert not [left for left in daemon.containers(LABEL) if left.labels[LABEL] == owner_of(rig.folder / "my run")]


def test_a_failed_request_is_retried_and_never_scored(rig, solver, doubling):
    cut = 200, 'data: {"choices":[{"delta":{"content":"def"}}]}\n\n'
    with meddling(solver, {1: (503, ""), 2: cut, 4: (400, "too long")}.get) as (url, _):
        assert "1 question(s) are unanswered" in rig.json(*bench(url, *doubling), code=1).said
        [arm] = rig.json("bench", "report", "my run").json["arms"]
        assert (arm["passed"], arm["total"]) == (2, 3)
        assert rig.json(*bench(url, *doubling)).json["arms"][0]["passed"] == 3


def test_the_engine_does_not_wait_for_the_scoring(rig, llama, doubling, tmp_path):
    url = llama(model=write_scripted_model(tmp_path / "slow.gguf", ["</think>", "```\nwhile True: pass\n```"]))
    run = rig.start(*bench(url, *doubling))
    assert wait_until(lambda: len(records(rig, "replies")) == 4, 120)
    assert records(rig, "scores") == []
    run.send_signal(signal.SIGINT)
    rig.finish(run, 130)
    assert records(rig, "scores") == [], "a check that was cut short is no verdict"


def test_a_server_that_changes_midway_is_not_mixed_in(rig, solver, doubling, llama):
    other, chats = llama("-c", "2048"), []

    def answer(handler, body):
        chats.extend([body] if body and body.get("stream") else [])
        return forward(other if chats else solver, handler, body)

    with answering(answer) as url:
        assert "context, from '4096' to '2048'" in rig.json(*bench(url, *doubling, "--max-tokens", 9), code=1).said
    assert records(rig, "replies") == []


def test_the_gates_come_first_and_each_reply_is_checked(rig, llama, doubling):
    for flags, said in (
        (["--no-jinja"], "the gate fire did not pass"),
        (["--reasoning-budget", "9"], "would crash it"),
    ):
        assert said in rig.json(*bench(llama(*flags), "--arms", "tagline"), code=1).said
    assert records(rig, "replies") == []
    ignored = 200, 'data: {"choices":[{"delta":{"reasoning":"Hmm"},"finish_reason":"length"}]}\n\n'
    with meddling(llama("--reasoning", "off"), {2: ignored}.get) as (url, _):
        ran = rig(*bench(url, *doubling[:2], "--arms", "tagline", "--max-tokens", 9))
    assert "1 replies did not follow tagline" in ran.out


def test_the_host_takes_an_explicit_flag(club, solver):
    assert "--unsafe-on-host" in club.json(*bench(solver), code=1).error["hint"]
    ran = club.json(*bench(solver, "--unsafe-on-host", "--limit", 1, "--arms", "free"))
    assert (ran.json["arms"][0]["failures"], "will run as you" in ran.err) == ({"missing_entry_point": 1}, True)
    assert "Did you mean scratchpad" in club.json(*bench(solver, "--arms", "scrachpad"), code=2).said


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"test": "def test_it(): assert f(2) == 4"}, "passes a function that does nothing"),
        ({"test": "assert f(2) == 4", "solution": "def f(x): return x"}, "its own solution fails"),
    ],
)
def test_a_users_test_that_cannot_fail_or_cannot_pass_is_refused(club, solver, fields, said):
    mine = club.write("mine.jsonl", json.dumps({"prompt": "Double it.", "entry_point": "f", **fields}))
    assert said in club.json(*bench(solver, "--unsafe-on-host", "--problems", mine, "--arms", "free"), code=2).said


def test_bad_options_are_refused_before_any_server_is_asked(club):
    for flags in (["--temperature", "nan"], ["--arms", club.write("free.gbnf", 'root ::= "a"')]):
        assert club.json(*bench("http://127.0.0.1:1", *flags), code=2).error["code"] == "usage"
