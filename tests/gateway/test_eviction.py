"""What --on-demand starts beside the running stacks on one simulated card, and what it evicts."""

import time

import pytest

from club.base.waiting import wait_until

from support.gateway import refusal
from support.memory_gateway import memory_gateway


@pytest.fixture
def card(memory):
    """Three of the small chat models fit together, and the large one beside one of them."""
    for name in "abc":
        memory.add_model(name, 6000)
    memory.add_model("large", 14000)
    memory.add_model("vectors", 1000, task="embed")
    return memory


def on_demand(card, **options):
    return memory_gateway(card, on_demand=True, **options)


def ask(gate, *names):
    for name in names:
        response = gate.embed(name) if "vectors" in name else gate.chat(name)
        assert response.ok, response.text
        assert response.json()["model"] == name


def boots(card):
    """When each running container started."""
    return {each.labels["club.model"]: each.started_at for each in card.runtime.containers(stopped_too=False)}


def test_models_load_beside_each_other_and_the_least_recently_used_make_room(card):
    with on_demand(card) as gate:
        ask(gate, "vectors", "a", "b", "c", "a")
        before = boots(card)
        assert len(before) == 4
        ask(gate, "large")
        assert boots(card).keys() == {"vectors", "a", "large"}  # the embedder is older, but its room was not needed
        assert boots(card).items() >= {(name, before[name]) for name in ("vectors", "a")}
        ask(gate, "a", "b")
        assert boots(card).keys() == {"vectors", "a", "b"}


def test_a_client_that_bypasses_the_gateway_counts_as_use(card, monkeypatch):
    monkeypatch.setattr("club.gateway.supervisor.idle._LONGEST_POLL_S", 0)
    answer = card.runtime._answer
    readings = []

    def with_work_on_a(handler, body):
        if handler.path == "/slots" and card.served(handler.server.server_port) == "a":
            readings.append(time.monotonic())
            return 200, [{"id_task": len(readings)}]
        return answer(handler, body)

    monkeypatch.setattr(card.runtime, "_answer", with_work_on_a)
    with on_demand(card) as gate:
        ask(gate, "a", "b", "c")
        readings.clear()
        assert wait_until(lambda: len(readings) > 2, 30)
        ask(gate, "large")
    assert boots(card).keys() == {"a", "large"}


def test_all_that_were_evicted_come_back_if_the_new_one_fails(card):
    card.add_model("broken", 20000, extra_args="--nonsense")
    with on_demand(card) as gate:
        ask(gate, "a", "b", "c")
        before = boots(card)
        assert refusal(gate.chat("broken")) == (502, "switch_failed")
        assert all(boots(card)[name] > started_at for name, started_at in before.items())
        ask(gate, "a", "b", "c")
        assert gate.log.count("Switching to") == 4


def test_a_pinned_stack_is_never_evicted(card):
    card.add_model("held", 12000, pin=True)
    card.club.switch("my/held")
    before = boots(card)
    with on_demand(card) as gate:
        response = gate.chat("large")
    assert refusal(response) == (503, "no_room")
    assert "my/held" in response.text
    assert boots(card) == before


@pytest.mark.parametrize("is_idle", [False, True])
@pytest.mark.parametrize("wants", ["memory", "port"])
def test_an_embedder_never_evicts_the_chat_model(card, wants, is_idle):
    wanted = {"weights_mib": 12000} if wants == "memory" else {"weights_mib": 100, "port": card.port}
    card.add_model("huge-vectors", task="embed", **wanted)
    card.club.switch("my/large")
    if is_idle:
        card.club.stop(idle=True)
    before = dict(card.runtime.by_id)
    with on_demand(card) as gate:
        assert refusal(gate.embed("huge-vectors")) == (503, "no_room")
        assert card.runtime.by_id == before
        ask(gate, "vectors", "large")


def test_a_minimum_stay_delays_only_what_would_evict_it(card):
    card.add_model("other-large", 14000)
    with on_demand(card, min_stay_s=600, max_wait_s=2) as gate:
        ask(gate, "large", "vectors")
        assert refusal(gate.chat("other-large")) == (503, "still_switching")
        assert gate.log.count("Switching to my/other-large") == 1
    with on_demand(card, min_stay_s=1) as gate:
        ask(gate, "other-large", "large")


def test_a_model_that_is_not_downloaded_says_so(card):
    card.add_model("remote-vectors", 100, task="embed", image="absent")
    with on_demand(card) as gate:
        response = gate.embed("remote-vectors")
    assert refusal(response) == (404, "model_not_found")
    assert "`club pull my/remote-vectors`" in response.text
