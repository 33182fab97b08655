"""Faults that belong to no one step."""

import io
import os
import re
import shutil
import tarfile
import threading
import time

import pytest

from benchmarks.harness import peak_mb
from club.base.waiting import wait_until
from club.local import read_ahead
from club.rig.host import LocalHost

from support.faults import assert_tidy
from support.nvml import IDLE_3090_MIB, uuid
from support.ports import reserve_port
from support.servers import slot_held
from support.vllm_standin import write_weights

pytestmark = pytest.mark.usefixtures("ungated")

MAIN = "vllm/bounded-thinking"


def test_of_ten_switches_one_wins_and_the_others_name_it_or_queue(rig, proxy, daemon):
    may_go = threading.Event()
    proxy.before = lambda call: call == "POST /containers/create" and may_go.wait(120)
    racers = [rig.start(*rig.switch_arguments("demo/mtp", served_names=f"m{n}")) for n in range(10)]
    assert wait_until(lambda: sum(racer.poll() is None for racer in racers) == 1, 100)
    [winner] = [racer for racer in racers if racer.poll() is None]
    assert f"pid {winner.pid}" in rig.json("status").json["switching"]
    queued = rig.start(*rig.switch_arguments("demo/mtp", "--queue", served_names="last"))
    assert any("Waiting for `switch demo/mtp`" in line for line in iter(queued.stderr.readline, ""))
    may_go.set()
    for racer in racers:
        ran = rig.finish(racer, 0 if racer is winner else 3)
        assert racer is winner or f"`switch demo/mtp` (pid {winner.pid}," in ran.err
    rig.finish(queued)
    assert_tidy(rig, daemon, "last")


@pytest.mark.parametrize(
    ("fault", "limit", "code"),
    [
        ("never-healthy", {"boot_timeout": 2}, "boot_timeout"),
        ("never-generates", {"gate_timeout": 1}, "gate_failed"),
        ("dies-in-gates", {}, "engine_died"),
    ],
)
def test_a_sick_engine_is_undone(vllm_rig, daemon, fault, limit, code):
    vllm_rig.switch("demo/mtp")
    assert vllm_rig.switch(MAIN, gpu="none", env=f"FAULT={fault}", **limit, code=4).error["code"] == code
    assert_tidy(vllm_rig, daemon, "tiny-mtp")


def test_an_engine_that_ignores_sigterm_is_killed(vllm_rig, daemon):
    vllm_rig.switch(MAIN, gpu="none", env="FAULT=ignores-sigterm")
    [deaf] = vllm_rig.running()
    vllm_rig.switch("demo/mtp")
    assert daemon.inspect(deaf.id).exit_code == 137
    assert_tidy(vllm_rig, daemon, "tiny-mtp")


def test_vram_that_does_not_come_back_brings_the_old_stack_back(gpu_rig, nvml, proxy):
    gpu_rig.switch(MAIN, release_timeout=1)
    proxy.after = lambda call: call.endswith("/stop") and nvml.hold(0, os.getpid(), 9000)
    ran = gpu_rig.switch("vllm/long-text", release_timeout=1, code=4)
    assert (ran.error["code"], f"(pid {os.getpid()}) 9,000 MiB" in ran.said) == ("vram_not_released", True)
    assert gpu_rig.states() == {MAIN: "serving"}


def test_a_rollback_that_fails_exits_5_and_its_advice_works(rig, daemon, tiny_model, tmp_path):
    weights = shutil.copy(tiny_model, tmp_path / "mine.gguf")
    rig.switch("demo/mtp", served_names="older")
    rig.switch("demo/mtp", weights=weights, served_names="old")
    weights.rename(tmp_path / "moved")
    ran = rig.switch("demo/mtp", extra_args="--nonsense", code=5)
    assert "There is no way back" in ran.err
    assert f"did not come back. The weights are missing: there is no file {weights}." in ran.json["outcome"]
    assert "run `club rollback`" in ran.json["outcome"]
    assert (rig.running(), rig.states()) == ([], {"demo/mtp": "stopped"})
    (tmp_path / "moved").rename(weights)
    rig("rollback")
    assert_tidy(rig, daemon, "old")

    daemon.stop(rig.running()[0], 0)
    weights.unlink()
    rig("rollback")
    assert_tidy(rig, daemon, "older")


def test_a_crash_is_explained_though_docker_has_restarted_the_engine_since(vllm_rig, proxy, daemon):
    vllm_rig.switch(MAIN, gpu="none", env="FAULT=worsens", boot_timeout=20)
    [old] = vllm_rig.running()

    def has_been_loading_again():
        now = daemon.inspect(old.id)
        return not now.restarts or (now.status == "running" and time.time() - now.started_at > 1)

    proxy.before = lambda call: call.endswith(f"{old.id}/stop") and wait_until(has_been_loading_again, 30)
    ran = vllm_rig.switch("demo/mtp", extra_args="--nonsense", code=5)
    assert "did not come back. vLLM ran out of VRAM" in ran.json["outcome"]
    assert "CUDA out of memory" in vllm_rig("logs").out


def test_memory_stays_small_whatever_the_size_of_weights_and_log(vllm_rig):
    write_weights(vllm_rig.folder / "big", size_mib=500)
    vllm_rig.switch("demo/mtp")
    settings = {"gpu": "none", "model_dir": vllm_rig.folder / "big", "env": "FAULT=crashes FLOOD_MB=38"}
    switch = vllm_rig.start(*vllm_rig.switch_arguments(MAIN, **settings))
    assert 10 < peak_mb(switch) < 75
    assert "weights ahead" in vllm_rig.finish(switch, 4).err


def test_a_request_in_flight_is_waited_for_with_a_countdown(rig, daemon):
    rig.switch("demo/mtp")
    [old] = rig.running()
    with slot_held(rig.url):
        switch = rig.start(*rig.switch_arguments("demo/mtp", served_names="new"))
        assert any(
            "in flight; --now skips this (" in line and " s left" in line for line in iter(switch.stderr.readline, "")
        )
        assert daemon.inspect(old.id).is_up
    assert "Cutting off" not in rig.finish(switch).err
    assert daemon.inspect(old.id).exit_code == 0


@pytest.mark.parametrize("flags", [["--now"], ["--set", "drain_timeout=1"]])
def test_a_busy_engine_is_killed_without_waiting_out_its_hang(rig, proxy, flags):
    rig.switch("demo/mtp", context=8192)
    with slot_held(rig.url):
        assert "Cutting off 1 request" in rig.switch("demo/mtp", *flags).err
    assert [query for call, query in proxy.queries if call.endswith("/stop")] == ["t=0"]


def test_keep_runs_two_side_by_side_and_each_command_can_name_one(gpu_rig, nvml):
    nvml.cards(IDLE_3090_MIB, IDLE_3090_MIB)
    other = reserve_port()
    gpu_rig.switch(MAIN)
    [first] = gpu_rig.running()
    assert gpu_rig.switch("vllm/long-text", "--keep", port=other).json["replaced"] == []
    assert [stack["cards"] for stack in gpu_rig.json("status").json["stacks"]] == [[uuid(0)], [uuid(1)]]
    assert gpu_rig.json("verify", code=2).error["code"] == "which_stack"
    assert gpu_rig.json("verify", MAIN).json["variant"] == MAIN
    assert gpu_rig.json("logs", other).json["variant"] == "vllm/long-text"

    gpu_rig.switch(MAIN, "--keep", port=other, env="FAULT=crashes", code=4)
    assert gpu_rig.switch("demo/mtp", "--keep", port=other).json["replaced"] == ["vllm/long-text"]
    assert gpu_rig.json("rollback", "demo/mtp").json["variant"] == "vllm/long-text"
    assert [stack["variant"] for stack in gpu_rig.json("status", other).json["stacks"]] == ["vllm/long-text"]
    assert gpu_rig.json("down", "vllm/long-text").json["stopped"] == ["vllm/long-text"]
    assert gpu_rig.containers() == [first]


def test_compile_caches_outlast_the_container(vllm_rig, daemon):
    folders, archive = ("/root/.cache/vllm", "/root/.triton", "/root/.cache/flashinfer"), io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.addfile(tarfile.TarInfo("kernel"))
    vllm_rig.switch(MAIN, gpu="none")
    for folder in folders:
        daemon.api.put_archive(vllm_rig.running()[0].id, folder, archive.getvalue())
    vllm_rig("down")
    vllm_rig.switch("vllm/long-text", gpu="none")
    found = [daemon.api.get_archive(vllm_rig.running()[0].id, f"{folder}/kernel")[1]["name"] for folder in folders]
    assert found == ["kernel"] * 3


def test_a_boot_shows_its_phase_and_how_long_it_usually_takes(vllm_rig):
    assert "usually" not in vllm_rig.switch(MAIN, gpu="none").err
    ran = vllm_rig.switch(
        MAIN, gpu="none", env="FAULT=never-healthy 'SAYS=Model loading took 17 GiB'", boot_timeout=4, code=4
    )
    assert re.search(r"compiling kernels \(\d s; it usually takes \d+ s\)", ran.err)


def test_weights_larger_than_the_ram_are_not(tmp_path):
    (tmp_path / "huge.gguf").touch()
    os.truncate(tmp_path / "huge.gguf", LocalHost().ram().total_bytes)
    progress, notes = read_ahead.Progress(), []
    progress.note = progress.working = notes.append
    read_ahead.read_ahead(tmp_path / "huge.gguf", LocalHost(), progress)
    assert ["not read ahead" in note for note in notes] == [True]


@pytest.mark.parametrize("then", ["a failed switch", "a good switch", "a stop by hand"])
def test_a_stack_that_never_served_is_not_what_a_rollback_returns_to(rig, proxy, daemon, then):
    rig.switch("demo/mtp", served_names="good")
    proxy.after = lambda call: call.endswith("/start") and daemon.api.wait(call.split("/")[2])  # or it races the commit
    rig.switch("demo/mtp", "--no-wait", extra_args="--nonsense")
    proxy.after = lambda call: None
    daemon.start(max(rig.containers(), key=lambda container: container.started_at))
    assert wait_until(lambda: rig.states() == {"demo/mtp": "restarting"}, 30)
    if then == "a failed switch":
        rig.switch("demo/mtp", extra_args="--more-nonsense", code=4)
    else:
        rig.switch("demo/mtp") if then == "a good switch" else daemon.stop(rig.running()[0], 0)
        rig("rollback")
    assert_tidy(rig, daemon, "good")
