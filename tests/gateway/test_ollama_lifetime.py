"""Loading, unloading and waiting in Ollama's API, through its Python client, on the in-memory rig."""

import json
import time

import ollama
import pytest
import requests

from club.base.waiting import wait_until
from club.gateway.config import PeerAddress
from club.gateway.proxy import exchange

from support.gateway import HELLO, gateway_for
from support.held_engine import held_engine
from support.memory_gateway import add_variant, memory_gateway


def client_of(gateway):
    return ollama.Client(gateway.url, trust_env=False)


def loaded(client):
    return [model.model for model in client.ps().models]


def test_keep_alive_unloads_a_model_and_an_empty_request_loads_it(memory):
    memory.switch("qwen3:8b")
    with memory_gateway(memory) as gateway:
        client = client_of(gateway)
        assert client.chat("qwen3:8b", HELLO, keep_alive="10m").message.content == "Hi"
        assert client.ps().models[0].expires_at.timestamp() == pytest.approx(time.time() + 600, abs=60)
        assert client.generate("qwen3:8b", keep_alive=0).done_reason == "unload"
        assert wait_until(lambda: not loaded(client) and not memory.served(), 30)
        assert client.generate("qwen3:8b", keep_alive=0).done_reason == "unload"
        assert client.show("qwen3:8b").capabilities == ["completion"]
        assert [model.model for model in client.list().models] == ["qwen3:8b"]
        assert not memory.served(), "none of these may wake it"
        assert client.chat("qwen3:8b:no-think", []).done_reason == "load"
        assert (memory.served(), loaded(client)) == ("qwen3:8b", ["qwen3:8b"])
        assert client.chat("qwen3:8b", HELLO, keep_alive=0).message.content == "Hi"
        assert wait_until(lambda: not memory.served(), 30)


@pytest.mark.parametrize(
    ("settings", "status", "words"),
    [({"pin": True}, 409, "`club stop test/plain`"), ({"api_key": "secret-key-1"}, 401, "Send the stack's key")],
)
def test_a_stack_that_must_stay_is_not_unloaded(memory, settings, status, words):
    memory.switch("main", settings)
    with memory_gateway(memory) as gateway:
        with pytest.raises(ollama.ResponseError, match=words) as refused:
            client_of(gateway).generate("main", keep_alive=0)
        assert refused.value.status_code == status
        response = requests.post(f"{gateway.url}/api/chat", json={"model": "main", "messages": HELLO, "keep_alive": 0})
        assert response.headers["X-Club-Ignored"] == "keep_alive"
        assert loaded(client_of(gateway)) == ["main:latest"]


@pytest.mark.parametrize(("settings", "share"), [({}, 1), ({"gpu": "none"}, 0), ({"offload": 8}, 0.55)])
def test_ps_gives_the_part_of_the_weights_that_is_on_the_card(memory, settings, share):
    variant = memory.add_model("large", 1000, **settings)
    path = memory.home.config / "variants" / f"{variant}.yaml"
    content = json.loads(path.read_text())
    content["model"]["layers"] = {"kib": [900 * 1024 // 16] * 16}
    path.write_text(json.dumps(content))
    memory.club.switch(variant)
    with memory_gateway(memory) as gateway:
        [model] = client_of(gateway).ps().models
    assert model.size_vram / model.size == pytest.approx(share, abs=0.01)


def test_on_demand_a_model_is_listed_and_shown_before_it_runs(memory, monkeypatch, tmp_path):
    monkeypatch.setenv("CLUB_CACHE", str(tmp_path / "cache"))
    add_variant(memory, "other", context=4096)
    memory.switch("main")
    with memory_gateway(memory, on_demand=True) as gateway:
        client = client_of(gateway)
        assert {"main:latest", "my/other:latest", "other:latest"} <= {model.model for model in client.list().models}
        assert [model.model for model in client.list().models if not model.size] == [], "as a demo that is not made"
        assert client.show("other:latest").modelinfo["unknown.context_length"] == 4096
        assert memory.served() == "main"
        client.generate("other:latest")
        assert memory.served() == "other"


@pytest.mark.parametrize(
    ("method", "route", "command"),
    [
        ("POST", "pull", "club switch"),
        ("POST", "create", "club add"),
        ("POST", "blobs/sha256:00", "club add"),
        ("POST", "copy", "served_names"),
        ("POST", "push", "club disk"),
        ("DELETE", "delete", "club rm"),
    ],
)
def test_a_route_that_would_change_models_names_the_command(memory, method, route, command):
    with memory_gateway(memory, max_body_mib=0) as gateway:  # no body is read, so none is too large
        response = requests.request(method, f"{gateway.url}/api/{route}", data=b"GGUF")
    assert response.status_code == 400
    assert command in response.json()["error"]


def test_the_heartbeat_needs_no_stack_and_leaves_a_browser_the_engines_page(memory):
    with memory_gateway(memory) as gateway:
        assert requests.head(gateway.url).ok
        assert requests.get(gateway.url).text == "Ollama is running"
        assert requests.get(gateway.url, headers={"Accept": "text/html"}).status_code == 503
    with memory_gateway(memory, api_key="secret-key-1") as gateway:
        assert requests.get(f"{gateway.url}/api/tags").json()["error"].startswith("Send the gateway's key")


@pytest.fixture
def engine():
    with held_engine("far") as running:
        yield running


def test_a_waiting_stream_gets_empty_pieces_and_an_error_as_a_line(engine, tmp_path, monkeypatch):
    monkeypatch.setattr(exchange, "STATUS_WAIT_S", 0.02)
    monkeypatch.setattr(exchange, "KEEP_ALIVE_S", 0.02)
    engine.may_start.clear()
    with gateway_for(engine.url, "llamacpp", tmp_path) as gateway:
        pieces = client_of(gateway).chat("far", HELLO, stream=True)
        assert [next(pieces).message.content for _ in range(3)] == [""] * 3
        engine.may_start.set()
        assert "".join(piece.message.content for piece in pieces) == "I am far"
        engine.cuts_replies = True
        with pytest.raises(ollama.ResponseError, match="went away"):
            list(client_of(gateway).chat("far", HELLO, stream=True))


@pytest.mark.parametrize("is_gateway", [True, False], ids=["gateway", "engine"])
def test_a_peers_model_is_listed_and_answers(memory, engine, tmp_path, is_gateway):
    with gateway_for(engine.url, "llamacpp", tmp_path / "far") as far:
        peer = PeerAddress("attic", far.url if is_gateway else engine.url, None)
        with memory_gateway(memory, peers=(peer,)) as gateway:
            client = client_of(gateway)
            listed = client.list().models[0]
            assert (listed.model, listed.modified_at.year) == ("far:latest", 1), "Go's time that is not set"
            assert "completion" in client.show("far:latest").capabilities
            body = {"model": "far:latest", "messages": HELLO, "keep_alive": "1h"}
            response = requests.post(f"{gateway.url}/api/chat", json=body)
            assert "".join(json.loads(line)["message"]["content"] for line in response.iter_lines()) == "I am far"
            assert response.headers.get("X-Club-Ignored") == (None if is_gateway else "keep_alive")
            with pytest.raises(ollama.ResponseError, match="runs on a peer"):
                client.generate("far", keep_alive=0)


def test_headers_that_come_too_late_are_sent_as_pieces(memory):
    memory.switch("main")
    memory.club.stop(idle=True)
    with memory_gateway(memory) as gateway:
        body = {"model": "main:no-think", "prompt": "Hello", "options": {"num_ctx": 8}}
        pieces = [json.loads(line) for line in requests.post(f"{gateway.url}/api/generate", json=body).iter_lines()]
    headers = [piece["headers"] for piece in pieces if "headers" in piece]
    assert headers == [{"X-Club-Thinking": "off"}, {"X-Club-Ignored": "options.num_ctx"}]
    assert "".join(piece["response"] for piece in pieces) == "Hi"
