"""`club gateway --peer`, with real llama-server behind every address."""

import ssl
import subprocess

import requests

from club.stacks.traffic import pause_traffic

from support.cli import GRAMMAR_GATES
from support.gateway import gateway, message, refusal, thinking
from support.ports import reserve_port
from support.servers import answering, forward


def ask(gate, text, *later):
    turns = [
        {"role": role, "content": each}
        for role, each in zip(("user", "assistant", "user"), (text, *later), strict=False)
    ]
    return gate.chat("tiny-mtp", messages=turns, max_tokens=2)


def test_a_bare_engine_gets_presets_and_its_own_key_but_never_the_clients(rig, llama):
    url, seen = llama("--reasoning", "on"), []

    def watch(handler, body):
        seen.append(f"{handler.path} {handler.headers}")
        return forward(url, handler, body)

    rig.env["CLUB_PEER_FAR_AWAY_KEY"] = "peers-key"
    with answering(watch) as watched, gateway(rig, "--peer", f"far-away={watched}") as gate:
        listed = {entry["id"]: entry["peer"] for entry in requests.get(f"{gate.url}/v1/models").json()["data"]}
        assert listed["tiny:scratchpad"] == "far-away"
        own_key = {"Authorization": "Bearer mine", "X-Api-Key": "mine", "Cookie": "key=mine"}
        reply = gate.chat("tiny:scratchpad", headers=own_key)
        assert (thinking(reply), message(reply)["reasoning_content"][:6]) == ("scratchpad", "PLAN: ")
        with_mark = '\ufeff{"model": "tiny", "prompt": "a", "max_tokens": 2}'.encode()
        assert requests.post(f"{gate.url}/v1/completions", with_mark).json()["model"] == "tiny"
    assert all("Bearer peers-key" in request and "mine" not in request for request in seen)


def test_two_gateways_that_name_each_other_share_conversations_and_fail_over(rig, make_rig, tmp_path):
    other = make_rig(tmp_path / "other")
    for each in (rig, other):
        each.switch("demo/mtp", skip_gates=GRAMMAR_GATES)
    port = reserve_port()
    rig.env["CLUB_PEER_OTHER_KEY"] = "other"

    def is_answered_there(*turns):
        before = other.json("status").json["stacks"][0]["generated_tokens"]
        assert ask(gate, *turns).ok
        return other.json("status").json["stacks"][0]["generated_tokens"] > before

    with gateway(rig, "--peer", f"other=127.0.0.1:{port}") as gate:
        theirs = other.start("gateway", "--port", port, "--peer", f"back={gate.url}", "--api-key", "other")
        theirs.stdout.readline()
        places = {text: is_answered_there(text) for text in "abcd"}
        there, here = (next(text for text in places if places[text] is side) for side in (True, False))
        assert (is_answered_there(there, "ok", "more"), is_answered_there(here, "ok", "more")) == (True, False)
        streamed = gate.chat("tiny-mtp:budget-3", messages=[{"role": "user", "content": there}], stream=True)
        assert (thinking(streamed), streamed.text.endswith("[DONE]\n\n")) == ("budget-3", True)
        with pause_traffic(other.home):
            assert not is_answered_there(there)
        with pause_traffic(rig.home):
            assert is_answered_there(here)
        theirs.kill()
        assert not is_answered_there(there)


def test_https_is_verified(rig, llama, tmp_path):
    url, pem = llama(), tmp_path / "peer.pem"
    subject = ["-subj", "/CN=peer", "-addext", "subjectAltName=IP:127.0.0.1"]
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", pem, "-out", pem, *subject]
    subprocess.run(command, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    with answering(lambda handler, body: forward(url, handler, body), tls=context) as secure:
        with gateway(rig, "--peer", f"far={secure}") as gate:
            assert refusal(gate.chat("tiny")) == (503, "nothing_running")
        rig.env |= {"SSL_CERT_FILE": str(pem), "REQUESTS_CA_BUNDLE": str(pem)}
        with gateway(rig, "--peer", f"far={secure}") as gate:
            assert gate.chat("tiny", max_tokens=2).ok
