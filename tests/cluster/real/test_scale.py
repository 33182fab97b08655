"""The API calls of a switch, counted by the real API server, with up to 50 simulated nodes and no spare card."""

import subprocess

import pytest

from club.base.waiting import wait_until

from support.tools import STANDINS

pytestmark = pytest.mark.kubernetes


def test_api_calls_grow_no_faster_than_the_replicas(laptop, cluster):
    nodes = laptop.start(STANDINS / "simulated_nodes.py", 50, laptop.namespace, program="python", stdin=subprocess.PIPE)
    calls = {}
    try:
        assert nodes.stdout.readline() == "ready\n"
        assert wait_until(lambda: "not-ready" not in cluster.kubectl("get", "nodes", "-o", "json"), 60)
        for replicas in (2, 12, 52):
            names = ",".join(["rig1", "rig2", *(f"simulated{number:02}" for number in range(replicas - 2))])
            laptop.switch("first", "--replicas", replicas, nodes=names)
            before = len(cluster.calls_by_club())
            ran = laptop.finish(laptop.start(*laptop.switch_arguments("second", nodes=names)), timeout=900)
            assert ran.err.count("The port-forward to the pod on simulated") == replicas - 2
            calls[replicas] = len(cluster.calls_by_club()) - before
            assert laptop.serving() == ("second", replicas)
            laptop.there("down", "--now")
    finally:
        laptop.finish(nodes)
    print(f"API calls by replicas: {calls}")
    for_each_of_the_first = (calls[12] - calls[2]) / 10
    for_each_of_the_rest = (calls[52] - calls[12]) / 40
    assert for_each_of_the_rest < 1.5 * for_each_of_the_first
    assert for_each_of_the_rest < 15
