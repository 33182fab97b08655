"""The gateway counts what it serves, and serves even where it can store nothing."""

import resource

import pytest
import requests

from club.base.paths import Home
from club.stacks.records import Records

from support.gateway import gateway_for, message, refusal
from support.held_engine import held_engine
from support.ports import reserve_port


def counted(folder):
    rows = Records(Home.locate({"CLUB_HOME": str(folder)})).usage("")
    return [sum(getattr(row, name) for row in rows) for name in ("requests", "prompt_tokens", "answer_tokens")]


def test_completions_are_counted_on_real_llama_server(llama, tmp_path):
    url = llama()
    asked = {"prompt": "Hello", "max_tokens": 4, "ignore_eos": True}
    prompt_tokens = requests.post(f"{url}/v1/completions", json=asked).json()["usage"]["prompt_tokens"]
    with gateway_for(url, "llamacpp", tmp_path) as gate:
        for path in ("/v1/completions", "/completion"):
            for stream in (False, True):
                assert requests.post(gate.url + path, json=asked | {"stream": stream}).ok
        assert len(requests.post(f"{gate.url}/completion", json=asked | {"prompt": ["Hello"] * 2}).json()) == 2
    assert counted(tmp_path) == [5, 6 * prompt_tokens, 6 * 4]


@pytest.mark.parametrize("wants_usage", [False, True])
def test_a_stream_is_counted_whether_or_not_its_client_asks_for_the_usage(tmp_path, wants_usage):
    body = {"prompt": "a", "stream": True, "stream_options": {"include_usage": wants_usage}}
    with held_engine("main") as engine, gateway_for(engine.url, "llamacpp", tmp_path) as gate:
        assert ("prompt_tokens" in requests.post(f"{gate.url}/v1/completions", json=body).text) == wants_usage
    assert counted(tmp_path) == [1, 3, 2]


def test_it_starts_and_serves_although_no_file_can_be_written(club):
    def allow_only_empty_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    port = reserve_port()
    url = f"http://127.0.0.1:{port}/v1/chat/completions"
    body = {"model": "far", "messages": [{"role": "user", "content": "Hello"}]}
    with held_engine("far") as far, open("/dev/full", "w") as log:  # noqa: PTH123
        flags = ("--port", port, "--peer", f"attic={far.url}")
        process = club.start("gateway", *flags, stderr=log, preexec_fn=allow_only_empty_files)
        try:
            assert "serves at" in process.stdout.readline()
            assert message(requests.post(url, json=body))["content"] == "I am far"
            far.is_down = True
            assert refusal(requests.post(url, json=body)) == (503, "peer_down")
        finally:
            process.terminate()
        assert process.wait(30) == 0
