"""Counting cards."""

import pytest

from club.cluster.nodes import NodeNeeds
from club.cluster.preflight import room_problems


def node(name, cards=1, ready="True", labels=(), **spec):
    status = {"allocatable": {"nvidia.com/gpu": str(cards)}, "conditions": [{"type": "Ready", "status": ready}]}
    labels = {"kubernetes.io/hostname": name, **dict(labels)}
    return {"metadata": {"name": name, "labels": labels}, "spec": spec, "status": status}


def test_a_pods_cards_must_be_free_on_one_node():
    nodes = [node("a", 3), node("b", 1), node("c", 2)]
    holder = {"spec": {"nodeName": "c", "containers": [{}, {"resources": {"limits": {"nvidia.com/gpu": "1"}}}]}}
    assert (NodeNeeds(cards=2).room(nodes, []), NodeNeeds(cards=2).room(nodes, [holder])) == (2, 1)


@pytest.mark.parametrize(
    ("unusable", "words"),
    [
        (node("a", cards=0), "device plugin"),
        (node("a", ready="Unknown"), "not ready: a"),
        (node("a", unschedulable=True), "cordoned: a"),
        (node("a", taints=[{"key": "games", "effect": "NoSchedule"}]), "tainted with games: a"),
        (node("a", labels={"nvidia.com/gpu.memory": "12288"}), "less than 20,000 MiB of VRAM: a"),
        (node("c"), "not in the setting nodes: c"),
    ],
)
def test_a_node_that_is_left_out_is_named(unusable, words):
    needs = NodeNeeds.of(1, 20000, ["a", "b"])
    [problem] = room_problems(needs, 1, [unusable], [])
    assert words in f"{problem.message} {problem.hint}"
    usable = node(
        "b", labels={"nvidia.com/gpu.memory": "24576"}, taints=[{"key": "nvidia.com/gpu", "effect": "NoSchedule"}]
    )
    assert room_problems(needs, 1, [unusable, usable], []) == []
