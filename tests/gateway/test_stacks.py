"""The gateway in front of stacks with traps of their own, and with keys."""

import subprocess

import requests

from support.gateway import MINE, gateway, message, refusal, thinking
from support.ports import reserve_port
from support.tools import needs_program


def test_each_kind_of_stack_gets_what_is_safe_for_it(rig):
    with gateway(rig) as gate:
        assert refusal(gate.chat()) == (503, "nothing_running")

        rig.switch("demo/mtp", reasoning_budget=9)
        response = gate.chat("x:scratchpad")
        assert (
            thinking(response).startswith("budget-9; reason="),
            "time to think" in message(response)["reasoning"],
        ) == (True, True)
        assert refusal(gate.chat(grammar=MINE)) == (400, "budget_with_grammar")
        assert refusal(gate.chat(thinking_token_budget=30)) == (400, "server_budget")
        assert (
            refusal(requests.post(f"{gate.url}/completion", json={"prompt": "a", "grammar": 'root ::= "a"'}))[0] == 400
        )

        rig.switch("demo/mtp", reasoning="off", draft=0)
        assert message(gate.chat("x:scratchpad"))["reasoning"].startswith("PLAN: "), "it turns thinking on itself"
        assert [gate.chat(max_tokens=tokens).status_code for tokens in (1, 5)] == [200, 200], "that aborts b9222"
        first = message(gate.chat())["content"][0]
        assert [gate.chat(stop=[first]).status_code for _ in range(3)] == [200] * 3, "so does that"
        assert "sent again" not in gate.log
        for path, key in (("/completion", "n_predict"), ("/v1/completions", "max_tokens")):
            assert refusal(requests.post(gate.url + path, json={"prompt": "a", key: 1})) == (400, "too_few_tokens")

        rig.switch("demo/mtp", extra_args="--no-jinja", skip_gates="fire,budget")
        assert thinking(gate.chat("x:scratchpad")).startswith('budget-1000; reason="this stack has not passed the fire')
        assert refusal(gate.chat(grammar=MINE)) == (400, "grammar_does_not_fire")
    assert rig.running()[0].restarts == 0


def test_on_vllm_it_speaks_that_engines_dialect(vllm_rig):
    vllm_rig.switch("vllm/bounded-thinking", gpu="none")
    with gateway(vllm_rig) as gate:
        assert "qwen3.6-27b:tagline" in [model.id for model in gate.client.models.list()]
        reply = message(gate.chat("qwen3.6-27b", grammar=MINE))
    assert (reply["reasoning_content"][:6], reply["content"].strip()) == ("MINE: ", "ok")


def test_a_key_covers_every_route_and_the_stacks_own_is_not_lent(rig):
    rig.switch("demo/mtp", api_key="inner")
    with gateway(rig, env={"CLUB_GATEWAY_KEY": "outer"}) as gate:
        for path in ("/health", "/v1/models", "/metrics", "/invocations", "//v1/../props"):
            for headers in ({}, {"Authorization": "Bearer inner"}, {"X-Api-Key": "é"}):
                assert refusal(requests.get(gate.url + path, headers=headers)) == (401, "invalid_api_key")
        for path in ("/", "/api/tags"):  # their errors have Ollama's shape
            assert requests.get(gate.url + path, headers={"Authorization": "Bearer inner"}).status_code == 401
        assert gate.chat(headers={"Authorization": "Bearer outer", "Host": "rig.example"}).ok
        assert requests.get(f"{gate.url}/props", headers={"X-Api-Key": "outer"}).ok
    with gateway(rig) as gate:
        assert [gate.chat(headers=headers).status_code for headers in ({}, {"Authorization": "Bearer inner"})] == [
            401,
            200,
        ]


def test_it_refuses_to_start_unsafely(club):
    assert club.json("gateway", "--bind", "0.0.0.0", code=2).error["code"] == "needs_key"
    for flags in (["--api-key", ""], ["--allow-origin", "*"], ["--set", "port=1"], ["--bind", "rig"]):
        club("gateway", *flags, code=2, timeout=30)
    with gateway(club) as gate:
        assert "No Docker engine" in gate.chat().json()["error"]["message"]
        assert club.json("gateway", "--port", gate.url.rpartition(":")[2], code=1).error["code"] == "port_taken"


def test_systemd_accepts_the_unit_which_holds_the_options_and_no_key(club, tmp_path):
    folder = tmp_path / "100% $mine"
    folder.mkdir()
    flags = [
        "--bind",
        "0.0.0.0",
        "--api-key",
        "s3same",
        "--on-demand",
        "--port",
        reserve_port(),
        "--set",
        'served_names=a"$b%',
    ]
    text = club("gateway", "--print-unit", *flags, cwd=folder, env={"MODEL_DIR": "/m", "CLUB_API_KEY": "s3same"}).out
    assert ("Environment=MODEL_DIR=/m\n" in text, "CLUB_API_KEY=... in" in text) == (True, True)
    assert '--bind 0.0.0.0 --on-demand --set "served_names=a\\"$$b%%"\n' in text
    assert f"EnvironmentFile={club.home.config}/gateway.env" in text
    assert "s3same" not in text
    (tmp_path / "club-gateway.service").write_text(text)
    checked = subprocess.run(
        [needs_program("systemd-analyze"), "verify", tmp_path / "club-gateway.service"], capture_output=True, text=True
    )
    assert (checked.returncode, "club-gateway" in checked.stderr) == (0, False), checked.stderr
