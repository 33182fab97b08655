"""`sleep=on` on real Docker, with the real middleware in the stand-in for vLLM, and the stand-in for NVML."""

import re

import pytest

from support.nvml import IDLE_3090_MIB

MAIN = "vllm/bounded-thinking"


@pytest.fixture
def sleepy_rig(gpu_rig, proxy, nvml, daemon):
    """While a container is paused, it holds only `left_mib` of the card, by its model's name."""
    gpu_rig.left_mib = {}

    def move_memory(call):
        if re.fullmatch(r"POST /containers/\w+/(un)?pause", call):
            nvml.cards(IDLE_3090_MIB)
            for container in gpu_rig.running():
                left_mib = gpu_rig.left_mib.get(container.labels["club.model"])
                mib = left_mib if container.status == "paused" else gpu_rig.takes_mib
                if mib:
                    nvml.hold(0, daemon.api.inspect_container(container.id)["State"]["Pid"], mib)

    proxy.after = move_memory
    return gpu_rig


def test_two_stacks_trade_the_card_and_the_port_until_one_keeps_its_vram(sleepy_rig):
    rig = sleepy_rig

    def switch(name):
        return rig.switch(MAIN, served_names=name, sleep="on")

    def started():
        return {container.labels["club.model"]: container.started_at for container in rig.running()}

    assert switch("a").json["woke"] is False
    switch("b")
    before = started()
    woken = switch("a")
    assert (woken.json["woke"], woken.gates) == (True, {"serves": "pass", "fire": "pass", "mtp": "pass"})
    assert started() == before
    assert re.search(r"sleeping.*memory +\d+ MB of RAM.*it is asleep", rig("status").out, re.DOTALL)

    rig.left_mib["a"] = 1300  # with which the drafter of the next could not load
    assert "because its VRAM is needed" in switch("c").err
    assert started().keys() == {"b", "c"}, "b holds nothing, so it sleeps on"

    rig.left_mib["c"] = rig.takes_mib
    ran = rig.json("stop", "--idle")
    assert (ran.json["asleep"], ran.json["freed_mib"]) == (False, rig.takes_mib)
    assert "its VRAM did not come back" in ran.err
    rig("down")
    assert rig.containers() == []
