"""What is noted of a switch by hand, and what is read again when the gateway brings the variant back."""

import json

import pytest

from club.backend.options import GatewayTerms
from club.errors import BadInput, Refused
from club.rig.compose import Compose

from support.memory_gateway import add_variant, change_container

KEY = "open-sesame-4711"
PROXY = "HTTPS_PROXY=http://me:pw-12345678@proxy.test"


@pytest.fixture
def rig(memory):
    for name in "ab":
        add_variant(memory, name)
    return memory


def bring_back(rig, variant="my/a", keys=()):
    """After another variant has taken its place. Returns its container."""
    rig.club.switch("my/b")
    current = tuple(rig.club._context.session().read_stacks().state.current)
    rig.club.switch(variant, gateway_terms=GatewayTerms(current, keys, is_on_demand=True, evictable=current))
    return rig.runtime.serving_on(rig.port)


def refusal(rig, variant="my/a", keys=()):
    with pytest.raises(Refused) as raised:
        bring_back(rig, variant, keys)
    assert rig.served() == "b"
    return raised.value.problem.code


def context(container):
    return int(container.labels["club.context"])


def is_stored(rig, text):
    return any(text.encode() in path.read_bytes() for path in rig.home.state.rglob("*") if path.is_file())


def drop_records(rig):
    for path in (*rig.home.state.glob("stacks/*/launch.json"), *rig.home.state.glob("last-runs/*")):
        path.unlink()


@pytest.fixture
def project(rig, monkeypatch, tmp_path):
    """The variant my/own. Its command shows the files, and the variables, that Compose was given."""

    def config(_, project):
        given = [project.variables.get(name, "unset") for name in ("MODEL", "SIZE", "HF_TOKEN", "COMPOSE_PROFILES")]
        command = ["--alias", "own", "-hf", "/".join([project.files[0].stem, *given])]
        service = {"image": "llama.cpp", "ports": [{"published": rig.port, "target": 8080}], "command": command}
        return {"name": "own", "services": {"llm": service}}

    folder = tmp_path / "own"
    folder.mkdir()
    for name in ("compose.yaml", "other.yaml"):
        (folder / name).write_text("include: [base.yml]\nx-model: ${MODEL:-small} $HF_TOKEN\n")
    (folder / "base.yml").write_text("x-size: ${SIZE}\n")
    (rig.home.config / "variants/my/own.yaml").write_text(json.dumps({"compose": str(folder)}))
    monkeypatch.setattr(Compose, "find", lambda _=None: Compose(("compose",), "5"))
    monkeypatch.setattr(Compose, "config", config)
    monkeypatch.delenv("HF_TOKEN", raising=False)
    return folder


def test_a_compose_file_gets_the_shell_variables_that_it_had_and_no_others(rig, project, monkeypatch):
    with monkeypatch.context() as shell:
        for name, value in {"MODEL": "big", "SIZE": "9", "COMPOSE_FILE": "other.yaml", "UNUSED": "a-note"}.items():
            shell.setenv(name, value)
        rig.club.switch("my/own")
    monkeypatch.setenv("COMPOSE_PROFILES", "the-gateways")
    assert "other/big/9/unset/unset" in bring_back(rig, "my/own").command
    assert not is_stored(rig, "a-note")


def test_a_compose_file_needs_the_secret_variable_that_it_had(rig, project, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", KEY)
    rig.club.switch("my/own")
    assert "compose/unset/unset/${CLUB_SECRET_1" in " ".join(bring_back(rig, "my/own").command)
    assert not is_stored(rig, KEY)
    monkeypatch.delenv("HF_TOKEN")
    assert refusal(rig, "my/own") == "secret_needed"


def test_an_env_file_is_read_again_even_from_another_folder(rig, tmp_path):
    file = tmp_path / "settings.env"
    file.write_text("CLUB_BIND=0.0.0.0\nCLUB_CONTEXT=2048\n")
    rig.club._context.env_file = file
    rig.club.switch("my/a")
    rig.club._context.env_file = None
    file.write_text("CLUB_CONTEXT=4096\n")
    container = bring_back(rig)
    assert "0.0.0.0" not in repr(container.ports)
    assert context(container) == 4096


def test_a_secret_setting_is_taken_from_the_gateways_environment_if_it_is_the_same(rig, monkeypatch):
    monkeypatch.setenv("CLUB_ENV", PROXY)
    rig.club.switch("my/a", settings={"env": "COLOUR=red"})
    variables = bring_back(rig).variables
    assert variables["HTTPS_PROXY"].startswith("http://me:${CLUB_SECRET_1")
    assert variables["COLOUR"] == "red"
    assert not is_stored(rig, "pw-12345678")
    monkeypatch.setenv("CLUB_ENV", PROXY.replace("1234", "4321"))
    assert refusal(rig) == "secret_needed"


def test_a_saved_setting_follows_its_file(rig):
    rig.club.switch("my/a", settings={"context": 8192}, save=True)
    saved = rig.home.config / "saved.yaml"
    saved.write_text(saved.read_text().replace("8192", "2048"))
    assert context(bring_back(rig)) == 2048


def test_a_switch_that_changes_nothing_is_noted_too(rig):
    config = rig.home.config / "config.yaml"
    rig.club.switch("my/a", settings={"context": 8192})
    config.write_text("settings: {context: 8192}")
    assert not rig.club.switch("my/a").changed
    config.write_text("settings: {context: 2048}")
    assert context(bring_back(rig)) == 2048


@pytest.mark.parametrize("argument", ["--nonsense", "--mlock"])
def test_an_untested_boot_leaves_only_its_key(rig, argument):
    rig.club.switch("my/a", settings={"context": 2048})
    rig.club.switch("my/b")
    rig.club.switch("my/a", settings={"extra_args": argument, "api_key": KEY}, wait=False)
    rig.club.rollback()
    assert refusal(rig) == "key_needed"
    container = bring_back(rig, keys=(KEY,))
    assert argument not in container.command
    assert (context(container), container.variables["LLAMA_API_KEY"]) == (2048, KEY)


def test_an_untested_boot_without_a_key_does_not_drop_the_last_one(rig):
    rig.club.switch("my/a", settings={"api_key": KEY})
    rig.club.switch("my/a", wait=False)
    assert refusal(rig) == "key_needed"


def test_a_boot_counts_once_it_passes_its_gates(rig):
    for wait in (False, True):
        rig.club.switch("my/a", settings={"context": 2048}, wait=wait)
    assert context(bring_back(rig)) == 2048


@pytest.mark.parametrize(
    ("edited", "code"),
    [(f"context: 2048, api_key: {KEY}", "last_run_unknown"), ("context: 8192, api_key: new-key-4712", "key_needed")],
)
def test_a_stack_without_records_does_not_outrank_the_config_file(rig, edited, code):
    config = rig.home.config / "config.yaml"
    config.write_text(f"settings: {{context: 8192, api_key: {KEY}}}")
    rig.club.switch("my/a")
    drop_records(rig)
    config.write_text(f"settings: {{{edited}}}")
    assert refusal(rig, keys=(KEY,)) == code


def test_a_stack_without_records_follows_the_config_file_that_it_agreed_with(rig):
    config = rig.home.config / "config.yaml"
    config.write_text(f"settings: {{context: 8192, env: '{PROXY}'}}")
    rig.club.switch("my/a")
    drop_records(rig)
    assert context(bring_back(rig)) == 8192
    config.write_text("settings: {context: 2048}")
    assert context(bring_back(rig)) == 2048


def test_a_key_that_is_also_a_public_name_is_refused(rig):
    with pytest.raises(BadInput, match="API key is also in served_names"):
        rig.club.switch("my/a", settings={"api_key": "qwen3-27b", "served_names": "qwen3-27b"})
    assert rig.runtime.by_id == {}


def test_a_stack_that_has_such_a_key_can_be_managed(rig):
    rig.club.switch("my/a", settings={"served_names": "qwen3-27b"})
    change_container(rig, variables={"LLAMA_API_KEY": "qwen3-27b"})
    rig.club.stop("my/a")
    rig.club.start("my/a")
    rig.club.switch("my/b")
    rig.club.rollback()
    assert rig.served() == "qwen3-27b"
    assert rig.club.down("my/a").removed == ["my/a"]
