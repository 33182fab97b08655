"""The dashboard's routes and the metrics. test_dashboard_page.py has the page."""

import subprocess

import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families

from club.base.waiting import wait_until

from support.gateway import gateway, refusal
from support.memory_gateway import add_variant, memory_gateway
from support.memory_rig import exit_code
from support.memory_sleep import add_sleepers
from support.tools import needs_program

KEY = {"Authorization": "Bearer key"}


def get(gate, route, **query):
    return requests.get(f"{gate.url}/club/api/{route}", query, headers=KEY)


def post(gate, verb, headers=None, **body):
    return requests.post(f"{gate.url}/club/api/{verb}", json=body, headers=headers)


def finished_action(gate, verb, headers=None, **body):
    assert post(gate, verb, headers, **body).status_code == 202
    assert wait_until(lambda: not get(gate, "status").json()["action"]["is_running"], 120)
    return get(gate, "status").json()["action"]


def test_each_action_runs_as_a_process_of_club(rig):
    rig.switch("demo/mtp")
    rig.write("variants/other.yaml", f"extends: demo/mtp\nsettings: {{port: {rig.port}}}")
    with gateway(rig, "--allow-actions") as gate:
        assert "eval time" in "".join(get(gate, "log").json()["lines"])
        assert "is healthy after" in "".join(finished_action(gate, "switch", variant="other")["lines"])
        for verb in ("rollback", "stop", "start"):
            assert finished_action(gate, verb, stack=rig.port)["failure"] == ""
    assert rig.states() == {"demo/mtp": "serving"}


def test_a_variant_is_ready_only_if_its_switch_would_go_ahead(memory):
    memory.club.switch(memory.add_model("pinned", 6000, task="embed", pin=True))
    memory.club.switch(memory.add_model("chat", 12000))
    memory.add_model("fits", 14000)
    memory.add_model("fits-only-alone", 19000)
    memory.add_model("fits-beside", 500, task="rerank")
    memory.add_model("no-room-beside", 8000, task="rerank")
    memory.add_model("two-cards", 500, cards=2)
    add_variant(memory, "no-image", image="absent")
    add_variant(memory, "no-source", weights=str(memory.weights.with_name("gone.gguf")))
    with memory_gateway(memory) as gate:
        listed = {each["name"]: each for each in get(gate, "variants").json()["variants"]}
    mine = {name.removeprefix("my/"): each for name, each in listed.items() if name.startswith("my/")}
    assert {name for name, each in mine.items() if each["readiness"] == "ready"} == {
        "pinned",
        "chat",
        "fits",
        "fits-beside",
    }
    assert [name for name, each in mine.items() if each["readiness"] == "needs_download"] == ["no-image"]
    assert (mine["fits"]["replaces"], mine["fits-beside"]["replaces"]) == (["my/chat"], [])
    assert "gone.gguf" in mine["no-source"]["obstacle"]
    for each in mine.values():
        code = exit_code(lambda each=each: memory.club.switch(each["name"], dry_run=True, keep=each["task"] != "chat"))
        assert (code == 0) == (each["readiness"] == "ready"), each


def test_a_rollback_and_a_download_need_the_key_that_a_switch_would(memory):
    add_variant(memory, "open")
    memory.switch("locked", {"api_key": "key-of-the-stack"})
    memory.club.switch("my/open")
    with memory_gateway(memory, allows_actions=True) as gate:
        assert refusal(post(gate, "rollback", stack="my/open")) == (401, "invalid_api_key")
        for verb in ("pull", "cancel"):
            assert refusal(post(gate, verb, variant="test/plain")) == (401, "invalid_api_key")
        assert refusal(post(gate, "pull", variant="org/repo")) == (404, "unknown_variant")
        assert memory.served() == "open"
        finished_action(gate, "rollback", {"Authorization": "Bearer key-of-the-stack"}, stack="my/open")
    assert memory.served() == "locked"


def test_a_failed_download_says_why(memory):
    add_variant(memory, "lost", weights=str(memory.weights.with_name("gone.gguf")))
    with memory_gateway(memory, allows_actions=True) as gate:
        assert post(gate, "pull", variant="my/lost").status_code == 202
        assert wait_until(lambda: get(gate, "status").json()["downloads"][0]["state"] == "failed", 30)
        assert "gone.gguf" in get(gate, "status").json()["downloads"][0]["text"]


def test_a_clients_set_up_is_that_of_connect_at_the_browsers_address(memory, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    monkeypatch.delenv("CODEX_HOME", raising=False)
    memory.club.switch(memory.add_model("e", 100, task="embed", pin=True))
    memory.club.switch(memory.add_model("chat", 100))
    with memory_gateway(memory) as gate:
        shown = {each["client"]: each for each in get(gate, "clients", model="chat").json()["clients"]}
        assert shown["codex"]["files"] == memory.club.connect("codex", url=gate.url, preset="none").files
        assert shown["codex"]["command"] == f"club connect codex --url {gate.url} --preset none --write"
        assert "export RAG_EMBEDDING_MODEL=e\n" in shown["open-webui"]["env"]
        elsewhere = get(gate, "clients", model="chat", url="https://rig.test").json()["clients"]
        assert elsewhere[-1]["env"] == "export OLLAMA_HOST=https://rig.test"
        assert refusal(get(gate, "clients", model="e")) == (404, "model_not_found")
        memory.club.stop("my/chat", idle=True)
        assert wait_until(lambda: gate.client.models.retrieve("chat").max_model_len is None, 10)
        assert get(gate, "clients", model="chat").json()["clients"][1]["files"] == shown["codex"]["files"]


@pytest.mark.parametrize("replaced_by", ["my/a", "my/b"])
def test_the_metrics_have_tenants_and_sleepers_and_no_series_twice(memory, monkeypatch, replaced_by):
    add_sleepers(memory, monkeypatch, "a", "b")
    memory.club.switch(memory.add_model("e", 500, task="embed", pin=True))
    memory.club.switch("my/a")
    memory.club.switch(replaced_by, settings={"context": 2048})
    status = memory.club.status()
    with memory_gateway(memory) as gate:
        page = requests.get(f"{gate.url}/club/metrics").text
    samples = [sample for family in text_string_to_metric_families(page) for sample in family.samples]
    assert len({(sample.name, *sample.labels.items()) for sample in samples}) == len(samples)

    def by_variant(name):
        return {sample.labels["variant"]: sample.value for sample in samples if sample.name == name}

    tenants = status.cards[0].tenants
    assert by_variant("club_gpu_tenant_memory_used_bytes") == {each.variant: each.used_mib << 20 for each in tenants}
    assert by_variant("club_gpu_tenant_pinned") == {"my/e": 1, replaced_by: 0}
    assert by_variant("club_stack_serving") == {"my/e": 1, replaced_by: 1}
    sleepers = [each.variant for each in status.stacks if each.state == "sleeping"]
    assert by_variant("club_sleeping_ram_bytes") == dict.fromkeys(sleepers, 10 << 30)


def test_actions_are_off_by_default_and_refused_from_elsewhere(shared_rig):
    def stop(gate, **options):
        return refusal(requests.post(f"{gate.url}/club/api/stop", **{"json": {"stack": "demo/mtp"}, **options}))

    with gateway(shared_rig) as gate:
        assert stop(gate) == (403, "actions_off")
    with gateway(shared_rig, "--allow-actions", "--api-key", "key", "--allow-origin", "http://chat.test") as gate:
        assert stop(gate) == refusal(requests.get(f"{gate.url}/club/metrics")) == (401, "invalid_api_key")
        for origin in ("http://other.test", "http://chat.test"):
            assert stop(gate, headers=KEY | {"Origin": origin}) == (403, "foreign_origin")
        assert stop(gate, headers=KEY, json=None, data='{"stack": "demo/mtp"}') == (403, "foreign_origin")
        for variant in ("./compose.yml", "org/repo", "--down"):
            asked = requests.post(f"{gate.url}/club/api/switch", json={"variant": variant}, headers=KEY)
            assert refusal(asked) == (404, "unknown_variant")
    assert shared_rig.states() == {"demo/mtp": "serving"}


def test_metrics_and_token_totals_also_during_a_switch(rig, nvml):
    rig.env |= nvml.env
    rig.switch("demo/mtp")
    with gateway(rig) as gate:
        usage = gate.chat("any:scratchpad", messages=[{"role": "user", "content": "private words"}]).json()["usage"]
        assert "usage" not in gate.chat(stream=True, max_tokens=5).text
        page = requests.get(f"{gate.url}/club/metrics").text
        checked = subprocess.run(
            [needs_program("promtool"), "check", "metrics"], input=page, text=True, capture_output=True
        )
        assert (checked.returncode, checked.stderr) == (0, "")
        for line in (
            'club_actions_total{action="switch",outcome="ok"} 1.0',
            'club_gates_total{gate="fire",status="pass"} 1.0',
            'club_gateway_requests_total{model="tiny-mtp"} 2.0',
            'club_gpu_power_watts{card="0",name="NVIDIA GeForce RTX 3090"} 287.5',
        ):
            assert line in page
        switching = rig.start(*rig.switch_arguments("demo/mtp", "--force"))
        assert wait_until(lambda: "club_switching 1.0" in requests.get(f"{gate.url}/club/metrics", timeout=10).text, 30)
        rig.finish(switching)
    default, scratchpad = rig.json("history").json["usage"]
    assert (default["preset"], default["thinking_tokens"] + default["answer_tokens"]) == ("default", 5)
    assert (scratchpad["prompt_tokens"], scratchpad["thinking_tokens"]) == (usage["prompt_tokens"], 60)
    assert b"private" not in (rig.home.state / "history.sqlite3").read_bytes()
