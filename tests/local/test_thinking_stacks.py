"""Budgets, pasted requests and the gates that need a stack of ours."""

import json
import subprocess
import sys

from support.vllm_standin import write_weights

MAIN = "vllm/bounded-thinking"


def test_a_stack_with_a_budget_proves_it_and_is_kept_from_grammars(rig):
    ran = rig.switch("demo/mtp", reasoning_budget=40, reasoning_budget_message="Time is up.")
    assert ran.gates == {"serves": "pass", "parse": "skip", "fire": "skip", "mtp": "pass", "budget": "pass"}
    assert "39 tokens at the server's budget of 40" in ran.gate("budget")
    assert rig.json("ask", "hi", "--max-tokens", 80).json["reasoning"].endswith("Time is up.\n")
    for command in (
        ["ask", "hi", "--compare"],
        ["ask", "hi", "--compare", "--url", rig.url],
        ["grammar", "show", "tagline"],
    ):
        assert rig.json(*command, code=2).error["code"] == "budget_with_grammar"
    assert rig.switch("demo/mtp", reasoning_budget=40, extra_args="--no-jinja", code=4).gates["budget"] == "fail"


def test_the_requests_that_grammar_show_prints_work_when_pasted(rig):
    rig.switch("demo/mtp", api_key="sesame")
    shown = rig.json("grammar", "show", "goal-approach-edge", "--line-limit", 10).json
    pasted = {"env": rig.env | {"CLUB_API_KEY": "sesame"}, "capture_output": True, "text": True, "check": True}
    reply = json.loads(subprocess.run(["sh", "-c", shown["curl"]], **pasted).stdout)
    assert reply["choices"][0]["message"]["reasoning_content"].startswith("GOAL: ")
    assert subprocess.run([sys.executable, "-c", shown["python"]], **pasted).stdout.strip()
    assert "sesame" not in json.dumps(shown)


def test_a_corrupt_engine_passes_the_grammar_gates_but_not_recall(vllm_rig):
    gates = vllm_rig.switch(MAIN, gpu="none", env="FAULT=corrupt", code=5).gates
    assert gates == {"serves": "pass", "gpu": "skip", "parse": "pass", "fire": "pass", "mtp": "pass", "recall": "fail"}


def test_the_gpu_gate_sees_weights_that_stayed_off_the_card(gpu_rig, nvml):
    write_weights(gpu_rig.folder / "big", size_mib=18000)
    big = {"model_dir": gpu_rig.folder / "big", "read_ahead": "off"}
    assert "holds 22,000 MiB" in gpu_rig.switch(MAIN, **big).gate("gpu")
    assert gpu_rig.json("verify", "--gates", "gpu").gates == {"gpu": "pass"}
    gpu_rig.takes_mib = 300
    for shows_amounts in (True, False):
        nvml.shows_amounts = shows_amounts
        assert "rose by 300 MiB" in gpu_rig.switch("vllm/long-text", code=4, **big).gate("gpu")
    assert gpu_rig.switch("vllm/long-text", skip_gates="gpu", **big).gates["gpu"] == "skip"
