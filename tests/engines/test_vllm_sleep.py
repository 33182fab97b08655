"""What `sleep=on` renders, and the middleware that it puts in front of vLLM."""

import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from club.cluster.workload import workload_of
from club.engines.vllm.sleep import CHECKPOINT_EXECUTOR, SleepSetup
from club.engines.vllm.sleep_middleware import SLEEP_PATH, TOKEN_HEADER, TOKEN_VARIABLE, WAKE_PATH, SleepRoutes
from club.errors import BadInput
from club.events import Warned

from support.rendering import EMPTY_HOME, resolver, service

MAIN = "vllm/bounded-thinking"
PASSED_ON = "vLLM"


@pytest.fixture
def engine():
    return AsyncMock()


@pytest.fixture
def serve(engine, monkeypatch):
    """Returns a function that gives the status of a request, or PASSED_ON."""

    def start(token):
        monkeypatch.setenv(TOKEN_VARIABLE, token)
        routes = SleepRoutes(AsyncMock())

        def ask(path, token=None):
            headers = [] if token is None else [(TOKEN_HEADER.encode(), token.encode())]
            app = SimpleNamespace(state=SimpleNamespace(engine_client=engine))
            send = AsyncMock()
            asyncio.run(routes({"type": "http", "path": path, "headers": headers, "app": app}, None, send))
            return send.call_args_list[0].args[0]["status"] if send.called else PASSED_ON

        return ask

    return start


def test_while_it_sleeps_it_is_not_healthy_and_takes_no_request(serve, engine):
    ask = serve("secret")
    assert ask("/health") == PASSED_ON
    assert ask(SLEEP_PATH, "secret") == 200
    engine.sleep.assert_awaited_once_with(1, "wait")
    assert [ask("/health"), ask("/v1/chat/completions")] == [503, 503]
    assert ask(WAKE_PATH, "secret") == 200
    engine.wake_up.assert_awaited_once_with()
    assert ask("/v1/chat/completions") == PASSED_ON


@pytest.mark.parametrize(
    ("own", "sent"), [("secret", None), ("secret", "secreT"), ("secret", "é"), ("", ""), ("", None)]
)
def test_without_the_token_no_route_sleeps_or_wakes(serve, engine, own, sent):
    ask = serve(own)
    for path in (SLEEP_PATH, WAKE_PATH, "/sleep", "/wake_up/", "/checkpoint/prepare", "/root/checkpoint/restore"):
        assert ask(path, sent) == 404
    assert engine.mock_calls == []


@pytest.mark.parametrize(
    ("settings", "on_wsl", "frees", "has_checkpoints"),
    [
        ({}, False, True, True),
        ({}, True, True, False),
        ({"cards": 2}, False, True, False),
        ({"image": "vllm/vllm-openai:v0.32.0"}, False, True, False),
        ({"gpu": "none"}, False, False, False),
    ],
)
def test_each_flag_is_given_only_where_vllm_takes_it(settings, on_wsl, frees, has_checkpoints):
    arguments = SleepSetup.of(resolver(**settings).resolve(MAIN).settings, on_wsl).arguments
    assert ("--enable-sleep-mode" in arguments) is frees
    assert (CHECKPOINT_EXECUTOR in arguments) is has_checkpoints


def test_the_file_only_refers_to_the_token_and_keeps_the_users_python_path():
    variables = service(MAIN, sleep="on", env="PYTHONPATH=/patches")["environment"]
    assert (variables[TOKEN_VARIABLE], variables["PYTHONPATH"]) == (f"${{{TOKEN_VARIABLE}:-}}", "/patches:/opt/club")
    assert "sleep" not in str(service(MAIN)["command"]).lower()


def test_development_mode_is_refused_beside_it():
    with pytest.raises(BadInput, match="with VLLM_SERVER_DEV_MODE, anybody"):
        resolver(sleep="on", env="VLLM_SERVER_DEV_MODE=1").resolve(MAIN)


def test_several_api_servers_are_refused_beside_it():
    with pytest.raises(BadInput, match="with --api-server-count, a wake"):
        resolver(sleep="on", extra_args="--api_server_count=2").resolve(MAIN)


def test_a_rendered_file_says_that_it_does_not_sleep(memory):
    rendered = memory.club.render(memory.add_model("a", 1024, engine="vllm", sleep=True))
    assert "--middleware" not in rendered.compose
    assert "sleep is left out" in " ".join(event.text for event in memory.events if isinstance(event, Warned))


def test_a_cluster_says_that_it_does_not_sleep():
    workload, warnings = workload_of(resolver(sleep="on").resolve(MAIN), EMPTY_HOME)
    assert warnings == ["--set: sleep does not apply to Kubernetes, so it is unused."]
    assert "--middleware" not in workload.arguments
