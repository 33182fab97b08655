"""The manual's examples and tables, followed as written."""

import re
from collections import Counter

from club.base.progress import Progress
from club.commands.bench.sources import load
from club.engines.settings import FIELDS

from support.current_engine import TESTED_IMAGE
from support.hub import Hub
from support.rendering import resolver
from support.tools import ROOT


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text()


def save_examples(club):
    for name, text in re.findall(
        r"as `~/.config/club/(variants/\S+)`.*?```yaml\n(.*?)```", page("variants"), re.DOTALL
    ):
        club.write(name, text)


def test_a_variant_of_ones_own(club):
    save_examples(club)
    assert club.json("show", "my/short").json["settings"]["context"]["value"] == 32768


def test_a_model_with_its_facts_written_out_is_sized_pulled_and_served(rig, headless_model):
    rig.write("variants/my/qwen3-8b.yaml", (ROOT / "tests/releases/0.1.0/other-model.yaml").read_text())
    assert rig.json("fit", "my/qwen3-8b", "--card", "RTX 3060").json["mib"]["kv"] == 1296
    with Hub({"Qwen3-8B-Q4_K_M.gguf": headless_model.read_bytes()}).running() as hub:
        rig.env["HF_ENDPOINT"] = hub.url
        ran = rig.switch("my/qwen3-8b", "--pull", gpu="none", image=TESTED_IMAGE, threads=1, context=4096)
    assert (ran.gates["fire"], "qwen3-8b generated" in ran.gate("serves")) == ("pass", True)


def test_a_problem_of_ones_own(tmp_path):
    (tmp_path / "mine.jsonl").write_text(re.search(r"```json\n(.*?)```", page("bench"), re.DOTALL)[1])
    assert [problem.key for problem in load(str(tmp_path / "mine.jsonl"), None, None, Progress())] == ["mine/double"]


def test_the_accuracy_table_is_that_of_the_recorded_replies(club):
    arms = club.json("bench", "report", ROOT / "benchmarks/results/smollm3").json["arms"]
    rows = [
        "| `{name}` | {passed} of {total} | {interval[0]:.0%} to {interval[1]:.0%} | {mean_think_tokens:.0f} "
        "| {mean_answer_tokens:.0f} | {mean_seconds:.0f} |".format(**arm)
        for arm in arms
    ]
    assert re.findall(r"^\| `.*` \| \d+ of \d+ \|.*", page("thinking"), re.MULTILINE) == rows


def test_the_table_of_what_went_wrong_is_that_of_the_recorded_replies(club):
    prompts = club.json("bench", "report", ROOT / "benchmarks/results/smollm3").json["prompts"]
    replies = [reply for prompt in prompts for reply in prompt["answers"]]
    signs = {
        "A wrong number": lambda r: r["verdict"] != "pass" and re.fullmatch(r"Answer: \$?[\d.,]+\s*", r["content"]),
        "The question repeated": lambda r: "End your answer with" in r["content"],
        "The plan written again": lambda r: re.search(r"^(Q=|PLAN:|GOAL:)", r["content"], re.MULTILINE),
        "loops until the cap": lambda r: r["hit_cap"],
        "`</think>` in the answer": lambda r: "</think>" in r["content"],
        "the limit of 600": lambda r: re.search(r"^[A-Z]+: .{600}", r["reasoning"], re.MULTILINE),
        "An empty answer": lambda r: not r["content"].strip(),
    }
    for words, shows in signs.items():
        cell = re.search(rf"^\|.*{words}.*\| (.*) \|$", page("thinking"), re.MULTILINE)[1]
        stated = {arm: int(count) for count, arm in re.findall(r"(\d+) `(\S+)`", cell)}
        assert stated == Counter(reply["arm"] for reply in replies if shows(reply)), words


def test_the_tables_hold_every_setting_and_variant():
    for key, field in FIELDS.items():
        assert re.search(rf"^\| `{key}` \|.*{re.escape(field.metadata['meaning'])} \|$", page("settings"), re.MULTILINE)
    for name in resolver().catalog.paths:
        settings = resolver().resolve(name).settings
        assert re.search(
            rf"^\| `{name}` \|.*\| {settings.context:,} \|.*\| {settings.port} \|$", page("variants"), re.MULTILINE
        )
