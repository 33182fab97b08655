"""`switch vllm/bounded-thinking` on real Docker, with an image that replays real vLLM and a stand-in for the cards."""

import os
import subprocess
import threading

import pytest

from support.cli import sets
from support.nvml import compile_library, uuid

MAIN = "vllm/bounded-thinking"


def test_it_commits_and_rolls_back_without_the_in_reasoning_flag(gpu_rig, each_compose):
    gpu_rig.env["COMPOSE_BIN"] = each_compose
    ran = gpu_rig.json(MAIN, *sets(port=gpu_rig.port), program="switch")
    assert set(ran.gates.values()) == {"pass"}
    assert ran.gates.keys() >= {"serves", "parse", "fire", "mtp"}
    assert "MTP proposed" in ran.gate("mtp")
    [stack] = gpu_rig.json("status").json["stacks"]
    assert (stack["state"], stack["cards"]) == ("serving", [uuid(0)])
    [committed] = gpu_rig.containers()
    assert committed.restart_policy == "unless-stopped"
    assert gpu_rig.switch(MAIN).json["changed"] is False, "though the card is full of it"

    ran = gpu_rig.switch(MAIN, enable_in_reasoning="off", code=4)
    assert (ran.gates["parse"], ran.gates["fire"]) == ("pass", "fail")
    assert "enable_in_reasoning" in ran.error["hint"]
    assert [(container.id, container.status) for container in gpu_rig.containers()] == [(committed.id, "running")]


def test_a_depth_other_than_the_configured_one_fails(vllm_rig):
    assert "drafts 3 tokens a step, not 2" in vllm_rig.switch(MAIN, gpu="none", draft=2, code=5).said


def test_without_a_gpu_it_names_everything_that_is_missing(rig, no_real_cards):
    ran = rig.switch(MAIN, code=3)
    assert {p["code"] for p in ran.json["problems"]} == {"no_driver", "no_weights", "no_image", "no_gpu_runtime"}


def test_a_missing_nvidia_runtime_is_found_before_the_stop(vllm_rig, nvml, no_real_cards):
    vllm_rig.switch("demo/mtp")
    before = vllm_rig.containers()
    vllm_rig.env |= nvml.env
    ran = vllm_rig.switch(MAIN, code=3)
    assert ran.error["code"] == "no_gpu_runtime"
    assert "Container Toolkit" in ran.error["hint"]
    assert vllm_rig.containers() == before


def test_a_full_card_is_refused_with_figures_and_holders(gpu_rig, nvml):
    gpu_rig.switch("demo/mtp")
    before = gpu_rig.containers()
    nvml.hold(0, os.getpid(), 20000)
    ran = gpu_rig.switch(MAIN, code=3)
    assert ran.error["code"] == "not_enough_vram"
    assert "4,259 MiB free of 24,576" in ran.said
    assert f"(pid {os.getpid()}) 20,000 MiB" in ran.said
    assert gpu_rig.containers() == before
    assert "because of --force" in gpu_rig.switch(MAIN, "--force", "--dry-run").err


@pytest.mark.parametrize(("gpu", "index"), [("auto", 1), ("2", 2), (uuid(2).upper(), 2), ("0,2", 2)])
def test_the_card_is_chosen_by_free_memory_index_or_uuid(gpu_rig, nvml, gpu, index):
    nvml.cards(9000, 24259, 24100)
    assert f"running on card {index} " in gpu_rig.switch(MAIN, "--dry-run", gpu=gpu).err


@pytest.mark.parametrize(
    ("state", "code", "said"),
    [
        ("init 9", "driver_not_loaded", "modprobe"),
        ("init 18", "driver_mismatch", "Reboot"),
        ("init 4", "no_gpu_permission", "group"),
        ("card 24576 24259 15 RTX 3090", "card_lost", "Card 0 has fallen off the bus"),
        ("", "too_few_cards", "0 can be used"),
    ],
)
def test_each_driver_fault_has_its_own_message(gpu_rig, nvml, state, code, said):
    nvml.cards()
    nvml.add(state)
    ran = gpu_rig.switch(MAIN, code=3)
    assert ran.error["code"] == code
    assert said in ran.said


def test_a_lost_card_does_not_hide_a_good_one(gpu_rig, nvml):
    nvml.cards(24259, 24259, lost=[0])
    err = gpu_rig.switch(MAIN, "--dry-run").err
    assert "Card 0 has fallen off the bus" in err
    assert "running on card 1 " in err


def test_a_driver_that_lists_no_processes_still_works(gpu_rig, tmp_path):
    gpu_rig.env["LD_LIBRARY_PATH"] = str(compile_library(tmp_path / "old", "-DWITHOUT_PROCESS_LIST"))
    gpu_rig.switch(MAIN)
    assert "measured again" in gpu_rig.switch("vllm/long-text").err


def test_the_new_stack_starts_only_once_the_memory_is_back(gpu_rig, nvml, proxy):
    gpu_rig.switch(MAIN)
    lingering, alive_at_start = subprocess.Popen(["sleep", "60"]), []

    def linger(call):
        if call.endswith("/stop"):
            nvml.hold(0, lingering.pid, 22000)
            threading.Timer(1, lambda: (lingering.kill(), lingering.wait())).start()
            proxy.before = lambda call: call.endswith("/start") and alive_at_start.append(lingering.poll() is None)

    proxy.after = linger
    gpu_rig.switch("vllm/long-text")
    assert alive_at_start == [False]


def test_under_wsl2_it_warns_goes_on_and_measures_again(gpu_rig, nvml):
    nvml.shows_amounts = False
    gpu_rig.switch(MAIN, release_timeout=1)
    assert "as under WSL2" in gpu_rig.switch("vllm/long-text", release_timeout=1).err

    nvml.hold(0, os.getpid(), 9000)  # nobody can tell this from the running stack's share until that has stopped
    ran = gpu_rig.switch(MAIN, release_timeout=1, code=4)
    assert ran.error["code"] == "vram_not_released"
    assert "15,259 MiB free" in ran.said
    assert gpu_rig.states() == {"vllm/long-text": "serving"}
