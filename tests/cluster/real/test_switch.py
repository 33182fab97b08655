"""Switches on a real cluster of two nodes, with one card each."""

import json
import subprocess

import pytest

from club.base.waiting import wait_until
from club.pull.demo.gguf_file import CHAT_TEMPLATE

pytestmark = pytest.mark.kubernetes
NO_FIRE = "--reasoning off"


def test_a_client_loses_no_request_when_no_card_is_spare(laptop):
    laptop.switch("first", "--replicas", 2)
    assert {pod["spec"]["nodeName"] for pod in laptop.pods()} == {"rig1", "rig2"}
    with laptop.polled() as answers:
        good = laptop.switch("second")
        bad = laptop.switch("bad", extra_args=NO_FIRE, code=4)
        assert laptop.serving() == ("second", 2)
        back = laptop.there("rollback")
    assert set(answers) == {"first", "second"}
    assert answers.total() > 100
    assert set(good.gates.values()) == set(back.gates.values()) == {"pass"}
    assert (good.json["downtime_s"], good.json["replaced"]) == (0, ["demo/mtp"])
    assert (bad.error["code"], bad.gates["serves"], bad.gates["fire"]) == ("gate_failed", "pass", "fail")
    assert laptop.serving() == ("first", 2)
    assert len(laptop.items("deployments")) == 2
    assert [event["outcome"] for event in laptop.json("history").json["events"]] == ["ok", "rolled_back", "ok", "ok"]


def test_a_spare_card_is_used_before_anything_stops(laptop):
    laptop.switch("first")
    pods = laptop.pod_names()
    with laptop.polled() as answers:
        laptop.switch("bad", extra_args=NO_FIRE, code=4)
        assert laptop.pod_names() == pods
        assert laptop.switch("second").json["downtime_s"] == 0
    assert set(answers) == {"first", "second"}


def test_room_is_made_on_a_node_that_the_new_variant_can_use(laptop):
    laptop.switch("first", "--replicas", 2)
    with laptop.polled() as answers:
        assert laptop.switch("second", "--replicas", 1, nodes="rig2").json["downtime_s"] == 0
    assert set(answers) == {"first", "second"}


def test_clients_keep_their_port_when_the_variant_has_another(laptop):
    laptop.switch("first", port=8099)
    assert laptop.switch("second").json["url"].endswith(":8099")


def test_one_card_means_downtime_and_still_a_rollback(laptop):
    laptop.switch("first", nodes="rig1")
    assert laptop.switch("second", nodes="rig1").json["downtime_s"] > 0
    laptop.switch("bad", nodes="rig1", extra_args=NO_FIRE, code=4)
    assert laptop.serving() == ("second", 1)


@pytest.mark.parametrize(
    ("settings", "code", "words"),
    [
        ({"extra_args": "--nonsense"}, "bad_argument", "--nonsense"),
        ({"image": "127.0.0.1:9/absent:1"}, "no_image", "connection refused"),
        ({"model_dir": "/nowhere"}, "no_weights", "/nowhere"),
        ({"weights": "absent.gguf"}, "no_weights", "--pull"),
        (
            {"extra_args": "--api-prefix /elsewhere", "boot_timeout": 5, "gpu": "none"},
            "boot_timeout",
            "boot_timeout=10",
        ),
    ],
)
def test_a_pod_that_does_not_come_up_is_explained_and_rolled_back(laptop, settings, code, words):
    laptop.switch("first", "--replicas", 2)
    with laptop.polled() as answers:
        ran = laptop.switch("bad", **settings, code=4)
    assert ran.error["code"] == code
    assert words in ran.said + " ".join(ran.json["log_lines"])
    assert set(answers) == {"first"}
    assert laptop.serving() == ("first", 2)


def test_a_pod_that_cannot_be_scheduled_never_costs_the_last_one(laptop):
    laptop.switch("first", "--replicas", 2)
    with laptop.polled() as answers:
        ran = laptop.switch("big", "--force", cards=2, code=4)
    assert (ran.error["code"], "Insufficient nvidia.com/gpu" in ran.said) == ("unschedulable", True)
    assert set(answers) == {"first"}
    assert laptop.serving() == ("first", 2)


def test_a_fallback_to_the_cpu_fails_and_a_failed_first_switch_leaves_nothing(laptop):
    laptop.write("variants/my/gpu.yaml", "extends: demo/mtp\ngates: [serves, gpu]\nsettings: {gpu: auto}")
    ran = laptop.there("switch", "my/gpu", code=5)
    assert (ran.gates["gpu"], "runtime_class" in ran.said) == ("fail", True)
    assert laptop.items("deployments,services") == []


def test_a_suggested_command_is_about_the_cluster(laptop):
    template = laptop.write("chat.jinja", "{% if %}")
    assert f"`club switch --kube test/{laptop.namespace} " in laptop.switch("bad", chat_template=template, code=5).said


def test_a_failed_pod_can_be_left_to_look_at(laptop):
    laptop.switch("first")
    laptop.switch("bad", "--no-rollback", extra_args=NO_FIRE, code=5)
    assert [pod["state"] for stack in laptop.there("status").json["stacks"] for pod in stack["pods"]] == [
        "serving",
        "untested",
    ]
    assert laptop.answers() == {"first"}
    assert "thinking = 0" in laptop.there("logs").out
    laptop.there("rollback")
    assert laptop.serving() == ("first", 1)


def test_the_same_revision_is_only_resized(laptop):
    laptop.switch("first")
    [pod] = laptop.pod_names()
    assert laptop.switch("first").json["changed"] is False
    assert laptop.switch("second", "--dry-run").json["replaced"] == ["demo/mtp"]
    assert laptop.switch("first", "--replicas", 2, service_type="NodePort").json["gates"] == []
    assert (pod in laptop.pod_names(), laptop.items("services")[0]["spec"]["type"]) == (True, "NodePort")
    with laptop.polled() as answers:
        laptop.switch("first", "--replicas", 1)
    assert set(answers) == {"first"}
    assert laptop.items("services")[0]["spec"]["type"] == "NodePort"
    laptop.kubectl("patch", "service", "club", "-p", '{"spec": {"selector": {"app": "other"}}}')
    assert (laptop.switch("first").json["changed"], laptop.answers()) == (True, {"first"})
    [pod] = laptop.pod_names()
    laptop.switch("first", "--force")
    assert pod not in laptop.pod_names()


def test_long_replies_are_finished_before_their_pod_stops(laptop):
    laptop.switch("first", nodes="rig1", context=8192, draft=0)
    body = json.dumps({"prompt": "a", "max_tokens": 6000, "ignore_eos": True})
    curl = [*laptop.cluster.inside("rig2"), "curl", "-sf", "-d", body, f"{laptop.service_url}/v1/completions"]
    clients = [subprocess.Popen(curl, stdout=subprocess.PIPE, env={"PATH": "/usr/bin"}) for _ in range(2)]
    ran = laptop.switch("second", nodes="rig1")
    assert [json.loads(each.communicate()[0])["usage"]["completion_tokens"] for each in clients] == [6000, 6000]
    assert "request(s) in flight" in ran.err


def test_a_key_and_a_template_reach_the_pod_and_no_output(laptop):
    laptop.env["CLUB_API_KEY"] = key = "sesame-$(HOME)-1234"
    laptop.switch("$(LLAMA_API_KEY)-$$", chat_template=CHAT_TEMPLATE)
    assert laptop.answers() == {"failed: <HTTPError 401: 'Unauthorized'>"}
    verified = laptop.there("verify")
    assert "$(LLAMA_API_KEY)-$$ generated" in verified.gate("serves")
    log = laptop.there("logs").out
    assert "server is listening" in log
    assert key not in log + laptop.there("status").out + laptop.kubectl("get", "deploy,pods,cm", "-o", "json")
    del laptop.env["CLUB_API_KEY"]
    assert laptop.switch("open", code=3).error["code"] == "key_dropped"
    laptop.switch("open", "--dry-run", api_key="none")
    laptop.env["CLUB_API_KEY"] = "another"
    assert laptop.switch("$(LLAMA_API_KEY)-$$", "--dry-run", chat_template=CHAT_TEMPLATE).json["changed"]
    assert laptop.there("down").json["stopped"] == ["demo/mtp"]
    assert wait_until(lambda: not laptop.items("all,cm,secrets,leases", "-l", "app.kubernetes.io/managed-by"), 30)


def test_status_logs_and_verify_cover_every_pod(laptop):
    laptop.switch("first", "--replicas", 2)
    checked = laptop("verify", *laptop.kube)
    assert checked.out.count("pass  fire") == 2
    assert len(laptop.there("logs", "rig2", "-n", 3).json["lines"]) == 3
    assert "Did you mean rig" in laptop.there("logs", "rig3", code=2).said
    [stack] = laptop.there("status").json["stacks"]
    assert (stack["requests_running"], stack["tokens_per_s"] > 0) == (0, True)
    follower = laptop.start("logs", "-f", "-n", 0, "rig1", *laptop.kube)
    laptop.there("verify", "rig1")
    assert follower.stdout.readline()


def test_pods_that_restart_later_need_no_club(laptop):
    laptop.switch("first", "--replicas", 2)
    laptop.kubectl("delete", "pods", "--all")
    laptop.kubectl("wait", "--for=condition=Ready", "pods", "--all")
    assert wait_until(lambda: laptop.answers(1) == {"first"}, 10)


def test_a_node_that_is_cut_off_is_shown_and_can_be_switched_around(laptop, cluster):
    laptop.switch("first", "--replicas", 2)
    with cluster.cut_off("rig1"):
        assert wait_until(lambda: laptop.there("status").json["lost_nodes"] == ["rig1"], 90)
        [stack] = laptop.there("status").json["stacks"]
        assert (stack["state"], [pod["state"] for pod in stack["pods"]]) == ("degraded", ["node lost", "serving"])
        assert "The node rig1 is cut off or down." in laptop("status", *laptop.kube).out
        assert wait_until(lambda: laptop.answers() == {"first"}, 10)
        assert "not ready: rig1" in laptop.switch("second", code=3).said
        laptop.switch("second", "--replicas", 1)
        assert laptop.serving() == ("second", 1)


def test_a_quota_without_room_for_a_further_pod(laptop):
    laptop.kubectl("create", "quota", "cards", "--hard=requests.nvidia.com/gpu=2")
    laptop.switch("first", "--replicas", 2)
    with laptop.polled() as answers:
        laptop.switch("second")
    assert set(answers) == {"first", "second"}
