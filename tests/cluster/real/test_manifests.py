"""Rendered manifests, given to a real cluster with kubectl."""

import json

import pytest

from club.base.waiting import wait_until

from support.cli import sets
from support.cluster import TOOLS_IMAGE
from support.cluster_processes import CONTROL_PLANE
from support.rendering import built_in_variants
from support.tools import ROOT

pytestmark = pytest.mark.kubernetes


def rendered(laptop, variant, **settings):
    return laptop.json("render", variant, "--target", "kubernetes", *sets(**settings)).json["manifests"]


def test_every_built_in_variant_is_valid(laptop, tmp_path):
    (tmp_path / "chat.jinja").write_text("{{ messages }}\n")
    everything = {
        "namespace": laptop.namespace,
        "replicas": 3,
        "nodes": "rig1,example.org/room=attic",
        "runtime_class": "nvidia",
        "weights_claim": "weights",
        "service_type": "LoadBalancer",
        "api_key": "sesame",
        "chat_template": tmp_path / "chat.jinja",
    }
    for variant in built_in_variants():
        for settings in ({}, everything):
            manifests = rendered(laptop, variant, **settings)
            said = laptop.kubectl("apply", "--dry-run=server", "--validate=strict", "-f", "-", given=manifests)
            assert "deployment.apps/club created" in said


def test_kubectl_reads_every_word_as_it_was_given(laptop):
    words = [
        "y",
        "N",
        "on",
        "1e3",
        "0o17",
        "010",
        "1_000",
        "1:30",
        ".5",
        "~",
        "",
        "2026-01-01",
        " a: b #c",
        "é\u2028\n\n",
    ]
    laptop.write("config.yaml", json.dumps({"settings": {"extra_args": words}}))
    read = laptop.kubectl("create", "--dry-run=server", "-o", "json", "-f", "-", given=rendered(laptop, "demo/mtp"))
    deployment, _ = json.JSONDecoder().raw_decode(read)
    assert deployment["spec"]["template"]["spec"]["containers"][0]["args"][-len(words) :] == words


def test_one_applied_variant_replaces_another_on_the_same_cards(laptop):
    def apply(name):
        manifests = rendered(laptop, "demo/mtp", gpu="auto", replicas=2, served_names=name)
        laptop.kubectl("apply", "-f", "-", given=manifests)
        laptop.kubectl("rollout", "status", "deployment/club", "--timeout=120s")

    apply("first")
    assert wait_until(lambda: laptop.answers(1) == {"first"}, 10)
    with laptop.polled() as answers:
        apply("second")
    assert set(answers) == {"first", "second"}


@pytest.fixture
def hub(laptop, tiny_model):
    """The variant my/fetched, whose weights are on a hub in the cluster's network."""
    code = f"""
import sys
sys.path.insert(0, {str(ROOT / "tests")!r})
from support.hub import Hub
with Hub({{"tiny.gguf": open(sys.argv[1], "rb").read()}}).running({CONTROL_PLANE!r}) as hub:
    print(hub.url, flush=True)
    input()
"""
    server = laptop.start("-c", code, tiny_model, program="python", stdin=-1)
    laptop.env["HF_ENDPOINT"] = server.stdout.readline().strip()
    laptop.write(
        "variants/my/fetched.yaml",
        f"""
        extends: demo/mtp
        model: {{name: fetched, weights: [{{path: a $b/tiny.gguf, repo: org/tiny, file: tiny.gguf}}]}}
        settings: {{weights: a $b/tiny.gguf, gpu: auto, fetch_image: "{TOOLS_IMAGE}"}}
        """,
    )
    return server


def test_each_node_fetches_its_weights_once(laptop, hub):
    on_each_node = f"/var/cache/{laptop.namespace}"
    laptop.there("switch", "my/fetched", "--pull", "--replicas", 2, *sets(model_dir=on_each_node))
    hub.kill()
    laptop.kubectl("delete", "pods", "--all")
    laptop.kubectl("wait", "--for=condition=Ready", "pods", "--all")
    assert laptop.serving() == ("fetched", 2)


def test_a_claim_is_filled(laptop, hub, tmp_path):
    size = {"storage": "1Gi"}
    shared = {"accessModes": ["ReadWriteMany"], "storageClassName": laptop.namespace}
    volume = shared | {"capacity": size, "hostPath": {"path": str(tmp_path / "disk")}}
    claim = shared | {"resources": {"requests": size}}
    for kind, spec in (("PersistentVolume", volume), ("PersistentVolumeClaim", claim)):
        made = {"apiVersion": "v1", "kind": kind, "metadata": {"name": laptop.namespace}, "spec": spec}
        laptop.kubectl("apply", "-f", "-", given=json.dumps(made))
    manifests = rendered(laptop, "my/fetched", replicas=2, weights_claim=laptop.namespace, fetch_weights="on")
    laptop.kubectl("apply", "-f", "-", given=manifests)
    laptop.kubectl("rollout", "status", "deployment/club", "--timeout=120s")
    assert [path.name for path in (tmp_path / "disk" / "a $b").iterdir()] == ["tiny.gguf"]


def test_a_failed_download_is_explained(laptop, hub):
    variant = laptop.home.config / "variants/my/fetched.yaml"
    variant.write_text(variant.read_text().replace("repo:", f"sha256: '{'0' * 64}', repo:"))
    ran = laptop.there("switch", "my/fetched", "--pull", *sets(model_dir=f"/var/cache/{laptop.namespace}"), code=5)
    assert (ran.error["code"], "checksum" in " ".join(ran.json["log_lines"])) == ("download_failed", True)
