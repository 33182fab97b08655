"""`club connect --write`, on the files that users already have."""

import json
import os
import stat

import json5
import msgspec
import pytest

from club.stacks.spec import HOME_LABEL, StackSpec

from support.listing_gateway import MODEL, listing_gateway

CLAUDE = ".claude/settings.json"
CODEX = ".codex/config.toml"
OPENCODE = ".config/opencode/opencode.json"
KEY = {"CLUB_GATEWAY_KEY": "made-up"}


@pytest.fixture
def user(club):
    """The user's home. `user(name, text)` saves a file there."""
    club.env["HOME"] = str(club.folder / "user")

    def file(name, content=None):
        path = club.folder / "user" / name
        if content is not None:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return file


@pytest.fixture
def connect(club, user):
    with listing_gateway() as (url, _):
        yield lambda *arguments, **options: club("connect", *arguments, "--url", url, **options)


def toml(path):
    return msgspec.toml.decode(path.read_text())


def test_keys_after_dotted_keys_stay_where_they_are(connect, user):
    config = user(CODEX, 'model_providers.lab.name = "Lab"\nsandbox_mode = "read-only"\n')
    for variables in (KEY, {}):
        connect("codex", "--write", env=variables)
        saved = toml(config)
        assert saved["sandbox_mode"] == "read-only"
        assert saved["model_providers"]["lab"] == {"name": "Lab"}
        assert saved["model_providers"]["club"].get("env_key") == next(iter(variables), None)


def test_the_users_own_keys_in_clubs_entry_stay(connect, user):
    config = user(CODEX, "[model_providers.club]\nstream_idle_timeout_ms = 900000\n")
    connect("codex", "--write")
    assert toml(config)["model_providers"]["club"]["stream_idle_timeout_ms"] == 900000


def test_the_active_codex_profile_gets_the_model_too(connect, user):
    profiles = '[profiles.work]\nmodel_provider = "lab"\nsandbox_mode = "read-only"\n[profiles.play]\nmodel = "big"\n'
    config = user(CODEX, f'profile = "work"\n{profiles}')
    ran = connect("codex", "--write")
    assert toml(config)["profiles"] == {
        "work": {"model": MODEL, "model_provider": "club", "sandbox_mode": "read-only"},
        "play": {"model": "big"},
    }
    assert "0.134" in ran.err


@pytest.mark.parametrize("variables", [{}, KEY])
def test_another_service_is_switched_off_in_claude_code_and_named(connect, user, variables):
    others = {"CLAUDE_CODE_USE_VERTEX": "1", "ANTHROPIC_API_KEY": "s3cret", "ANTHROPIC_AUTH_TOKEN": "s3cret"}
    before = json.dumps({"env": others | {"EDITOR": "vi"}, "apiKeyHelper": "echo s3cret", "theme": "dark"})
    settings = user(CLAUDE, before)
    ran = connect("claude-code", "--write", env=variables)
    saved = json.loads(settings.read_text())
    assert "s3cret" not in settings.read_text() + ran.out + ran.err
    assert not saved["env"]["CLAUDE_CODE_USE_VERTEX"]
    assert (saved["theme"], saved["env"]["EDITOR"]) == ("dark", "vi")
    for name in (*others, "apiKeyHelper"):
        assert name in ran.out
    backup = user(f"{CLAUDE}.before-club-1")
    assert backup.read_text() == before
    assert stat.S_IMODE(backup.stat().st_mode) == 0o600


def test_a_file_that_outranks_the_variables_is_named(connect, user):
    user(CLAUDE, '{"env": {"ANTHROPIC_BASE_URL": "http://127.0.0.1:1"}}')
    assert "settings.json sets env.ANTHROPIC_BASE_URL" in connect("claude-code").err
    connect("claude-code", "--write")
    assert connect("claude-code").messages == ""


@pytest.mark.parametrize(
    ("client", "name", "text", "key"),
    [
        ("claude-code", ".claude/settings.local.json", '{"env": {"ANTHROPIC_API_KEY": "x"}}', "env.ANTHROPIC_API_KEY"),
        ("codex", ".codex/config.toml", 'model = "big"', "model"),
        ("opencode", "opencode.jsonc", '{"model": "lab/big"} // ours', "model"),
    ],
)
def test_a_projects_file_that_outranks_the_users_is_named_and_left(club, connect, client, name, text, key):
    project = club.folder / name
    project.parent.mkdir(exist_ok=True)
    project.write_text(text)
    assert f"{project} sets {key}," in connect(client, "--write").err
    assert project.read_text() == text


@pytest.mark.parametrize("name", [OPENCODE, f"{OPENCODE}c"])
def test_opencode_gets_the_file_that_it_prefers_with_its_comments(connect, user, name):
    user(OPENCODE, "{}")
    config = user(name, '{\n  // dark\n  "theme": "night",\n  "model": "lab/big", /* for now */\n}\n')
    connect("opencode", "--write")
    assert config.read_text().startswith(
        f'{{\n  // dark\n  "theme": "night",\n  "model": "club/{MODEL}", /* for now */'
    )
    assert list(json5.loads(config.read_text())["provider"]["club"]["models"]) == [MODEL]


@pytest.mark.parametrize(
    ("saved", "named"),
    [
        ({"enabled_providers": ["lab"]}, "enabled_providers"),
        ({"disabled_providers": ["club"]}, "disabled_providers"),
        ({"small_model": "lab/small", "agent": {"build": {"model": "lab/big"}}}, "small_model, agent.build.model"),
    ],
)
def test_what_keeps_opencode_from_club_is_named(connect, user, saved, named):
    user(OPENCODE, json.dumps(saved))
    assert named in connect("opencode", "--write").err


def test_images_are_declared_for_a_vision_model_only(club, user):
    for vision, kinds in ((True, ["text", "image"]), (False, ["text"])):
        with listing_gateway(vision=vision) as (url, _):
            for client in ("opencode", "aider"):
                club("connect", client, "--write", "--url", url)
        model = json.loads(user(OPENCODE).read_text())["provider"]["club"]["models"][MODEL]
        assert model["modalities"]["input"] == kinds
        metadata = json.loads(user(".aider.model.metadata.json").read_text())
        assert metadata[f"openai/{MODEL}"]["supports_vision"] is vision


def test_links_mode_and_line_ends_stay(connect, user):
    real = user("dotfiles/codex.toml", "# mine\r\nsandbox_mode = 'read-only'\r\n")
    real.chmod(0o640)
    os.link(real, user("dotfiles/twin.toml"))
    user(CODEX).parent.mkdir()
    user(CODEX).symlink_to(real)
    connect("codex", "--write")
    assert user(CODEX).is_symlink()
    assert toml(user("dotfiles/twin.toml"))["model"] == MODEL
    assert stat.S_IMODE(real.stat().st_mode) == 0o640
    assert real.read_bytes().count(b"\n") == real.read_bytes().count(b"\r\n")
    assert sorted(path.name for path in real.parent.iterdir()) == ["codex.toml", "twin.toml"]


def test_utf_16_is_saved_as_utf_8(connect, user):
    config = user(CODEX, 'note = "café"\n'.encode("utf-16"))
    connect("codex", "--write")
    assert toml(config)["note"] == "café"


@pytest.mark.parametrize(
    ("client", "name", "text", "cause"),
    [
        ("claude-code", CLAUDE, '{"env": ["A=1"]}', "`env` is not a table"),
        ("claude-code", CLAUDE, "[]", "does not hold an object"),
        ("claude-code", CLAUDE, "[" * 100_000, "cannot be read"),
        ("claude-code", CLAUDE, " " * 300_000, "over the limit"),
        ("codex", CODEX, "model = 1\nmodel = 2\n", "line 2"),
        ("codex", CODEX, "[[model_providers.club]]\n", "`model_providers.club` is not a table"),
        ("opencode", OPENCODE, "// one\n{theme: 1}", "line 2"),
        ("opencode", OPENCODE, "{} /*" + " /*\n" * 50_000, "line 1"),
    ],
    ids=lambda value: value[:20],
)
def test_a_file_that_is_not_understood_is_left_alone(connect, user, client, name, text, cause):
    file = user(name, text)
    assert cause in connect(client, "--write", code=2).err
    assert [path.read_text() for path in file.parent.iterdir()] == [text]
    connect(client)


def test_a_vision_stack_on_this_rig_has_its_images_declared(memory, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "xdg"))
    with listing_gateway() as (url, _):
        labels = StackSpec("test/sees", "vllm", gates="serves", vision=True).labels()
        memory.runtime.adopt(labels | {HOME_LABEL: memory.home.label}, int(url.rpartition(":")[2]))
        memory.club.connect("opencode", write=True)
    saved = json.loads((tmp_path / "xdg/opencode/opencode.json").read_text())
    assert saved["provider"]["club"]["models"]["tiny"]["modalities"]["input"] == ["text", "image"]
