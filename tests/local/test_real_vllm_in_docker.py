"""`club switch vllm/bounded-thinking` on real vLLM in Docker. The tests share its boots, so they run in order."""

import pytest

from club.engines.client import Client

from support.cli import sets
from support.gateway import gateway, message, thinking
from support.vllm_real import cpu_image, smollm2_with_think_tokens

pytestmark = pytest.mark.vllm

MAIN = "vllm/bounded-thinking"
BOOT_S = 1500
GATES = {"serves": "pass", "gpu": "skip", "parse": "pass", "fire": "pass", "mtp": "pass", "recall": "pass"}


@pytest.fixture(scope="module")
def on_cpu(daemon):
    """All that is overridden. docs/development.md says why."""
    return {
        "image": cpu_image(daemon),
        "weights": smollm2_with_think_tokens(),
        "gpu": "none",
        "gpu_memory_utilization": 0.15,
        "kv_cache": "auto",
        "dtype": "float32",
        "drafter": "ngram",
        "eager": "on",
    }


@pytest.fixture(scope="module")
def switch(shared_rig, on_cpu):
    def switch(code=0, **more):
        settings = sets(port=shared_rig.port, **on_cpu, **more)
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
