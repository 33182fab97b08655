"""Chat, embedding and rerank clients that never pause, while the chat model changes again and again on one card."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from club.base.waiting import wait_until
from club.errors import RolledBack
from club.stacks.spec import StackSpec

from support import minilm
from support.cli import GRAMMAR_GATES
from support.current_engine import TESTED_IMAGE
from support.faults import IS_WHOLE
from support.gateway import gateway
from support.memory_gateway import memory_gateway
from support.nvml import IDLE_3090_MIB
from support.ports import reserve_port

SWITCHES = 50 if IS_WHOLE else 4
PINNED = ("vectors", "ranker")
_PAUSE_S = 0.05


@contextmanager
def clients(gate):
    """Yields the count of each client's answers. Any other outcome fails the test."""
    answers = Counter()
    is_over = threading.Event()

    def chat():
        return gate.chat("any", max_tokens=8).json()["model"] in ("a", "b")

    def stream():
        return gate.chat("any", max_tokens=8, stream=True).text.endswith("data: [DONE]\n\n")

    def embed():
        reply = gate.embed("vectors").json()
        return reply["model"] == "vectors" and len(reply["data"]) == 1

    def rerank():
        reply = gate.rerank("ranker").json()
        return reply["model"] == "ranker" and len(reply["results"]) == 2

    def keep_asking(ask):
        while not is_over.wait(_PAUSE_S):
            assert ask(), f"{ask.__name__} got a wrong answer"
            answers[ask.__name__] += 1

    asking = [chat, embed, embed, rerank, stream]
    with ThreadPoolExecutor(len(asking)) as pool:
        running = [pool.submit(keep_asking, ask) for ask in asking]
        try:
            yield answers
        finally:
            is_over.set()
            for client in running:
                client.result()


def soak(gate, switch_by_hand, fail_by_hand):
    """From `a`. Every other pair of switches is made on demand, and a switch that fails precedes every tenth."""
    with clients(gate) as answers:
        for number in range(SWITCHES):
            name = "ba"[number % 2]
            if number % 10 == 0:
                fail_by_hand()
            if number % 4 < 2:
                switch_by_hand(name)
            assert gate.chat(name, max_tokens=2).json()["model"] == name
            before = answers.copy()
            assert wait_until(lambda before=before: len(answers - before) == 4, 60), gate.log
    assert gate.log.count("Switching to") == SWITCHES // 2 - SWITCHES % 4 // 2
    print(f"{SWITCHES} switches; answers: {dict(answers)}")


def planned_mib(containers):
    return sum(StackSpec.from_labels(each.labels).need_mib for each in containers if each.is_up)


def pinned_boots(containers):
    return {(each.id, each.started_at, each.is_up) for each in containers if each.labels["club.model"] in PINNED}


def test_in_memory(memory):
    memory.add_model("vectors", 600, task="embed", pin=True)
    memory.add_model("ranker", 600, task="rerank", pin=True)
    memory.add_model("a", 17000)
    memory.add_model("b", 16000, context="auto")
    memory.add_model("broken", 17000, extra_args="--nonsense")
    for name in ("a", *PINNED):
        memory.club.switch(f"my/{name}", keep=True)
    boots = pinned_boots(memory.runtime.containers())
    plans = []
    memory.runtime.after = lambda _: plans.append(planned_mib(memory.runtime.containers()))

    def fail():
        with pytest.raises(RolledBack):
            memory.club.switch("my/broken", queue=True)

    with memory_gateway(memory, on_demand=True) as gate:
        soak(gate, lambda name: memory.club.switch(f"my/{name}", queue=True), fail)
    assert pinned_boots(memory.runtime.containers()) == boots
    assert 18000 < max(plans) <= IDLE_3090_MIB


@pytest.mark.soak
def test_on_docker_and_llama_server(rig, proxy, nvml):
    """The card has room for the pinned stacks and one chat model, but not two."""
    rig.env |= nvml.env
    proxy.has_gpu_runtime = True
    rig.write("config.yaml", f"settings: {{port: {rig.port}}}")
    for name, more in {"a": "", "b": "", "broken": ", extra_args: --nonsense"}.items():
        settings = f"{{served_names: {name}, gpu: auto, skip_gates: '{GRAMMAR_GATES}'{more}}}"
        rig.write(f"variants/my/{name}.yaml", f"extends: demo/mtp\nsettings: {settings}")
    plans = []

    def take_memory(inspected, _devices):
        nvml.hold(0, inspected["State"]["Pid"], StackSpec.from_labels(inspected["Config"]["Labels"]).need_mib)
        plans.append(planned_mib(rig.containers()))

    proxy.on_gpu_start = take_memory
    rig("switch", "my/a")
    [chat] = rig.containers()
    for name, weights in zip(PINNED, (minilm.embedder_gguf(), minilm.reranker_gguf()), strict=True):
        rig.switch(weights, "--keep", port=reserve_port(), served_names=name, pin="on", threads=1, image=TESTED_IMAGE)
    card_mib = plans[-1] + planned_mib([chat]) * 3 // 4
    nvml.shrink(card_mib)
    boots = pinned_boots(rig.containers())
    with gateway(rig, "--on-demand", "--min-stay", 0) as gate:
        soak(
            gate,
            lambda name: rig("switch", f"my/{name}", "--queue"),
            lambda: rig("switch", "my/broken", "--queue", code=RolledBack.exit_code),
        )
        assert "sent again" not in gate.log
    assert pinned_boots(rig.containers()) == boots
    assert len(plans) > SWITCHES
    assert max(plans) <= card_mib
