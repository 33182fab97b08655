"""Who may cause a switch or a start, how a variant comes back, and what a switch waits for."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from club.backend.options import GatewayTerms
from club.base.progress import Progress
from club.base.waiting import wait_until
from club.errors import Refused
from club.local import readiness
from club.stacks import traffic
from club.stacks.lock import locked
from club.stacks.spec import HOME_LABEL, StackSpec

from support.gateway import refusal
from support.memory_gateway import add_variant, change_container, memory_gateway
from support.ports import reserve_port
from support.servers import chat

SECRET = "open-sesame-4711"
KEY = {"Authorization": f"Bearer {SECRET}"}


@pytest.fixture
def rig(memory):
    for name in "abc":
        add_variant(memory, name)
    return memory


def on_demand(rig, **options):
    return memory_gateway(rig, on_demand=True, **options)


def running(rig):
    """The model, the context and the key of what serves."""
    container = rig.runtime.serving_on(rig.port)
    return container and (rig.served(), container.labels["club.context"], container.variables.get("LLAMA_API_KEY"))


def forget_a(rig):
    """After two more switches, not even a stopped container is left of it."""
    for name in ("my/b", "my/c"):
        rig.club.switch(name)


LEAVE_IT = {
    "serving": lambda rig: None,
    "idle": lambda rig: rig.club.stop(idle=True),
    "stopped": lambda rig: rig.club.stop(),
    "crashed": lambda rig: change_container(rig, status="exited", exit_code=1),
    "restarting": lambda rig: change_container(rig, status="restarting", restarts=9),
    "missing": lambda rig: rig.runtime.by_id.clear(),
    "none": lambda rig: rig.club.down(),
}


@pytest.mark.parametrize("state", LEAVE_IT)
def test_without_the_key_nothing_changes_whatever_state_the_stack_is_in(rig, state):
    rig.club.switch("my/a", settings={"api_key": SECRET})
    LEAVE_IT[state](rig)
    before = dict(rig.runtime.by_id)
    with on_demand(rig, allows_actions=True) as gate:
        for name in ("my/b", "b") if state == "serving" else ("my/b", "b", "my/a"):
            assert refusal(gate.chat(name, headers={"Authorization": "Bearer other"})) == (401, "invalid_api_key")
        pressed = requests.post(f"{gate.url}/club/api/switch", json={"variant": "my/b"})
        assert refusal(pressed) == (401, "invalid_api_key")
        assert rig.runtime.by_id == before
        if state != "stopped":
            assert gate.chat("my/b", headers=KEY).json()["model"] == "b"


def test_a_stack_that_came_while_a_request_waited_is_not_replaced_without_its_key(rig):
    with on_demand(rig) as gate:
        with locked(rig.home, "switch", Progress()):
            waiting = gate.chat("my/b", stream=True)  # its headers come once it waits
            rig.runtime.adopt({HOME_LABEL: rig.home.label, **StackSpec("my/a", "llamacpp").labels()}, rig.port)
            change_container(rig, variables={"LLAMA_API_KEY": SECRET})
            time.sleep(0.3)  # in place of Docker's event: with nothing serving, the gateway looks this often
        assert "invalid_api_key" in waiting.text
    with pytest.raises(Refused, match="Another command has changed the rig"):
        rig.club.switch("my/b", gateway_terms=GatewayTerms(current_stacks=()))
    assert len(rig.runtime.by_id) == 1


def test_a_stop_by_hand_holds_against_every_request(rig):
    add_variant(rig, "twin", served_names="a")
    add_variant(rig, "beside", port=reserve_port())
    rig.club.switch("my/a")
    rig.club.stop()
    with on_demand(rig) as gate:
        for name in ("my/a", "a", "any", "my/b"):
            response = gate.chat(name)
            assert response.status_code == 503
            assert "stopped by hand" in response.text
        assert running(rig) is None
        assert gate.chat("beside").ok


def test_a_variant_comes_back_with_its_settings_and_key_and_no_file_holds_the_key(rig, monkeypatch):
    with monkeypatch.context() as shell:
        shell.setenv("CLUB_CONTEXT", "2k")
        rig.club.switch("my/a", settings={"api_key": SECRET, "served_names": "renamed"})
    forget_a(rig)
    with on_demand(rig, settings=("context=8k",)) as gate:
        assert refusal(gate.chat("renamed")) == (401, "invalid_api_key")
        assert gate.chat("renamed", headers=KEY).ok
        assert running(rig) == ("renamed", "2048", SECRET)
        assert refusal(gate.chat("a", headers=KEY)) == (404, "model_not_found")
    stored = [path for path in rig.home.state.rglob("*") if path.is_file()]
    assert [path for path in stored if SECRET.encode() in path.read_bytes()] == []


def test_the_gateways_own_flags_are_not_remembered_and_a_rollback_is(rig):
    for context in ("4096", "8192"):
        with on_demand(rig, settings=(f"context={context}",)) as gate:
            assert gate.chat("my/a").ok
            assert running(rig) == ("a", context, None)
        rig.club.down()
    for context in (1024, 2048):
        rig.club.switch("my/a", settings={"context": context})
    rig.club.rollback()
    rig.club.down()
    with on_demand(rig) as gate:
        assert gate.chat("my/a").ok
    assert running(rig) == ("a", "1024", None)


def test_behind_the_gateways_key_it_comes_back_only_with_a_key_that_the_gateway_has_seen(rig):
    outer = {"Authorization": "Bearer outer"}
    rig.club.switch("my/a", settings={"api_key": SECRET})
    with on_demand(rig, api_key="outer") as gate:
        assert [gate.chat(name, headers=outer).json()["model"] for name in "bca"] == list("bca")
        assert running(rig)[2] == SECRET
    forget_a(rig)
    with on_demand(rig, api_key="outer") as gate:
        response = gate.chat("a", headers=outer)
        assert refusal(response) == (502, "switch_failed")
        assert "last ran with an API key" in response.text
    rig.assert_tidy("c")


def test_a_key_that_was_changed_in_the_environment_does_not_come_back(rig, monkeypatch):
    monkeypatch.setenv("CLUB_API_KEY", SECRET)
    rig.club.switch("my/a")
    rig.club.down()
    monkeypatch.setenv("CLUB_API_KEY", "the-new-key-4712")
    with on_demand(rig) as gate:
        assert "it is given another one" in gate.chat("a", headers=KEY).text
    assert rig.runtime.by_id == {}


@pytest.mark.parametrize("fault", ["secret", "damaged", "unsuitable"])
def test_a_variant_that_cannot_run_as_it_last_did_does_not_run(rig, fault):
    user = f"me:{SECRET}@" if fault == "secret" else ""
    rig.club.switch("my/a", settings={"env": f"HTTPS_PROXY=http://{user}proxy.test", "threads": 2})
    forget_a(rig)
    [record] = (rig.home.state / "last-runs").glob("my-a-*.json")
    assert SECRET not in record.read_text()
    if fault == "damaged":
        record.write_text("{")
    elif fault == "unsuitable":
        path = rig.home.config / "variants/my/a.yaml"
        path.write_text(path.read_text().replace("llamacpp", "vllm"))
    with on_demand(rig) as gate:
        response = gate.chat("my/a")
    assert refusal(response) == (502, "switch_failed")
    assert "`club switch my/a`" in response.text
    rig.assert_tidy("c")


def test_a_stack_from_before_these_records_comes_back_the_same(rig):
    rig.club.switch("my/a", settings={"api_key": SECRET, "context": 2048})
    for path in (*rig.home.state.glob("stacks/*/launch.json"), *rig.home.state.glob("last-runs/*")):
        path.unlink()
    with on_demand(rig) as gate:
        assert [gate.chat(name, headers=KEY).json()["model"] for name in "bca"] == list("bca")
    assert running(rig) == ("a", "2048", SECRET)


def test_the_dashboard_needs_the_stacks_key_undoes_a_stop_and_keeps_the_key(rig):
    def press(gate, verb, **body):
        assert requests.post(f"{gate.url}/club/api/{verb}", json=body, headers=KEY).status_code == 202

        def action():
            return requests.get(f"{gate.url}/club/api/status").json()["action"]

        assert wait_until(lambda: not action()["is_running"], 30)
        assert action()["failure"] == ""

    rig.club.switch("my/a", settings={"api_key": SECRET})
    with memory_gateway(rig, allows_actions=True) as gate:
        assert refusal(requests.post(f"{gate.url}/club/api/stop", json={"stack": "my/a"})) == (401, "invalid_api_key")
        press(gate, "stop", stack="my/a")
        press(gate, "switch", variant="my/b")
        press(gate, "switch", variant="my/a")
    assert running(rig) == ("a", "32768", SECRET)


class Reply:
    """Makes the engine stream a reply until `may_end` is set, and break it off if its container stops."""

    def __init__(self, rig, monkeypatch):
        self.may_end = threading.Event()
        self.is_flowing = True
        self.engine_is_busy = True  # if not, it has finished, and the rest is on its way to a slow client
        self._is_open = False
        self._rig = rig
        self._answer = rig.runtime._answer
        monkeypatch.setattr(rig.runtime, "_answer", self._engine)
        # The gateway runs in this process, and a process does not see its own file locks.
        monkeypatch.setattr(traffic, "has_gateway_requests", lambda *_: self._is_open)

    def _engine(self, handler, body):
        if handler.path == "/slots" and self._rig.served() == "a":
            return 200, [{"is_processing": self._is_open and self.engine_is_busy}]
        if not (body and body.get("stream") and body.get("user") == "long"):
            return self._answer(handler, body)
        self._is_open = True
        handler.send_response(200)
        handler.send_header("Content-Type", "text/event-stream")
        handler.end_headers()
        self._send(handler, None)
        while not self.may_end.wait(0.02) and self._rig.served() == "a":
            if self.is_flowing:
                self._send(handler, None)
        if self._rig.served() == "a":
            self._send(handler, "stop")
            handler.wfile.write(b"data: [DONE]\n\n")
        self._is_open = False
        return None

    @staticmethod
    def _send(handler, finish_reason):
        choice = {"index": 0, "delta": {"content": "la "}, "finish_reason": finish_reason}
        handler.wfile.write(f"data: {json.dumps({'model': 'a', 'choices': [choice]})}\n\n".encode())


@pytest.fixture
def reply(rig, monkeypatch):
    reply = Reply(rig, monkeypatch)
    rig.club.switch("my/a")
    yield reply
    reply.may_end.set()


def is_draining(rig):
    return any(getattr(event, "step", None) == "drain" for event in rig.events)


def test_a_switch_on_demand_waits_for_as_long_as_tokens_flow_to_a_client(rig, reply):
    rig.events.clear()
    reply.engine_is_busy = False
    with on_demand(rig, settings=("drain_timeout=0",)) as gate, ThreadPoolExecutor(2) as pool:
        stream = gate.chat("a", stream=True, user="long")
        text = pool.submit(lambda: stream.text)
        other = pool.submit(gate.chat, "b")
        assert wait_until(lambda: is_draining(rig), 30)
        time.sleep(2.5)  # longer than a reply may stand still
        reply.may_end.set()
        assert text.result().strip().endswith("[DONE]")
        assert other.result().json()["model"] == "b"


def test_it_cuts_off_a_reply_that_stands_still(rig, reply, monkeypatch):
    monkeypatch.setattr(readiness, "_LEAST_STALL_S", 0.1)
    with on_demand(rig, settings=("drain_timeout=0",)) as gate, gate.chat("a", stream=True, user="long") as stream:
        reply.is_flowing = reply.engine_is_busy = False
        assert gate.chat("b").json()["model"] == "b"
        assert '"engine_lost"' in stream.text


def test_it_gives_up_rather_than_cut_a_reply_that_outlasts_the_wait(rig, reply, monkeypatch):
    monkeypatch.setattr(readiness, "_LEAST_STALL_S", 0.1)
    [current] = json.loads((rig.home.state / "state.json").read_text())["current"]
    terms = GatewayTerms((current,), is_on_demand=True, max_wait_s=1, evictable_busy=(current,))
    with chat(f"http://127.0.0.1:{rig.port}", stream=True, user="long"), pytest.raises(Refused, match="still writing"):
        rig.club.switch("my/b", settings={"drain_timeout": 0}, gateway_terms=terms)
    rig.assert_tidy("a")
