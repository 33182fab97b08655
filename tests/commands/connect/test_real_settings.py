"""Whom the real Claude Code and Codex talk to, and with which key, after `club connect`. Run with `make test-agents`.

The other service is the same stand-in server, under another path.
"""

import json

import pytest

from support.isolated import run_isolated
from support.listing_gateway import MODEL, listing_gateway
from support.real_agents import LAST_CODEX_WITH_PROFILES, claude_program, codex_program

pytestmark = pytest.mark.agents

KEY = {"CLUB_GATEWAY_KEY": "made-up"}
OTHER_KEYS = {
    "ANTHROPIC_API_KEY": "foreign-key",
    "ANTHROPIC_AUTH_TOKEN": "foreign-token",
    "ANTHROPIC_CUSTOM_HEADERS": "X-Other-Key: foreign-header",
}


def bedrock(url):
    return {
        "CLAUDE_CODE_USE_BEDROCK": "1",
        "CLAUDE_CODE_SKIP_BEDROCK_AUTH": "1",
        "ANTHROPIC_BEDROCK_BASE_URL": f"{url}/other",
        "AWS_ENDPOINT_URL": f"{url}/other",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_REGION": "us-east-1",
    }


def save(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def run(command, variables, home, url):
    return run_isolated(command, variables, home, int(url.rpartition(":")[2]))


@pytest.mark.parametrize(
    ("where", "cloud", "key"),
    [("file", True, {}), ("file", False, {}), ("file", False, KEY), ("shell", True, KEY), ("shell", False, {})],
)
def test_claude_code_talks_to_club_with_no_other_key(club, tmp_path, where, cloud, key):
    home = tmp_path / "user"
    with listing_gateway() as (url, requests):
        others = OTHER_KEYS | (bedrock(url) if cloud else {})
        settings = {"env": others if where == "file" else {}, "apiKeyHelper": "echo foreign-helper", "model": "opus"}
        save(home / ".claude/settings.json", json.dumps(settings))
        save(home / ".claude.json", json.dumps({"primaryApiKey": "foreign-login"}))
        club("connect", "claude-code", "--write", "--url", url, env={"HOME": str(home)} | key)
        ran = run([claude_program(), "-p", "Hello"], key | (others if where == "shell" else {}), home, url)
    assert {(request.path, request.model) for request in requests} == {("/v1/messages", MODEL)}, ran.stdout
    assert "foreign" not in str(requests)
    assert requests[0].headers["authorization"] == f"Bearer {'made-up' if key else 'unused'}"


def test_codex_talks_to_club_although_a_profile_named_another_provider(club, tmp_path):
    home = tmp_path / "user"
    config = home / ".codex/config.toml"
    arguments = ["exec", "--skip-git-repo-check", "Hello"]
    with listing_gateway() as (url, requests):
        save(
            config,
            f'profile = "work"\nmodel_providers.lab.name = "Lab"\nmodel_providers.lab.base_url = "{url}/other"\n'
            '[profiles.work]\nmodel = "big"\nmodel_provider = "lab"\n',
        )
        warning = club("connect", "codex", "--write", "--url", url, env={"HOME": str(home)}).err
        run([codex_program(LAST_CODEX_WITH_PROFILES), *arguments], {}, home, url)
        assert {(request.path, request.model) for request in requests} == {("/v1/responses", MODEL)}
        requests.clear()

        assert "no longer supported" in run([codex_program(), *arguments], {}, home, url).stderr
        assert "delete the line" in warning
        config.write_text(config.read_text().replace('profile = "work"\n', ""))
        run([codex_program(), *arguments], {}, home, url)
        assert {(request.path, request.model) for request in requests} == {("/v1/responses", MODEL)}
