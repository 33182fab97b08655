"""Real Docker, the demo engine and the official client."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from club.base.waiting import wait_until
from club.rig.compose import PROJECT_LABEL
from club.stacks.traffic import has_gateway_requests

from support.gateway import HELLO, gateway, refusal
from support.ports import reserve_port
from support.servers import chat

TOKENS = 48


def test_8_streaming_clients_lose_nothing_across_10_switches_of_which_2_fail(rig):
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
            for number in range(10):
                broken = {3: "--nonsense", 7: "--reasoning off"}.get(number)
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
    assert all(len(set(models)) >= 5 for models in answered)
    assert set(itertools.chain(*answered)) - {"first"} == {f"m{number}" for number in range(10) if number not in (3, 7)}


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
        assert gate.chat().json()["model"] == "new"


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
        assert gate.chat("tiny-mtp:no-think").json()["model"] == "tiny-mtp"
        assert [refusal(gate.chat(name)) for name in ("two:8b", "any")] == [(503, "still_switching")] * 2
        may_go.set()
        rig.finish(switch)

        daemon.stop(first, 0)  # a spared stack that does not serve makes the gateway look in mid-switch
        assert gate.chat("two:8b").ok
        stuck_switch("--keep", "--force", port=other, served_names="two:8b")
        assert [refusal(gate.chat("two:8b")) for _ in range(2)] == [(503, "still_switching")] * 2


def test_a_request_holds_up_the_stop_of_its_own_stack_only(rig, daemon):
    other = reserve_port()
    rig.switch("demo/mtp", served_names="busy")
    [busy] = rig.running()
    rig.switch("demo/mtp", "--keep", port=other, drain_timeout=20)
    with gateway(rig) as gate, ThreadPoolExecutor(1) as pool:
        assert gate.chat("busy").ok
        daemon.api.pause(busy.id)
        waiting = pool.submit(gate.chat, "busy")
        assert wait_until(lambda: has_gateway_requests(rig.home, [busy.labels[PROJECT_LABEL]]), 30)
        ran = rig("down", other)
        daemon.api.unpause(busy.id)
        assert ("in flight" in ran.err, waiting.result(60).json()["model"]) == (False, "busy")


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
    with gateway(rig, "--on-demand", "--set", f"port={rig.port}") as gate, ThreadPoolExecutor(6) as pool:
        assert "my/a" in [model.id for model in gate.client.models.list()]
        assert refusal(gate.chat("my/a", headers={"Origin": "https://other.example"}))[0] == 403
        assert refusal(requests.post(f"{gate.url}/tokenize", json={"model": "my/a"}))[0] == 404
        assert rig.containers() == []
        replies = pool.map(lambda name: gate.chat(f"my/{name}:tagline").json(), "ababab")
        assert [reply["model"] for reply in replies] == list("ababab")
        for _ in range(2):
            response = gate.chat("my/bad")
            assert (refusal(response), "--nonsense" in response.text) == ((502, "switch_failed"), True)
        assert sum(call == "POST /containers/create" for call, _ in proxy.queries) == 3
        assert gate.chat().ok
