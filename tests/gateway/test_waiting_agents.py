"""The real Claude Code and Codex sit through a wait that is longer than their timeouts. Run with `make test-agents`."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from club.base.waiting import wait_until

from support.gateway import gateway_for
from support.held_engine import held_engine
from support.isolated import run_isolated
from support.real_agents import claude_program, codex_program

pytestmark = pytest.mark.agents

TIMEOUT_MS = 15_000
WAIT_S = 25


def run(command, variables, gate, home):
    return run_isolated(command, variables, home, int(gate.url.rpartition(":")[2]))


def run_claude(gate, home):
    timeouts = ("API_TIMEOUT_MS", "CLAUDE_STREAM_IDLE_TIMEOUT_MS", "CLAUDE_BYTE_STREAM_IDLE_TIMEOUT_MS")
    variables = {
        "ANTHROPIC_BASE_URL": gate.url,
        "ANTHROPIC_API_KEY": "made-up",
        "ANTHROPIC_MODEL": "main",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        **dict.fromkeys(timeouts, str(TIMEOUT_MS)),
    }
    return run([claude_program(), "-p", "Hello"], variables, gate, home)


def run_codex(gate, home):
    (home / ".codex").mkdir()
    (home / ".codex" / "config.toml").write_text(
        'model = "main"\nmodel_provider = "club"\n[model_providers.club]\nname = "club"\nwire_api = "responses"\n'
        f"base_url = {json.dumps(gate.url + '/v1')}\nstream_idle_timeout_ms = {TIMEOUT_MS}\n"
    )
    return run([codex_program(), "exec", "--json", "--skip-git-repo-check", "Hello"], {}, gate, home)


def run_with_wait(run_agent, engine, folder, wait_s, held):
    """`held` is the engine's event that is cleared for so long."""
    home = folder / "user"
    home.mkdir()
    held.clear()
    with gateway_for(engine.url, "llamacpp", folder) as gate, ThreadPoolExecutor() as pool:
        running = pool.submit(run_agent, gate, home)
        assert wait_until(lambda: engine.asked or running.done(), 200)
        time.sleep(wait_s)
        held.set()
        return running.result()


@pytest.mark.parametrize("run_agent", [run_claude, run_codex])
@pytest.mark.parametrize("held", ["may_start", "may_finish"])
def test_an_agent_waits_for_its_reply_without_asking_again(run_agent, held, tmp_path):
    with held_engine("main") as engine:
        ran = run_with_wait(run_agent, engine, tmp_path, WAIT_S, getattr(engine, held))
    assert "I am main" in ran.stdout, ran.stderr
    assert len(engine.asked) == 1


@pytest.mark.parametrize(("run_agent", "words"), [(run_claude, "Prompt is too long"), (run_codex, "ran out of room")])
def test_an_agent_understands_after_a_wait_that_its_prompt_is_too_long(run_agent, words, tmp_path):
    with held_engine("main") as engine:
        engine.error = 400, "request (9000 tokens) exceeds the available context size"
        ran = run_with_wait(run_agent, engine, tmp_path, 4, engine.may_start)
    assert words in ran.stdout, ran.stderr
