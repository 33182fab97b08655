import json
import subprocess
from pathlib import Path

import openai
import pytest
import tomlkit

from support.gateway import HELLO, gateway


@pytest.fixture
def connect(shared_rig, tmp_path):
    def run(*arguments, code=0):
        return shared_rig.json("connect", *arguments, env={"HOME": str(tmp_path)}, code=code)

    return run


def test_every_client_gets_the_address_the_model_and_no_secret(shared_rig, connect, tmp_path):
    with gateway(shared_rig, env={"CLUB_GATEWAY_KEY": "s3same"}) as gate:
        for client in ("claude-code", "codex", "opencode", "aider", "open-webui", "openai"):
            ran = connect(client)
            setup = json.dumps([ran.json["env"], ran.json["files"]])
            for needed in (gate.url, "tiny-mtp:scratchpad", "CLUB_GATEWAY_KEY"):
                assert needed in setup
            assert "s3same" not in ran.out
            assert client.startswith("open") or "4096" in setup or "3072" in setup
        script = (
            shared_rig("connect", "openai", "--preset", "tagline").out
            + 'echo "$OPENAI_BASE_URL $OPENAI_API_KEY $OPENAI_MODEL"'
        )
        url, key, model = subprocess.check_output(
            ["sh", "-c", script], env={"CLUB_GATEWAY_KEY": "s3same"}, text=True
        ).split()
        reply = openai.OpenAI(base_url=url, api_key=key).chat.completions.create(
            model=model, messages=HELLO, max_tokens=9
        )
        assert reply.choices[0].message.reasoning.startswith("Q=")
        remote = shared_rig.json("connect", "codex", "--url", gate.url, env={"CLUB_GATEWAY_KEY": "s3same"})
        assert remote.json["files"] == connect("codex").json["files"]
    assert list(tmp_path.iterdir()) == []


def test_write_keeps_the_users_settings_and_a_copy(connect, tmp_path):
    config = tmp_path / ".codex" / "config.toml"
    config.parent.mkdir()
    mine = '# mine\nmodel = "other"\n\n[mcp_servers.docs]\ncommand = "docs"\n'
    config.write_text(mine)
    ran = connect("codex", "--write")
    assert "No gateway is running" in ran.err
    saved = tomlkit.parse(config.read_text())
    assert (saved["model"], saved["model_provider"], saved["mcp_servers"]) == (
        "tiny-mtp:scratchpad",
        "club",
        {"docs": {"command": "docs"}},
    )
    assert config.read_text().startswith("# mine\n")
    assert [Path(path).read_text() for path in ran.json["backups"]] == [mine]
    assert connect("codex", "--write").json["backups"] == []


def test_a_file_that_cannot_be_read_is_left_alone(connect, tmp_path):
    settings = tmp_path / ".claude" / "settings.json"
    settings.parent.mkdir()
    settings.write_text("{ // mine\n}")
    assert connect("claude-code", "--write", code=2).error["code"] == "bad_file"
    assert settings.read_text() == "{ // mine\n}"


@pytest.mark.parametrize(
    ("arguments", "hint"), [(["claude"], "claude-code"), (["codex", "--preset", "taglin"], "tagline")]
)
def test_a_mistyped_name_gets_a_suggestion(connect, arguments, hint):
    assert hint in connect(*arguments, code=2).said
