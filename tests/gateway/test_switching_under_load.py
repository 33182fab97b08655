"""Real Docker, the demo engine and the official client."""

import itertools
import os
import resource
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import requests

from club.base.waiting import wait_until
from club.engines.client import Client
from club.rig.compose import PROJECT_LABEL
from club.stacks.traffic import has_gateway_requests

from support.faults import IS_WHOLE
from support.gateway import HELLO, gateway, refusal, thinking
from support.ports import reserve_port
from support.servers import chat

TOKENS = 48
SWITCHES = 10 if IS_WHOLE else 5
BROKEN = {1: "--nonsense", 3: "--reasoning off"}  # by the number of the switch


def test_8_streaming_clients_lose_nothing_across_switches_of_which_2_fail(rig):
    rig.switch("demo/mtp", served_names="first")
    ended, ports = threading.Event(), itertools.cycle((reserve_port(), rig.port))

    def keep_asking(gate):
        models = []
        while not ended.wait(0.4):  # with no pause at all, the clients would take both cores from the switch
            request = {"model": "first:scratchpad", "messages": HELLO, "temperature": 0, "max_tokens": TOKENS}
            chunks = list(
                gate.client.chat.completions.create(**request, stream=True, stream_options={"include_usage": True})
            )
            thought = "".join(getattr(choice.delta, "reasoning", "") for chunk in chunks for choice in chunk.choices)
            assert (thought[:6], chunks[-2].choices[0].finish_reason, chunks[-1].usage.completion_tokens) == (
                "PLAN: ",
                "length",
                TOKENS,
            )
            models.append(chunks[0].model)
        return models

    with gateway(rig) as gate, ThreadPoolExecutor(8) as pool:
        clients = [pool.submit(keep_asking, gate) for _ in range(8)]
        try:
            for number in range(SWITCHES):
                broken = BROKEN.get(number)
                settings = (
                    {"served_names": "broken", "extra_args": broken} if broken else {"served_names": f"m{number}"}
                )
                ran = rig.switch("demo/mtp", port=next(ports), **settings, code=4 if broken else 0)
                assert "Cutting off" not in ran.err, "steady traffic must not starve a switch"
            served = gate.log.count(" 200 ")
            assert wait_until(lambda: gate.log.count(" 200 ") > served + 8, 60)
        finally:
            ended.set()
        answered = [client.result() for client in clients]
    print(f"{sum(map(len, answered))} requests")
    assert all(len(set(models)) >= SWITCHES // 2 for models in answered)
    assert set(itertools.chain(*answered)) - {"first"} == {
        f"m{number}" for number in range(SWITCHES) if number not in BROKEN
    }


@pytest.fixture
def stuck_switch(rig, proxy):
    """Returns a function that starts a switch, and returns once that has stopped the old stack and hangs."""
    rig.switch("demo/mtp")
    reached, may_go = threading.Event(), threading.Event()

    def start(*flags, served_names="new", **settings):
        reached.clear()
        may_go.clear()
        proxy.before = lambda call: call.endswith("/start") and (reached.set(), may_go.wait(60))
        switch = rig.start(*rig.switch_arguments("demo/mtp", *flags, served_names=served_names, **settings))
        assert reached.wait(60)
        return switch, may_go

    yield start
    may_go.set()


@pytest.mark.usefixtures("ungated")
def test_waiting_is_bounded_in_number_and_in_time(rig, stuck_switch):
    with gateway(rig, "--max-wait", 2, "--max-waiting", 2) as gate, ThreadPoolExecutor(3) as pool:
        assert gate.chat().ok
        switch, may_go = stuck_switch()
        responses = list(pool.map(lambda _: gate.chat(), range(3)))
        assert sorted(map(refusal, responses)) == [(503, "still_switching")] * 2 + [(503, "too_many_waiting")]
        assert all(response.headers["Retry-After"].isdigit() for response in responses)
        assert "tiny-mtp" in [model.id for model in gate.client.models.list()], "the list does not wait"
        may_go.set()
        rig.finish(switch)
        assert gate.chat("any").json()["model"] == "new"


@pytest.mark.usefixtures("ungated")
def test_only_the_clients_of_a_stack_that_is_replaced_wait(rig, stuck_switch, daemon):
    other, [first] = reserve_port(), rig.running()
    with gateway(rig, "--max-wait", 1) as gate:
        switch, may_go = stuck_switch("--keep", port=other, served_names="two:8b")
        assert gate.chat("any").json()["model"] == "tiny-mtp"
        assert gate.chat("two:8b:no-think").status_code == 503
        may_go.set()
        rig.finish(switch)
        assert gate.chat("two:8b").json()["model"] == "two:8b"

        switch, may_go = stuck_switch("--keep", "--force", port=other, served_names="two:8b")
        assert [gate.chat(name).json()["model"] for name in ("tiny-mtp:no-think", "any")] == ["tiny-mtp"] * 2
        assert refusal(gate.chat("two:8b")) == (503, "still_switching")
        may_go.set()
        rig.finish(switch)

        daemon.stop(first, 0)  # a spared stack that does not serve makes the gateway look in mid-switch
        assert gate.chat("two:8b").ok
        stuck_switch("--keep", "--force", port=other, served_names="two:8b")
        assert [refusal(gate.chat("two:8b")) for _ in range(2)] == [(503, "still_switching")] * 2


@pytest.mark.usefixtures("ungated")
def test_a_request_holds_up_the_stop_of_its_own_stack_only(rig):
    other = reserve_port()
    rig.switch("demo/mtp", served_names="busy")
    [busy] = rig.running()
    rig.switch("demo/mtp", "--keep", port=other, drain_timeout=20)
    with gateway(rig) as gate, ThreadPoolExecutor(1) as pool:
        assert gate.chat("busy").ok
        with suspended(rig, busy):
            waiting = pool.submit(gate.chat, "busy")
            assert wait_until(lambda: has_gateway_requests(rig.home, [busy.labels[PROJECT_LABEL]]), 30)
            assert "in flight" not in rig("down", other).err
        assert waiting.result(60).json()["model"] == "busy"


@contextmanager
def suspended(rig, container):
    """The engine does not answer, and Docker reports nothing."""
    pids = rig.runtime.pids(container)
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGCONT)


@pytest.mark.usefixtures("ungated")
def test_a_stacks_name_is_never_answered_by_another(rig, daemon):
    rig.switch("demo/mtp", served_names="first,alias")
    [first] = rig.running()
    rig.switch("demo/mtp", "--keep", port=reserve_port(), served_names="second")
    with gateway(rig, "--max-wait", 2) as gate:
        assert gate.chat("first").ok
        daemon.stop(first, 0)
        assert [refusal(gate.chat(name)) for name in ("first", "alias:think")] == [(503, "stack_not_serving")] * 2
        daemon.start(first)
        assert wait_until(lambda: "has started again" in gate.log, 5)
        assert {gate.chat("first").json()["model"] for _ in range(5)} <= {"first", "alias"}
        with gate.chat("first", stream=True, max_tokens=4000, ignore_eos=True) as under_way:
            daemon.api.pause(first.id)
            assert b'"engine_paused"' in under_way.content.strip().splitlines()[-1]
        assert refusal(gate.chat("first")) == (503, "engine_paused")
        assert gate.chat("second").ok


def test_it_follows_what_happens_behind_its_back(rig, daemon):
    rig.switch("demo/mtp", reasoning_budget=9)
    [with_budget] = rig.running()
    rig.switch("demo/mtp")
    [plain] = rig.running()
    with gateway(rig) as gate:
        assert thinking(gate.chat("x:tagline")) == "tagline"
        daemon.stop(plain, 0)
        daemon.start(with_budget)
        assert wait_until(Client(rig.url).is_healthy, 30)
        assert thinking(gate.chat("x:tagline")).startswith("budget-9")
        shutil.rmtree(rig.home.state)
        rig.switch("demo/mtp", served_names="after")
        assert thinking(gate.chat("x:tagline")) == "tagline"
        rig.switch("demo/mtp", "--no-rollback", extra_args="--reasoning off", code=5)
        assert refusal(gate.chat()) == (503, "nothing_running")
    assert not any(container.restarts for container in rig.containers())


@pytest.mark.usefixtures("ungated")
def test_a_gateway_that_is_stopped_or_out_of_files_says_so(rig):
    rig.switch("demo/mtp", context=8192, slots=2)
    with gateway(rig) as gate, requests.Session() as kept:
        assert kept.get(f"{gate.url}/health").ok
        limits = resource.prlimit(gate.process.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(gate.process.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
        assert "file descriptors" in kept.get(f"{gate.url}/health").text
        resource.prlimit(gate.process.pid, resource.RLIMIT_NOFILE, limits)
        with gate.chat(stream=True, max_tokens=4000, ignore_eos=True) as response, suspended(rig, rig.running()[0]):
            gate.process.terminate()
            assert b'"gateway_stopping"' in response.content.strip().splitlines()[-1]
        gate.process.wait(30)


@pytest.mark.usefixtures("ungated")
def test_a_killed_switch_does_not_leave_it_waiting(rig, stuck_switch, proxy):
    with gateway(rig) as gate, ThreadPoolExecutor(1) as pool:
        switch, may_go = stuck_switch()
        waiting = pool.submit(gate.chat)
        assert not wait_until(waiting.done, 0.5)
        switch.kill()
        assert "club rollback" in waiting.result(30).json()["error"]["message"]
        may_go.set()
        assert wait_until(rig.running, 30)
        rig("rollback")
        assert gate.chat().json()["model"] == "tiny-mtp"


@pytest.mark.usefixtures("ungated")
def test_a_cut_stream_says_so_and_a_killed_gateway_holds_no_switch_up(rig, daemon):
    rig.switch("demo/mtp", context=8192)
    with gateway(rig) as gate, gate.chat(stream=True, max_tokens=8000, ignore_eos=True) as response:
        daemon.stop(rig.running()[0], 0)
        assert b'"engine_lost"' in response.content.strip().splitlines()[-1]
    rig("rollback")
    port = reserve_port()
    doomed = rig.start("gateway", "--port", port)
    doomed.stdout.readline()
    with chat(f"http://127.0.0.1:{port}", stream=True, max_tokens=8000, ignore_eos=True):
        doomed.kill()
    assert "Cutting off" not in rig.switch("demo/mtp", drain_timeout=20).err


def test_on_demand_a_variants_name_switches_to_it_and_a_failure_is_not_repeated(rig, proxy):
    for name, settings in {"a": "served_names: a", "b": "served_names: b", "bad": "extra_args: --nonsense"}.items():
        rig.write(f"variants/my/{name}.yaml", f"extends: demo/mtp\nsettings: {{{settings}}}")
    flags = ["--on-demand", "--min-stay", 0, "--set", f"port={rig.port}", "--set", "dtype=float16"]  # that is vLLM's
    with gateway(rig, *flags) as gate, ThreadPoolExecutor(6) as pool:
        listed = [model.id for model in gate.client.models.list()]
        assert "my/a" in listed
        assert "vllm/minimal" not in listed
        assert refusal(gate.chat("my/a", headers={"Origin": "https://other.example"}))[0] == 403
        assert refusal(requests.post(f"{gate.url}/tokenize", json={"model": "my/a"}))[0] == 404
        assert rig.containers() == []
        replies = pool.map(lambda name: gate.chat(f"{name}:tagline").json(), ["my/a", "my/b", "a", "b", "a", "b"])
        assert [reply["model"] for reply in replies] == list("ababab")
        for _ in range(2):
            response = gate.chat("my/bad")
            assert (refusal(response), "--nonsense" in response.text) == ((502, "switch_failed"), True)
        assert sum(call == "POST /containers/create" for call, _ in proxy.queries) == 3
        assert gate.chat("any").ok


@pytest.mark.usefixtures("ungated")
def test_on_demand_needs_the_key_keeps_other_stacks_and_lets_a_variant_stay(rig):
    for name in "ab":
        rig.write(
            f"variants/my/{name}.yaml", f"extends: demo/mtp\nsettings: {{served_names: {name}, port: {rig.port}}}"
        )
    rig.switch("demo/mtp", port=reserve_port(), served_names="kept")
    key = {"Authorization": "Bearer inner"}
    with gateway(rig, "--on-demand", "--min-stay", 600, "--max-wait", 15, env={"CLUB_API_KEY": "inner"}) as gate:
        assert refusal(gate.chat("my/a")) == (401, "invalid_api_key")
        assert len(rig.containers()) == 1
        assert gate.chat("my/a", headers=key).json()["model"] == "a"
        with ThreadPoolExecutor(1) as pool:
            waiting = pool.submit(gate.chat, "my/b", headers=key)
            assert gate.chat("a", headers=key).ok
            assert gate.chat("kept").ok
            assert refusal(waiting.result()) == (503, "still_switching")
