"""`club render --target kubernetes`. The tests in real/ give the same manifests to a real cluster."""

import pytest
import yaml

from support.cli import sets
from support.hub import Hub
from support.rendering import after, built_in_variants, service


def objects(club, variant, **settings):
    text = club.json("render", variant, "--target", "kubernetes", *sets(**settings)).json["manifests"]
    return {item["kind"]: item for item in yaml.safe_load_all(text)}


def pod(club, variant, **settings):
    return objects(club, variant, **settings)["Deployment"]["spec"]["template"]["spec"]


def mounted(spec):
    sources = {volume.pop("name"): volume for volume in spec["volumes"]}
    return {mount["mountPath"]: sources[mount["name"]] for mount in spec["containers"][0]["volumeMounts"]}


@pytest.mark.parametrize("variant", built_in_variants())
def test_a_pod_runs_what_compose_runs(club, variant):
    composed = service(variant, on_cards=() if "demo/" in variant else ("0",))
    [container] = pod(club, variant)["containers"]
    assert (container["image"], container["args"]) == (composed["image"], composed["command"])
    variables = {each["name"]: each["value"] for each in container.get("env", ())}
    assert variables.pop("NVIDIA_VISIBLE_DEVICES", None) == ("void" if "demo/" in variant else None)
    assert variables == composed.get("environment", {})


def test_what_vllm_needs_on_a_cluster(club):
    made = objects(club, "vllm/dual", boot_timeout=900, model_dir="/srv/models")
    spec = made["Deployment"]["spec"]["template"]["spec"]
    [container] = spec["containers"]
    assert made["Deployment"]["spec"]["strategy"]["rollingUpdate"] == {"maxSurge": 0, "maxUnavailable": 1}
    assert (spec["enableServiceLinks"], container["resources"]) == (False, {"limits": {"nvidia.com/gpu": 2}})
    assert container["startupProbe"]["periodSeconds"] * container["startupProbe"]["failureThreshold"] >= 900
    volumes = mounted(spec)
    assert volumes["/dev/shm"] == {"emptyDir": {"medium": "Memory"}}
    assert volumes["/models"] == {"hostPath": {"path": "/srv/models", "type": "Directory"}}
    assert (made["Service"]["spec"]["type"], made["Service"]["spec"]["ports"][0]["port"]) == ("ClusterIP", 8010)


def test_the_cluster_settings(club):
    settings = {"namespace": "llm", "replicas": 3, "runtime_class": "nvidia", "service_type": "NodePort"}
    made = objects(club, "vllm/minimal", nodes="a,b,room=attic", weights_claim="weights", **settings)
    spec = made["Deployment"]["spec"]["template"]["spec"]
    assert {item["metadata"]["namespace"] for item in made.values()} == {"llm"}
    assert (made["Deployment"]["spec"]["replicas"], made["Service"]["spec"]["type"]) == (3, "NodePort")
    assert spec["runtimeClassName"] == "nvidia"
    for term in spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]:
        assert [each["values"] for each in term["matchExpressions"][:2]] == [["a", "b"], ["attic"]]
    assert "hostPath" not in str(spec)
    assert mounted(spec)["/models"] == {"persistentVolumeClaim": {"claimName": "weights"}}


def test_text_stays_text_and_the_key_stays_out(club, tmp_path):
    (tmp_path / "chat.jinja").write_text("{{ é }}\r\n$(HOME)", encoding="utf-16")
    settings = {"served_names": "$(LLAMA_API_KEY)", "model_dir": "/a $b", "chat_template": tmp_path / "chat.jinja"}
    ran = club(
        "render", "llamacpp/mtp", "--target", "kubernetes", *sets(api_key="sesame", extra_args="1e3 y", **settings)
    )
    config_map, deployment, _ = yaml.safe_load_all(ran.out)
    spec = deployment["spec"]["template"]["spec"]
    assert after(spec["containers"][0]["args"], "--alias") == "$$(LLAMA_API_KEY)"
    assert ('- "1e3"' in ran.out, '- "y"' in ran.out) == (True, True)
    assert mounted(spec)["/models"]["hostPath"]["path"] == "/a $b"
    assert config_map["data"] == {"chat.jinja": "{{ é }}\n$(HOME)"}
    assert "sesame" not in ran.out + ran.err
    assert "create secret generic club --from-literal api-key=KEY" in ran.err


def test_a_folder_of_weights_is_fetched_file_by_file(club):
    with Hub({"model.safetensors": b"w" * 10000, "config.json": b"{}"}).running() as hub:
        club.env |= {"HF_ENDPOINT": hub.url, "HF_TOKEN": "hf_mine"}
        [fetch] = pod(club, "vllm/minimal", fetch_weights="on")["initContainers"]
    folder = "/models/qwen3.6-27b-autoround-int4"
    assert fetch["command"][5::3] == [f"{folder}/model.safetensors", f"{folder}/config.json"]
    assert "hf_mine" not in str(fetch)


def test_a_file_is_written_but_none_of_the_users_is_replaced(club, tmp_path):
    arguments = ("render", "demo/mtp", "--target", "kubernetes", "-o", tmp_path)
    for _ in range(2):
        assert club.json(*arguments).json["manifests"] == (tmp_path / "kubernetes.yaml").read_text()
    (tmp_path / "kubernetes.yaml").write_text("mine")
    assert club.json(*arguments, code=2).error["code"] == "would_overwrite"


def test_what_has_no_effect_is_named(club):
    own = '{% extends "built-in/llamacpp.yaml.j2" %}{% block service %}\n    cpuset: "0-7"\n{% endblock %}'
    club.write("templates/llamacpp.yaml.j2", own)
    warnings = club("render", "llamacpp/mtp", "--target", "kubernetes", *sets(bind="0.0.0.0", gpu=1)).err
    assert all(words in warnings for words in ("`cpuset`", "bind does not apply", "gpu does not apply"))


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("context=auto", "club fit demo/mtp --card"),
        ("fetch_weights=on", "knows no download"),
        ("namespace=My_Space", "lower-case"),
        ("nodes=a=b=c", "KEY=VALUE"),
        ("replicas=0", "from 1"),
    ],
)
def test_what_cannot_be_rendered(club, setting, words):
    assert words in club.json("render", "demo/mtp", "--target", "kubernetes", "--set", setting, code=2).said


@pytest.mark.parametrize(
    ("service_text", "words"),
    [("command: a b", "cannot become a pod"), ('command: ["${MODEL}"]', "only Compose can fill in")],
)
def test_a_template_that_only_compose_can_run(club, service_text, words):
    club.write("templates/llamacpp.yaml.j2", f"services:\n  engine:\n    image: a\n    {service_text}\n")
    assert words in club.json("render", "demo/mtp", "--target", "kubernetes", code=2).said


@pytest.mark.parametrize("arguments", [("render", "--set", "replicas=2"), ("switch", "--replicas", "2")])
def test_a_cluster_setting_is_not_ignored_under_docker(club, arguments):
    assert "only to Kubernetes" in club.json(*arguments, "demo/mtp", code=2).said
