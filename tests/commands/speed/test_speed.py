"""`club speed`, on real llama-server."""

import json
from statistics import median

import pytest
import requests

from club.base.waiting import wait_until
from club.commands.speed.measure import rising_depths
from club.commands.speed.soak import Turn, judge
from club.commands.speed.timing import Timing
from club.engines.base import Drafts
from club.engines.replies import Reply
from club.fit.history import History, shape_of

from support.cli import GRAMMAR_GATES
from support.current_engine import TESTED_IMAGE
from support.rendering import resolver
from support.servers import MTP, answering, forward

QUICK = ("--rounds", 2, "--tokens", 32)


def test_the_figures_are_the_servers_own_and_no_prompt_is_cached(club, llama):
    url = llama(*MTP, "--reasoning", "on")
    timings = []

    def watch(handler, body):
        status, text = forward(url, handler, body)
        if body and body.get("stream"):
            timings.append(json.loads(text.split("data: ")[-2])["timings"])
        return status, text

    with answering(watch) as watched:
        rows = club.json("speed", "--url", watched, "--tokens", 32).json["rows"]
    assert [(row["workload"], row["grammar"]) for row in rows] == [
        (task, grammar) for grammar in (None, "scratchpad") for task in ("prose", "code")
    ]
    for number, row in enumerate(rows):
        own = timings[-12:][number::4]
        assert row["decode_tps"] == pytest.approx(median(each["predicted_per_second"] for each in own), rel=0.001)
        assert row["prefill_tps"] == pytest.approx(median(each["prompt_per_second"] for each in own), rel=0.001)
        assert row["draft_acceptance"] > 0
        assert all(each["cache_n"] < 32 and each["predicted_n"] == 32 for each in own)


def test_without_the_servers_clock_the_clients_counts_and_leaves_the_cache_out():
    usage = {"prompt_tokens": 1100, "prompt_tokens_details": {"cached_tokens": 100}}
    timing = Timing(Reply("", "a", "length", 101, usage=usage), ttft_s=2, seconds=6)
    assert (timing.prefill_tps, timing.decode_tps) == (500, 25)


def test_depths_streams_a_soak_and_the_reports(rig):
    rig.env["HOME"] = str(rig.folder)
    rig.switch("demo/mtp", api_key="s3cret-key", slots=2, context=8192, env=f"A={rig.folder}/x", skip_gates="budget")
    first = rig.json("speed", *QUICK, "--depths", "--streams", 2, "--html", "page.html", "--markdown").json
    assert 3500 < first["filled_context"] <= 4096 * 0.92
    assert {row["recalled"] for row in first["rows"][5:]} == {False}  # its text is noise
    assert first["rows"][4]["total_tps"] > 0
    for fact in (TESTED_IMAGE, "slots=2", "fire pass", "A=\\~/x"):
        assert fact in first["markdown"]
    assert not any(hidden in json.dumps(first) for hidden in ("s3cret", str(rig.folder)))
    assert (rig.folder / "page.html").read_text().count("<polyline") == 4
    second = rig.json("speed", *QUICK, "--soak", 8, code=None).json
    assert (second["soak"]["turns"], second["soak"]["empty_replies"]) == (8, 0)
    assert "Decode speed against" in rig("speed", "--compare", first["id"], "--compare", "demo/mtp").out
    assert [run["id"] for run in rig.json("speed", "--saved").json["runs"]] == [first["id"], second["id"]]
    speeds = {each["name"]: each["decode_tps"] for each in rig.json("list").json["variants"]}
    assert speeds["demo/mtp"] == second["rows"][0]["decode_tps"]
    assert "Give 256 to" in rig.json("speed", "--depths", "9k", code=2).said


def test_a_crash_at_depth_is_named_and_the_stack_serves_again(rig):
    rig.switch("demo/mtp", restart="no", context=8192, skip_gates=GRAMMAR_GATES)
    process = rig.start("speed", "--rounds", 1, "--tokens", 200, "--depths", "1500,7900", "--json")

    def is_deep():
        """Only there is the reply cut to what the context has left."""
        [slot] = requests.get(f"{rig.url}/slots").json()
        return slot["is_processing"] and slot["params"]["max_tokens"] == 196

    assert wait_until(is_deep, 60)
    rig.runtime.api.kill(rig.running()[0].id)
    ran = rig.finish(process, code=1)
    assert (ran.error["code"], ran.json["crashed_at"]) == ("engine_crashed", 7900)
    assert rig.states() == {"demo/mtp": "serving"}
    assert [fill.failed_deeper for fill in History.load(rig.home).fills.values()] == [True]


def test_the_cards_are_read(gpu_rig):
    settings = {"image": TESTED_IMAGE, "gpu": "auto", "skip_gates": GRAMMAR_GATES}
    gpu_rig.switch("demo/mtp", **settings)
    run = gpu_rig.json("speed", "--rounds", 1, "--tokens", 16).json
    row = run["rows"][0]
    assert (run["driver"], row["vram_mib"], row["margin_mib"], row["watts"]) == ("595.58.03", 22317, 2259, 287.5)
    assert row["tokens_per_joule"] == pytest.approx(row["decode_tps"] / 287.5, abs=0.001)


def test_fit_learns_how_much_really_filled(club):
    history = History()
    history.add_fill(shape_of(resolver().resolve("llamacpp/mtp")), 100_000, failed_deeper=True)
    history.add_fill(shape_of(resolver().resolve("llamacpp/mtp")), 4096, failed_deeper=False)
    history.save(club.home)
    fit = club.json("fit", "llamacpp/mtp", "--card", "RTX 3090").json
    assert (fit["verdict"], fit["max_filled_context"], fit["remedy"]) == ("tight", 99840, "--set context=98304")


def test_depths_rise_to_nine_tenths():
    assert rising_depths(98304) == [8192, 16384, 32768, 65536, 88473]
    assert rising_depths(1024) == [921]


@pytest.mark.parametrize(
    ("late", "problem"),
    [
        ({}, None),
        ({"used_mib": 20300}, "grew by 300 MiB"),
        ({"content": " "}, "2 replies were empty"),
        ({"seconds": 3}, "50% slower"),
        ({"cached": 0}, "2 turns lost the prompt cache"),
        ({"accepted": 0}, "drafter has stopped"),
    ],
)
def test_a_soak_finds_each_fault(late, problem):
    def turn(used_mib=20000, content="a", seconds=2, cached=900, accepted=60):
        usage = {"prompt_tokens": 1200, "prompt_tokens_details": {"cached_tokens": cached}}
        return Turn(
            Timing(Reply("", content, "stop", 100, Drafts(100, accepted), usage=usage), 1, seconds), 1000, used_mib
        )

    problems = judge([turn()] * 6 + [turn(**late)] * 2).problems
    assert [problem in found for found in problems] == ([True] if problem else [])
