"""The real Claude Code and Codex, set up only by `club connect`, on real llama-server. Run with `make test-agents`."""

import json

import pytest

from support.agent_model import ANSWER, CONTEXT, PLAN, RESULT, agent_gguf
from support.gateway import gateway
from support.isolated import run_isolated
from support.real_agents import claude_program, codex_program

pytestmark = pytest.mark.agents

COMMAND = f"echo {RESULT.lower()} | tr p P"  # only its output holds RESULT
KEY = {"CLUB_GATEWAY_KEY": "made-up"}


def run_agent(rig, client, model, command, context=CONTEXT):
    rig.write("variants/my/scripted.yaml", "extends: demo/mtp\nmodel: {name: scripted}\ngates: [parse, fire]")
    rig.switch("my/scripted", weights=model, served_names="qwen3.6-27b", draft=0, context=context, threads=2)
    home = rig.folder / "user"
    home.mkdir()
    with gateway(rig, env=KEY) as gate:
        rig("connect", client, "--write", env={"HOME": str(home)})
        ran = run_isolated(command, KEY, home, int(gate.url.rpartition(":")[2]))
        requests = [line.split()[2:5] for line in gate.log.splitlines() if " POST " in line]
    return ran, [json.loads(line) for line in ran.stdout.splitlines()], requests


def claude():
    return [claude_program(), "-p", "Run it.", "--allowedTools", "Bash", "--output-format", "stream-json", "--verbose"]


def codex():
    # It is isolated already, and its own sandbox cannot nest in that.
    return [
        codex_program(),
        "exec",
        "--json",
        "--skip-git-repo-check",
        "-s",
        "danger-full-access",
        "Run it.",
    ]


def test_claude_code_finishes_a_task(rig):
    ran, events, requests = run_agent(rig, "claude-code", agent_gguf("Bash", command=COMMAND), claude())
    blocks = [
        block for event in events if event["type"] in ("assistant", "user") for block in event["message"]["content"]
    ]
    assert [block["type"] for block in blocks] == ["thinking", "tool_use", "tool_result", "thinking", "text"], (
        ran.stderr
    )
    assert (blocks[0]["thinking"], blocks[2]["content"], events[-1]["result"]) == (PLAN, RESULT, ANSWER)
    assert requests == [["/v1/messages", "200", "scratchpad"]] * 2
    usage = events[-1]["usage"]
    assert usage["cache_read_input_tokens"] > 0.95 * usage["input_tokens"], "the second turn came from the cache"


def test_codex_finishes_a_task(rig):
    ran, events, requests = run_agent(rig, "codex", agent_gguf("exec_command", cmd=COMMAND), codex())
    items = [
        event["item"] for event in events if event["type"] == "item.completed" and event["item"]["type"] != "error"
    ]
    assert [item["type"] for item in items] == ["reasoning", "command_execution", "reasoning", "agent_message"], (
        ran.stderr
    )
    assert (items[0]["text"].strip(), items[1]["aggregated_output"].strip(), items[3]["text"]) == (
        PLAN.strip(),
        RESULT,
        ANSWER,
    )
    assert requests == [["/v1/responses", "200", "scratchpad"]] * 2
    usage = events[-1]["usage"]
    assert usage["cached_input_tokens"] > 0.47 * usage["input_tokens"], "the second turn came from the cache"


def test_codex_understands_that_its_prompt_is_too_long(rig):
    ran, _, _ = run_agent(rig, "codex", agent_gguf("exec_command", cmd=COMMAND), codex(), context=4096)
    assert "ran out of room" in ran.stdout
