"""`club switch vllm/bounded-thinking` on real vLLM in Docker. The tests share its boots, so they run in order."""

import pytest
import requests

from club.engines.client import Client
from club.engines.vllm.sleep_middleware import SLEEP_PATH, TOKEN_HEADER, TOKEN_VARIABLE, WAKE_PATH

from support.cli import sets
from support.gateway import gateway, message, thinking
from support.vllm_real import on_cpu

pytestmark = pytest.mark.vllm

MAIN = "vllm/bounded-thinking"
BOOT_S = 1500
GATES = {"serves": "pass", "gpu": "skip", "parse": "pass", "fire": "pass", "mtp": "pass", "recall": "pass"}


@pytest.fixture(scope="module")
def switch(shared_rig, daemon):
    def switch(code=0, **more):
        settings = sets(port=shared_rig.port, **on_cpu(daemon), **more)
        return shared_rig.json("switch", MAIN, *settings, code=code, timeout=BOOT_S)

    return switch


def engine_at(rig):
    return Client(rig.url).engine.name


def test_a_failed_gate_brings_llamacpp_back(shared_rig, switch):
    [before] = shared_rig.running()
    ran = switch(enable_in_reasoning="off", code=4)
    assert (ran.gates["parse"], ran.gates["fire"]) == ("pass", "fail")
    assert "enable_in_reasoning" in ran.error["hint"]
    assert [container.id for container in shared_rig.running()] == [before.id]
    assert engine_at(shared_rig) == "llamacpp"


def test_the_gateway_bounds_its_thinking_before_and_after_a_stop(shared_rig, switch):
    assert switch().gates == GATES
    [first] = shared_rig.running()
    with gateway(shared_rig) as front:

        def plan():
            response = front.chat("any:scratchpad", max_tokens=24)
            assert thinking(response) == "scratchpad"
            return message(response)["reasoning_content"]

        assert plan().startswith("PLAN: ")
        shared_rig("stop")
        assert shared_rig.running() == []
        shared_rig("start", timeout=BOOT_S)
        assert [container.id for container in shared_rig.running()] == [first.id]
        assert plan().startswith("PLAN: ")


def test_after_a_swap_to_llamacpp_it_passes_its_gates(shared_rig, switch):
    switch()
    shared_rig.switch("demo/mtp")
    assert engine_at(shared_rig) == "llamacpp"
    ran = switch()
    assert ran.json["changed"]
    assert ran.gates == GATES
    assert "n-gram drafter proposed" in ran.gate("mtp")
    assert "under the grammar" in ran.gate("mtp")
    assert engine_at(shared_rig) == "vllm"


def test_it_sleeps_and_wakes_and_only_for_club(shared_rig, switch):
    def vllm():
        [container] = [each for each in shared_rig.running() if TOKEN_VARIABLE in each.variables]
        return container

    assert switch(sleep="on").gates == GATES
    first = vllm()
    token = {TOKEN_HEADER: first.variables[TOKEN_VARIABLE]}
    for path in (SLEEP_PATH, WAKE_PATH, "/sleep", "/wake_up", "/pause", "/checkpoint/prepare"):
        assert requests.post(shared_rig.url + path, headers={TOKEN_HEADER: "wrong"}).status_code == 404

    shared_rig.switch("demo/mtp")
    assert engine_at(shared_rig) == "llamacpp"
    [_, asleep] = shared_rig.json("status").json["stacks"]
    assert asleep["state"] == "sleeping"
    assert asleep["ram_bytes"] > 500e6
    assert b"sleep mode is not supported on CPU" in b"".join(shared_rig.runtime.log(first)), "it reached the worker"
    ran = switch(sleep="on")
    assert (ran.json["woke"], ran.gates) == (True, {"serves": "pass", "fire": "pass", "mtp": "pass"})

    with gateway(shared_rig) as front:
        assert requests.post(front.url + SLEEP_PATH, headers=token).status_code == 404
        assert shared_rig.json("stop", "--idle").json["asleep"]
        assert message(front.chat("any:scratchpad", max_tokens=24))["reasoning_content"].startswith("PLAN: ")
    assert vllm().started_at == first.started_at

    shared_rig("stop")
    assert shared_rig.running() == []
