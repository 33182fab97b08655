"""Which stack answers a request for embeddings, a ranking or a fill in the middle."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from club.base.waiting import wait_until
from club.errors import BadInput
from club.gateway.apis.embeddings.api import EmbeddingsApi
from club.gateway.config import PeerAddress
from club.gateway.refusal import Refusal

from support.gateway import gateway_for, refusal
from support.held_engine import held_engine
from support.memory_gateway import add_variant, memory_gateway
from support.memory_rig import MemoryRig
from support.ports import reserve_port

TASKS = {"talker": "chat", "vectors": "embed", "ranker": "rerank", "filler": "complete"}
KEY = {"Authorization": "Bearer open-sesame-4711"}


def start(rig, name, **settings):
    add_variant(rig, name, **{"task": TASKS.get(name), "port": reserve_port()} | settings)
    rig.club.switch(f"my/{name}", keep=True)


@pytest.fixture(scope="module")
def full_rig(tmp_path_factory):
    """One stack of each task, for tests that leave it so. The embedder came first, and without --keep."""
    rig = MemoryRig(tmp_path_factory.mktemp("full"))
    for name in ("vectors", "talker", "ranker", "filler"):
        start(rig, name)
    add_variant(rig, "other-vectors", task="embed")
    yield rig
    rig.runtime.close()


@pytest.fixture(scope="module")
def gate(full_rig):
    with memory_gateway(full_rig) as gate:
        yield gate


def who(response):
    assert response.ok, response.text
    return response.json()["model"]


def test_a_request_goes_by_its_name_and_else_to_the_stack_with_its_task(gate):
    assert {who(gate.embed(name)) for name in ("vectors", "VECTORS:latest", "my/vectors", None)} == {"vectors"}
    assert {who(gate.rerank(name)) for name in ("ranker", "my/ranker", "rerank-v3.5", None)} == {"ranker"}
    assert [who(gate.infill(name)) for name in (None, "any", "my/filler")] == ["filler"] * 3
    assert who(gate.chat("any")) == "talker"


@pytest.mark.parametrize(
    "name", ["nomic-embed-text", "vectors:4b", "vectors:Q4_K_M", "other-vectors", "my/other-vectors"]
)
def test_no_other_embedder_answers_a_name(gate, name):
    assert refusal(gate.embed(name)) == (404, "model_not_found")


def test_the_name_is_read_however_the_body_is_spaced(gate):
    padded = " " * 100 + '{"model": "nomic-embed-text", "input": "Hello"}'
    assert refusal(requests.post(f"{gate.url}/v1/embeddings", data=padded)) == (404, "model_not_found")


def test_the_size_of_a_vector_is_checked_only_in_a_reply_that_is_json():
    api = EmbeddingsApi()
    api.request = {"dimensions": 2, "encoding_format": "bytes"}
    api.read_reply(bytes(8))
    api.request = {"dimensions": 2}
    with pytest.raises(Refusal, match="have 1 dimensions"):
        api.read_reply(b'{"data": [{"embedding": [1]}]}')


def test_a_model_of_the_wrong_kind_is_refused_with_the_name_of_the_right_one(gate):
    for response, right in (
        (gate.embed("talker"), "vectors"),
        (gate.chat("my/vectors"), "talker"),
        (gate.rerank("vectors"), "ranker"),
    ):
        assert refusal(response) == (400, "wrong_task")
        assert f"Ask for {right}." in response.text


def test_the_list_has_the_chat_model_first_and_gives_the_others_no_presets(gate):
    listed = [(model.id, model.task) for model in gate.client.models.list()]
    assert listed[0] == ("talker", "chat")
    assert {name: task for name, task in listed if not name.startswith("talker:")} == TASKS


@pytest.mark.parametrize("path", ["/sleep", "//wake_up", "/checkpoint/prepare"])
def test_no_client_puts_an_engine_to_sleep(gate, path):
    assert refusal(requests.post(gate.url + path)) == (403, "not_forwarded")


def test_without_a_completion_model_infill_goes_to_the_chat_model_and_says_what_vllm_lacks(tmp_path):
    with held_engine("talker") as engine:
        engine.owner = "vllm"
        with gateway_for(engine.url, "vllm", tmp_path) as gate:
            response = gate.infill(None)
    assert refusal(response) == (400, "unsupported")
    assert "vLLM has no /infill" in response.text


def test_the_first_chat_model_is_the_main_one_even_if_an_embedder_came_before_it(memory):
    for name in ("vectors", "talker"):
        start(memory, name)
    start(memory, "side", task="chat")
    with memory_gateway(memory) as gate:
        assert who(gate.chat("any")) == "talker"


def test_of_two_rerankers_the_client_or_the_default_must_choose(memory):
    start(memory, "ranker")
    start(memory, "second", task="rerank")
    with memory_gateway(memory) as gate:
        assert refusal(gate.rerank("any")) == (400, "which_model")
        assert refusal(gate.chat("any")) == (503, "nothing_running")
    with memory_gateway(memory, defaults=("ranker",)) as gate:
        assert [who(gate.rerank(name)) for name in ("any", None, "second")] == ["ranker", "ranker", "second"]


def test_each_default_answers_the_unowned_names_of_its_task(memory):
    for name in ("talker", "vectors"):
        start(memory, name)
    start(memory, "side", task="chat")
    add_variant(memory, "absent", task="chat")
    with memory_gateway(memory, defaults=("my/side", "vectors")) as gate:
        assert [who(gate.chat(name)) for name in ("gpt-4", None, "talker")] == ["side", "side", "talker"]
        assert gate.chat("gpt-4:no-think").headers["X-Club-Thinking"] == "off"
        assert refusal(gate.chat("absent")) == (404, "model_not_found")
        assert gate.client.models.list().data[0].id == "my/side"
        memory.club.down("my/side")
        assert refusal(gate.chat("gpt-4")) == (404, "model_not_found")


def test_a_default_embedder_answers_only_requests_that_name_no_model(memory):
    for name in ("vectors", "second"):
        start(memory, name, task="embed")
    with memory_gateway(memory, defaults=("vectors",)) as gate:
        assert who(gate.embed(None)) == "vectors"
        for name in ("text-embedding-3-small", "second:4b"):
            assert refusal(gate.embed(name)) == (404, "model_not_found")


@pytest.mark.parametrize(
    ("defaults", "message"),
    [(("talkr",), "neither a variant nor a model"), (("vectors", "other-vectors"), "two models with the task embed")],
)
def test_a_default_that_cannot_work_is_refused_at_the_start(full_rig, defaults, message):
    with pytest.raises(BadInput, match=message), memory_gateway(full_rig, defaults=defaults):
        pass


def test_a_peers_embedder_answers_its_exact_name_and_can_be_the_default(gate, memory):
    start(memory, "near", task="embed")
    peers = (PeerAddress("attic", gate.url, None),)
    with memory_gateway(memory, peers=peers, defaults=("talker", "ranker")) as front:
        assert [who(front.embed(name)) for name in ("vectors", "vectors:latest", "near")] == [
            "vectors",
            "vectors",
            "near",
        ]
        assert refusal(front.embed("vectors:4b")) == (404, "model_not_found")
        assert who(front.chat("gpt-4")) == "talker"
        assert who(front.rerank("any")) == "ranker"


def test_embeddings_neither_wait_for_a_switch_of_the_chat_model_nor_wake_it(memory):
    start(memory, "talker", port=memory.port)
    start(memory, "vectors")
    add_variant(memory, "next")
    is_starting = threading.Event()
    may_start = threading.Event()

    def hold_the_start(effect):
        if effect == "start":
            is_starting.set()
            may_start.wait(30)

    memory.runtime.before = hold_the_start
    with memory_gateway(memory, max_waiting=1) as gate, ThreadPoolExecutor(1) as pool:
        switch = pool.submit(memory.club.switch, "my/next", keep=True)
        assert is_starting.wait(30)
        with gate.chat("next", stream=True):  # the one request that may wait
            assert [who(gate.embed(name)) for name in ("vectors", None)] == ["vectors"] * 2
            assert refusal(gate.embed("unknown")) == (404, "model_not_found")
            assert refusal(gate.rerank("any")) == (404, "model_not_found")
            assert not switch.done()
        may_start.set()
        switch.result()
        memory.club.stop("my/next", idle=True)
        assert who(gate.embed("vectors")) == "vectors"
        assert refusal(gate.embed("next")) == (400, "wrong_task")
        assert requests.get(f"{gate.url}/health").ok
        assert list(memory.running()) == ["vectors"]


def test_an_idle_embedder_wakes_only_for_its_key(memory):
    start(memory, "vectors", api_key="open-sesame-4711")
    memory.club.stop(idle=True)
    with memory_gateway(memory) as gate:
        assert refusal(gate.embed("vectors")) == (401, "invalid_api_key")
        assert memory.running() == {}
        assert who(gate.embed("vectors", headers=KEY)) == "vectors"


def test_each_stack_has_its_own_idle_limit(memory):
    settings = {"follows": {}, "own": {"idle": 600}, "never": {"idle": 0}, "pinned": {"pin": True}}
    for name, its_own in settings.items():
        start(memory, name, task="embed", **its_own)
    start(memory, "last", task="embed", pin=True, idle=2)
    with memory_gateway(memory, idle_s=1):
        assert wait_until(lambda: "last" not in memory.running(), 30)
        assert set(memory.running()) == {"own", "never", "pinned"}


def test_a_variants_idle_limit_needs_no_flag_and_requests_hold_it_off(memory):
    start(memory, "vectors", idle=1)
    with memory_gateway(memory) as gate:
        assert not wait_until(lambda: not gate.embed("vectors").ok or "Stopping" in gate.log, 1.6)
        assert wait_until(lambda: not memory.running(), 30)
        assert who(gate.embed("vectors")) == "vectors"
