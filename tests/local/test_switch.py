"""The switch on real Docker, with real llama-server."""

import socket
import subprocess
from pathlib import Path

import pytest

from club.base.waiting import wait_until

from support.cli import sets
from support.servers import chat


def test_chat_then_mtp_swaps_real_containers_and_passes_every_gate(rig, smol_model):
    first = rig.switch("demo/chat", threads=1)  # with more, they wait for cores that other tests hold
    assert set(first.gates.values()) == {"pass"}
    assert "n-gram" in first.gate("mtp")
    assert chat(rig.url).json()["model"] == "smollm2-135m"
    for flags in ((), ("--no-think",)):
        asked = rig.json("ask", "What is the capital of France?", "--max-tokens", 8, "--temperature", 0, *flags)
        assert "Paris" in asked.json["content"]

    second = rig.switch("demo/mtp")
    assert set(second.gates.values()) == {"pass"}
    assert second.gates.keys() >= {"serves", "parse", "fire", "mtp"}
    assert (second.json["variant"], second.json["url"]) == ("demo/mtp", rig.url)
    assert second.json["downtime_s"] > 0
    assert chat(rig.url).json()["model"] == "tiny-mtp"

    [running] = rig.running()
    assert running.restart_policy == "unless-stopped"
    assert [str(port) for port in running.ports] == [f"127.0.0.1:{rig.port}"]
    [stack] = rig.json("status").json["stacks"]
    assert (stack["variant"], stack["state"], stack["previous"]) == ("demo/mtp", "serving", ["demo/chat"])
    assert [variant["name"] for variant in rig.json("list").json["variants"] if variant["running"]] == ["demo/mtp"]
    assert rig("list").out.startswith(f"Running\n* demo/mtp at {rig.url}/v1")
    assert rig.json("verify").gates == second.gates
    assert "listening on" in rig("logs").out

    assert rig.json("down").json["stopped"] == ["demo/mtp"]
    assert rig.containers() == []
    assert list((rig.home.state / "stacks").iterdir()) == []
    assert rig.states() == {}


def test_the_output_says_what_a_new_user_needs(rig):
    ran = rig("demo/mtp", *sets(port=rig.port), program="switch")
    assert f"port = {rig.port} (from --set)" in ran.err
    assert f"demo/mtp serves at {rig.url}/v1 as tiny-mtp." in ran.out
    assert "noise" in ran.out


def test_refusals_leave_the_running_stack_untouched(rig, daemon):
    rig.switch("demo/mtp")
    before = rig.containers()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        cases = [
            ("demo/mpt", {}, 2, "unknown_variant", "demo/mtp"),
            ("demo/mtp", {"weights": "absent.gguf"}, 3, "no_weights", "absent.gguf"),
            ("demo/mtp", {"image": "club-test-absent:1"}, 3, "no_image", "club-test-absent:1"),
            ("demo/mtp", {"port": taken.getsockname()[1]}, 3, "port_taken", "(pid "),
            ("demo/mtp", {"bind": "192.0.2.1"}, 3, "bad_bind", "192.0.2.1"),
        ]
        for variant, settings, code, error, said in cases:
            ran = rig.switch(variant, code=code, **settings)
            assert (ran.error["code"], said in ran.said) == (error, True)
    for template, code in (("services: nonsense", 3), ("services: {a: {image: {{ s.image }}, network_mode: none}}", 2)):
        rig.write("templates/llamacpp.yaml.j2", template)
        rig.switch("demo/mtp", code=code)
    assert rig.containers() == before
    assert len(list((rig.home.state / "stacks").iterdir())) == 1
    assert chat(rig.url).ok


def test_two_homes_never_touch_each_others_stacks(rig, make_rig, tmp_path):
    rig.switch("demo/mtp")
    other = make_rig(tmp_path / "other")
    assert rig.running()[0].name in other.switch("demo/mtp", port=rig.port, code=3).said
    assert other.json("down").json["stopped"] == []
    assert rig.states() == {"demo/mtp": "serving"}


def test_a_crash_at_boot_is_explained_and_undone(rig, headless_model):
    rig.switch("demo/mtp")
    [old] = rig.containers()
    ran = rig.switch("demo/mtp", weights=headless_model, draft=0, extra_args="--spec-type draft-mtp", code=4)
    assert ran.error["code"] == "no_mtp_head"
    assert ran.error["hint"].endswith(
        f"--set weights={headless_model} --set 'extra_args=--spec-type draft-mtp' --set draft=0`."
    )
    assert any("doesn't contain MTP layers" in line for line in ran.json["log_lines"])
    assert "loading model" in Path(ran.json["log"]).read_text()
    [back] = rig.containers()
    assert (back.id, back.restart_policy) == (old.id, "unless-stopped")
    assert chat(rig.url).ok
    assert rig("logs").out.count("listening on") == 1, "only the latest boot"


@pytest.mark.parametrize(
    ("extra_args", "gate", "said"),
    [
        ("--reasoning off", "fire", "--reasoning on"),
        ("--spec-draft-n-max 8", "mtp", "over 2 a step"),
        ("--spec-type ngram-simple", "mtp", "not mtp"),
    ],
)
def test_a_failed_gate_is_undone(rig, extra_args, gate, said):
    rig.switch("demo/mtp")
    [old] = rig.containers()
    ran = rig.switch("demo/mtp", extra_args=extra_args, code=4)
    assert (ran.gates[gate], ran.json["serving"]) == ("fail", ["demo/mtp"])
    assert said in ran.said
    assert [container.id for container in rig.containers()] == [old.id]
    assert chat(rig.url).ok


def test_settings_decide_which_gates_apply(rig):
    gates = rig.switch("demo/mtp", draft=0, reasoning="off").gates
    assert (gates["parse"], gates["fire"], gates["mtp"]) == ("pass", "skip", "skip")


def test_the_same_switch_again_changes_nothing_unless_forced_or_the_secret_differs(rig):
    rig.switch("demo/mtp", api_key="first-k3y1")
    before = rig.containers()
    assert rig.switch("demo/mtp", api_key="first-k3y1").json["changed"] is False
    assert rig.switch("demo/mtp", "--dry-run", context=2048).json["replaced"] == ["demo/mtp"]
    assert rig.containers() == before
    assert rig.switch("demo/mtp", "--force", api_key="first-k3y1").json["changed"]
    assert rig.switch("demo/mtp", api_key="other-k3y2").json["changed"]
    assert len(rig.containers()) == 2, "the running one and the one before"

    assert chat(rig.url).status_code == 401
    rig("verify")
    failed = rig.switch("demo/mtp", api_key="third-k3y3", extra_args="--reasoning off", code=4)
    stored = "".join(path.read_text(errors="replace") for path in rig.home.state.rglob("*") if path.is_file())
    assert "k3y" not in stored + rig("logs").out + failed.out + failed.err


def test_rollback_starts_the_same_container_and_can_be_rolled_back(rig):
    assert rig.json("rollback", code=3).error["code"] == "no_previous"
    mine = rig.write("variants/mine.yaml", "extends: demo/mtp")
    rig.switch("mine")
    [first] = rig.running()
    rig.switch("demo/mtp")
    mine.unlink()
    ran = rig.json("rollback")
    assert (ran.json["variant"], set(ran.gates.values())) == ("mine", {"pass"})
    assert [(container.id, container.restart_policy) for container in rig.running()] == [(first.id, "unless-stopped")]
    assert rig.json("rollback").json["variant"] == "demo/mtp"


def test_the_rendered_file_works_by_hand(rig, each_compose):
    rig.env["COMPOSE_BIN"] = each_compose
    rig.switch("demo/mtp")
    folder = Path(rig.json("status").json["stacks"][0]["compose_file"]).parent
    subprocess.run([each_compose, "down"], cwd=folder, check=True, capture_output=True)
    assert rig.states() == {"demo/mtp": "missing"}
    subprocess.run([each_compose, "up", "-d"], cwd=folder, check=True, capture_output=True)
    assert wait_until(lambda: rig.states() == {"demo/mtp": "serving"}, 30)
