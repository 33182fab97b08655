"""`club gateway --idle`."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import requests

from club.base.waiting import wait_until

from support.cli import GRAMMAR_GATES
from support.faults import IS_WHOLE
from support.gateway import gateway, refusal

UNLOADS = 20 if IS_WHOLE else 2
QUICK = {"skip_gates": GRAMMAR_GATES}


def test_eight_clients_lose_no_request_across_idle_unloads(rig):
    rig.switch("demo/mtp", **QUICK)
    with gateway(rig, "--idle", 1) as gate, ThreadPoolExecutor(8) as clients:

        def ask(number):
            time.sleep(number * 0.15)  # so that some come during the stop, and some during the start
            return gate.chat("tiny-mtp:scratchpad" if number % 2 else "any", max_tokens=4).status_code

        def unloads():
            return sum(event["action"] == "stop" for event in rig.json("history", "-n", 200).json["events"])

        while unloads() < UNLOADS:
            stops = gate.log.count("Stopping")
            assert wait_until(lambda stops=stops: gate.log.count("Stopping") > stops or not rig.running(), 30)
            time.sleep(0.3 * (stops % 3))
            assert list(clients.map(ask, range(8))) == [200] * 8


def test_only_real_use_keeps_it_awake_or_wakes_it(rig):
    rig.switch("demo/mtp", api_key="key", **QUICK)
    key = {"Authorization": "Bearer key"}
    with gateway(rig, "--idle", 3) as gate:
        until = time.monotonic() + 6
        while time.monotonic() < until:  # past the gateway
            assert requests.post(f"{rig.url}/completion", json={"prompt": "a", "n_predict": 2}, headers=key).ok
            time.sleep(0.3)
        assert "Stopping" not in gate.log

        def is_idle_despite_polls():
            assert requests.get(f"{gate.url}/club/metrics").ok
            requests.get(f"{gate.url}/health")
            return rig.json("status").json["stacks"][0]["stopped_by"] == "idle"

        assert wait_until(is_idle_despite_polls, 30)
        assert wait_until(lambda: requests.get(f"{gate.url}/health").ok, 10)
        assert requests.get(f"{gate.url}/v1/models").json()["data"][0]["id"] == "tiny-mtp"
        assert refusal(gate.chat()) == (401, "invalid_api_key")
        assert "Starting" not in gate.log
        assert gate.chat(headers=key).ok
        rig("stop", "--queue")
        causers = [(event["action"], event["by"]) for event in reversed(rig.json("history").json["events"])]
        assert causers == [("switch", "command"), ("stop", "idle"), ("start", "request"), ("stop", "command")]
        assert "club start" in gate.chat(headers=key).json()["error"]["message"]
        assert not rig.running()


def test_a_client_is_told_what_holds_the_card(gpu_rig, nvml):
    gpu_rig.switch("vllm/minimal", skip_gates="recall")
    gpu_rig("stop", "--idle")
    nvml.hold(0, os.getpid(), 9000)
    with gateway(gpu_rig) as gate:
        assert f"(pid {os.getpid()}) 9,000 MiB" in gate.chat("qwen3.6-27b").json()["error"]["message"]
