"""A peer's model is answered by that model or by an error, whatever becomes of the peer."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import requests

from club.base.paths import Home
from club.base.waiting import wait_until
from club.gateway.config import PeerAddress
from club.gateway.proxy import peers, routing

from support.gateway import HELLO, gateway_for, message, refusal
from support.held_engine import held_engine
from support.servers import answering


@pytest.fixture(autouse=True)
def lists_are_never_fresh(monkeypatch):
    monkeypatch.setattr(peers, "FRESH_S", 0)


@pytest.fixture
def far():
    with held_engine("Far", "second:latest") as engine:
        yield engine


@pytest.fixture
def gateway_with(tmp_path):
    @contextmanager
    def start(**urls):
        options = {"peers": tuple(PeerAddress(name, url, None) for name, url in urls.items())}
        with gateway_for(near.url, "llamacpp", tmp_path, options) as gate:
            yield gate

    with held_engine("near") as near:
        yield start


def answer(gate, model):
    return message(gate.chat(model))["content"]


def listed(gate):
    return [model.id for model in gate.client.models.list()]


def test_every_model_of_a_peer_is_listed_and_answers(gateway_with, far):
    with gateway_with(attic=far.url) as gate:
        assert {"Far", "Far:no-think", "second:latest", "second:latest:no-think"} <= set(listed(gate))
        assert answer(gate, "far:Q4_K_M:no-think") == "I am Far"
        assert [answer(gate, name) for name in ("second", "second:latest:think")] == ["I am second:latest"] * 2


def test_the_names_of_a_peer_that_is_down_get_503_also_after_a_restart(gateway_with, far):
    with gateway_with(attic=far.url) as gate:
        assert answer(gate, "far") == "I am Far"
        far.is_down = True
        assert refusal(gate.chat("far")) == (503, "peer_down")
    with gateway_with(attic=far.url) as gate:
        for name in ("far", "FAR:no-think", "far:latest:think", "second"):
            assert refusal(gate.chat(name)) == (503, "peer_down")
        assert [answer(gate, name) for name in ("near", "gpt-4")] == ["I am near"] * 2
        far.is_down = False
        assert wait_until(lambda: gate.chat("far").ok, 20)
        assert answer(gate, "far") == "I am Far"
    with gateway_with() as gate:
        assert answer(gate, "far") == "I am near", "without the peer, it is a name like any other"


def test_until_a_peer_has_answered_once_any_unknown_name_may_be_its_own(gateway_with, far):
    far.is_down = True
    with gateway_with(attic=far.url) as gate:
        assert refusal(gate.chat("far")) == (503, "peer_down")
        assert [answer(gate, name) for name in ("near", None)] == ["I am near"] * 2


def test_a_name_that_a_bare_engine_has_lost_is_answered_by_neither_rig(gateway_with, far):
    with gateway_with(attic=far.url) as gate:
        assert answer(gate, "far") == "I am Far"
        far.models = ["next"]
        assert refusal(gate.chat("far")) == (503, "model_not_served")
        assert answer(gate, "next") == "I am next"


def test_a_gateway_gives_a_peers_request_only_to_the_model_that_it_names(gateway_with):
    with gateway_with() as gate:
        from_peer = {"X-Club-From-Peer": "1"}
        assert refusal(gate.chat("switched-away", from_peer)) == (503, "model_not_served")
        assert gate.chat("near:latest:no-think", from_peer).ok


def test_every_name_of_a_peers_stack_reaches_it(gateway_with, far, tmp_path):
    with gateway_for(far.url, "llamacpp", tmp_path / "attic") as attic, gateway_with(attic=attic.url) as gate:
        assert answer(gate, "second:latest") == "I am second:latest"


@pytest.mark.parametrize("text", ["{", '{"format": 2, "names": 5}'])
def test_a_record_that_cannot_be_read_is_replaced_unless_it_is_newer(gateway_with, far, tmp_path, text):
    path = Home.locate({"CLUB_HOME": str(tmp_path)}).state / "peers" / "attic.json"
    path.parent.mkdir(parents=True)
    path.write_text(text)
    with gateway_with(attic=far.url) as gate:
        assert answer(gate, "far") == "I am Far"
    if text == "{":
        assert json.loads(path.read_text()) == {"format": 1, "names": ["far", "second", "second:latest"]}
    else:
        assert path.read_text() == text


def test_a_request_moves_on_from_a_peer_that_freezes(gateway_with, monkeypatch):
    monkeypatch.setattr(routing, "FROZEN_S", 1.5)
    with held_engine("far") as first, held_engine("far") as second, ThreadPoolExecutor() as pool:
        first.may_start.clear()
        second.may_start.clear()
        with gateway_with(attic=first.url, garage=second.url) as gate:
            asking = pool.submit(answer, gate, "far")
            assert wait_until(lambda: first.asked or second.asked, 20)
            frozen, other = (first, second) if first.asked else (second, first)
            frozen.is_thawed.clear()
            other.may_start.set()
            try:
                assert asking.result(timeout=30) == "I am far"
                assert answer(gate, "far") == "I am far"
                assert (len(frozen.asked), len(other.asked)) == (1, 2)
            finally:
                frozen.may_start.set()


def test_a_frozen_peer_does_not_keep_another_from_being_read(gateway_with, far):
    with held_engine("frozen") as frozen:
        frozen.is_thawed.clear()
        with gateway_with(garage=frozen.url, attic=far.url) as gate, ThreadPoolExecutor() as pool:
            asking = pool.submit(answer, gate, "far")
            assert wait_until(lambda: far.listings, 20)
            assert "cannot be used" not in gate.log, "it was read before the frozen one timed out"
            frozen.is_thawed.set()
            assert asking.result() == "I am Far"


def test_a_peer_that_freezes_within_a_stream_ends_it_with_an_error(gateway_with, far, monkeypatch):
    monkeypatch.setattr(routing, "FROZEN_S", 1.5)
    far.may_finish.clear()
    with gateway_with(attic=far.url) as gate:
        lines = gate.chat("far", stream=True).iter_lines(chunk_size=None)
        assert any(b"I am " in line for line in lines)
        far.is_thawed.clear()
        assert b"peer_lost" in b"".join(lines)


def test_a_slow_peer_that_shows_signs_of_life_is_waited_for(gateway_with, far, monkeypatch):
    monkeypatch.setattr(routing, "FROZEN_S", 2)
    far.may_start.clear()
    with gateway_with(attic=far.url) as gate, ThreadPoolExecutor() as pool:
        asking = pool.submit(answer, gate, "far")
        assert wait_until(lambda: far.asked, 20)
        before = far.listings
        assert wait_until(lambda: far.listings > before + 3 or asking.done(), 30), "that outlasts the limit"
        far.may_start.set()
        assert asking.result() == "I am Far"


@pytest.mark.parametrize("length", [None, 500], ids=["no length", "a length"])
def test_half_of_a_peers_reply_is_never_passed_on(gateway_with, length):
    def dying_gateway(handler, body):
        if handler.path == "/v1/models":
            return 200, {"data": [{"id": "far", "owned_by": "club"}]}
        handler.send_response(200)
        handler.send_header("Content-Type", "text/event-stream" if body.get("stream") else "application/json")
        if length:
            handler.send_header("Content-Length", length)
        handler.end_headers()
        handler.wfile.write(b'data: {"choices": []}\n\n' if body.get("stream") else b'{"choices": [')
        return None

    with answering(dying_gateway) as url, gateway_with(attic=url) as gate:
        assert refusal(gate.chat("far")) == (503, "peer_down")
        assert refusal(requests.post(f"{gate.url}/v1/completions", json={"model": "far"})) == (503, "peer_down")
        events = gate.chat("far", messages=HELLO, stream=True).text.strip().split("\n\n")
        assert json.loads(events[-1][5:])["error"]["code"] == "peer_lost"
