"""`club tune`, on real Docker. No test depends on how fast anything really is."""

import signal

import pytest

from club.base.waiting import wait_until
from club.commands.reports.statistics import real_change
from club.commands.speed import tune
from club.commands.speed.runs import Row

from support.faults import assert_tidy
from support.memory_rig import VARIANT, exit_code

QUICK = ("--rounds", 1, "--tokens", 8)


@pytest.fixture
def before(rig):
    rig.write("variants/t.yaml", "extends: demo/mtp\ngates: [mtp]")
    for name in ("older", "old"):
        rig.switch("t", served_names=name)
    return rig.json("status").json["stacks"][0]["container"]


def assert_as_before(rig, daemon, container):
    assert_tidy(rig, daemon, "old")
    assert rig.running()[0].name == container
    rig("rollback")
    assert_tidy(rig, daemon, "older")


def test_a_candidate_that_crashes_or_fails_a_gate_is_never_chosen(rig, daemon, before):
    ran = rig.json("tune", "t", *QUICK, "--try", "extra_args=--nonsense,--alias other,--port 1", "--save")
    outcomes = [candidate["outcome"] for candidate in ran.json["candidates"]]
    assert (outcomes[:2], outcomes[3]) == (["baseline", "crashed"], "skipped")
    assert ran.err.index("serves no client") < ran.err.index("Stopped")
    gated = rig.json("tune", "t", *QUICK, "--try", "extra_args=--spec-draft-n-max 9").json
    assert (gated["candidates"][1]["outcome"], gated["best"]) == ("failed_gate", None)
    assert_as_before(rig, daemon, before)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_however_it_ends_the_stack_from_before_comes_back_and_it_resumes(rig, daemon, before, how):
    arguments = ("tune", "t", *QUICK, "--try", "draft=1")
    process = rig.start(*arguments)
    assert wait_until((rig.home.state / "tune.json").exists, 60)
    assert wait_until(lambda: '"create"' in (rig.home.state / "journal.jsonl").read_text().splitlines()[-1], 30)
    process.send_signal(how)
    rig.finish(process, code=130 if how == signal.SIGINT else -9)
    if how == signal.SIGKILL:
        assert wait_until(lambda: rig.json("status").json["interrupted"] == "t", 30)
        rig("rollback")
    assert rig.running()[0].name == before
    assert "Resuming: 1 of 2" in rig(*arguments).err
    assert_as_before(rig, daemon, before)


def test_only_a_gain_beyond_the_noise_that_comes_twice_wins_and_is_saved(memory, monkeypatch):
    speeds = {"1024": [[104, 105]], "4096": [[150, 151], [149, 152]], "8192": [[190, 191], [100, 101]]}
    speeds["2048"] = [[100, 101], [98, 102]]

    class Scripted(tune.Meter):
        def warm_up(self, workloads):
            pass

        def usual(self, workloads):
            [running] = memory.runtime.containers(stopped_too=False)
            samples = speeds[running.labels["club.batch"]].pop(0)
            return [Row(workload="prose", depth=1, prefill_tps=1, decode_tps=1, ttft_s=1, decode_samples=samples)]

    monkeypatch.setattr(tune, "Meter", Scripted)
    monkeypatch.setattr(tune, "workloads_for", lambda *_: [])
    memory.switch("old")
    tuned = memory.club.tune(VARIANT, tries={"batch": [1024, 4096, 8192]}, save=True)
    assert [candidate.outcome for candidate in tuned.candidates] == ["baseline", "no_gain", "faster", "no_gain"]
    assert tuned.best == {"batch": "4096"}
    assert memory.club.show(VARIANT).settings["batch"].value == 4096
    memory.assert_tidy("old")


@pytest.mark.parametrize(
    "tries", [(), ["batch"], ["batch=x"], ["port=1,2"], ["eager=on"], ["top_k=" + "1," * 64 + "1"]]
)
def test_what_cannot_be_tried_is_refused_at_once(memory, tries):
    assert exit_code(lambda: memory.club.tune(VARIANT, tries=tries)) == 2
    assert memory.runtime.containers() == []


def test_a_dry_run_lists_draft_depths(club):
    planned = club.json("tune", "vllm/dual", "--dry-run").json["candidates"]
    assert [candidate["settings"].get("draft") for candidate in planned] == [None, "0", "1", "2", "4", "5"]


def test_ranges_that_touch_are_no_change():
    assert (real_change([100, 110], [109, 150]), real_change([100, 102], [50, 51])) == (0, -0.5)
