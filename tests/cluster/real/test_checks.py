"""What is refused before anything on a real cluster is changed."""

import json

import pytest

from support.cluster import TOOLS_IMAGE

pytestmark = pytest.mark.kubernetes


def refused(laptop, *flags, **settings):
    ran = laptop.switch("first", *flags, **settings, code=3)
    assert laptop.items("all,cm,secrets", "-l", "app.kubernetes.io/managed-by") == []
    return ran


def test_the_role_edit_is_needed_and_is_enough(laptop):
    laptop.kube = ("--kube", f"guest/{laptop.namespace}")
    assert "create on pods/portforward" in refused(laptop).said
    laptop.kubectl("create", "rolebinding", "guest", "--clusterrole=edit", "--user=guest")
    assert "runtime_class=none" in refused(laptop).said
    assert "cards were not counted" in laptop.switch("first", runtime_class="none").err
    assert laptop.serving() == ("first", 1)
    laptop.there("down")


def test_cards_that_others_hold_do_not_count(laptop):
    assert "2 of 3 pod(s)" in refused(laptop, "--replicas", 3).said
    container = {"name": "game", "image": TOOLS_IMAGE, "resources": {"limits": {"nvidia.com/gpu": 1}}}
    spec = {"nodeName": "rig1", "containers": [container], "terminationGracePeriodSeconds": 0}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "game"}, "spec": spec}
    laptop.kubectl("apply", "-f", "-", given=json.dumps(pod))
    assert "--replicas 1" in refused(laptop, "--replicas", 2).said
    laptop.switch("first")
    laptop.there("down")
    assert laptop.pod_names() == {"game"}


def test_the_dry_run_meets_the_clusters_own_rules(laptop, cluster):
    assert 'RuntimeClass "absent" not found' in refused(laptop, runtime_class="absent").said
    assert "no claim weights" in refused(laptop, weights_claim="weights").said
    cluster.kubectl("label", "namespace", laptop.namespace, "pod-security.kubernetes.io/enforce=baseline")
    assert "hostPath" in refused(laptop).said


def test_a_missing_namespace(laptop):
    assert "create namespace absent" in laptop.json("switch", "demo/mtp", "--kube", "test/absent", code=3).said


@pytest.mark.parametrize("made", [("service", "clusterip", "club", "--tcp=80"), ("configmap", "club-state")])
def test_what_lacks_clubs_label_is_left_alone(laptop, made):
    laptop.kubectl("create", *made)
    before = laptop.items("services,configmaps")
    assert refused(laptop).error["code"] == laptop.there("down", code=3).error["code"] == "not_ours"
    assert laptop.items("services,configmaps") == before


def test_the_runtime_class_of_k3s_is_found(laptop, cluster):
    nvidia = {
        "apiVersion": "node.k8s.io/v1",
        "kind": "RuntimeClass",
        "metadata": {"name": "nvidia"},
        "handler": "nvidia",
    }
    cluster.kubectl("apply", "-f", "-", given=json.dumps(nvidia))
    try:  # these nodes have no such runtime
        assert laptop.switch("first", code=5).error["code"] == "no_gpu_runtime"
    finally:
        cluster.kubectl("delete", "runtimeclass", "nvidia")
