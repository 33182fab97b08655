"""What a compose file's stack keeps: its key, wherever the file gives it, and the volumes that it took over."""

import json
from dataclasses import replace

import pytest

from club.errors import ClubError
from club.rig.compose import PROJECT_LABEL, SERVICE_LABEL, Compose
from club.rig.containers import Mount
from club.stacks.stack import find_stacks

from support.memory_rig import VARIANT

KEY = "sekret-123456"
THEIRS = "f" * 64


@pytest.mark.parametrize(
    ("entrypoint", "command", "expected"),
    [
        (["llama-server", "--api-key", KEY], ["--port", "1"], KEY),
        (["llama-server", "--api-key", "a$b;c"], [], "a$b;c"),
        (["/start.sh"], ["--api-key=a$b;c"], "a$b;c"),
        (["sh", "-c"], [f"exec llama-server \\\n --api-key {KEY},second --port 1"], KEY),
        (["tini", "--", "/bin/bash", "-ec", f'llama-server --api-key="{KEY}"; echo over'], [], KEY),
        (["sh", "-c", "llama-server --api-key 'a$b;c'"], [], "a$b;c"),
        (["sh", "-c", 'llama-server --api-key "${MINE}"'], [], "of-the-container"),
        ([], ["sh", "-c", "llama-server --api-key $MINE"], "of-the-container"),
        ([], ["sh", "-c", f"llama-server --api-key ${{UNSET:-{KEY}}}"], KEY),
        ([], ["sh", "-c", f"OWN={KEY}; llama-server --api-key $OWN"], KEY),
        ([], ["sh", "-c", f"export LLAMA_API_KEY={KEY}\nexec llama-server"], KEY),
        ([], ["sh", "-c", 'llama-server --api-key "$UNSET"'], None),
        ([], ["sh", "-c", f"llama-server # --api-key {KEY}"], None),
    ],
)
def test_a_stacks_key_is_found_wherever_its_command_line_has_it(memory, entrypoint, command, expected):
    memory.club.switch(VARIANT)
    [stack] = find_stacks(memory.runtime, memory.home).values()
    variables = {"MINE": "of-the-container"}
    container = replace(stack.container, entrypoint=tuple(entrypoint), command=tuple(command), variables=variables)
    assert replace(stack, container=container).api_key == expected


def test_a_key_that_a_script_computes_is_taken_from_the_engines_variable(memory):
    memory.club.switch(VARIANT, settings={"api_key": KEY})
    [stack] = find_stacks(memory.runtime, memory.home).values()
    container = replace(stack.container, command=("sh", "-c", 'llama-server --api-key "$(cat /key)"'))
    assert replace(stack, container=container).api_key == KEY


@pytest.fixture
def by_hand(memory, monkeypatch, tmp_path):
    """The variant `own`, and the container that the user's own Compose made of its file."""
    folder = tmp_path / "mine"
    folder.mkdir()
    (folder / "compose.yaml").write_text("services: {}")
    (memory.home.config / "variants/own.yaml").write_text(json.dumps({"compose": str(folder)}))
    service = {
        "image": "llama.cpp",
        "command": ["--alias", "own"],
        "ports": [{"published": memory.port, "target": 8080}],
        "volumes": [{"type": "volume", "target": "/data"}],
    }
    document = json.dumps({"name": "mine", "services": {"llm": service}})
    monkeypatch.setattr(Compose, "find", lambda _: Compose(("compose",), "5"))
    monkeypatch.setattr(Compose, "config", lambda *_: json.loads(document))
    memory.runtime.adopt({PROJECT_LABEL: "mine", SERVICE_LABEL: "llm"}, memory.port)
    [container] = memory.runtime.containers()
    labels = {PROJECT_LABEL: "mine", SERVICE_LABEL: "llm"}
    mounts = (Mount("", "/data", THEIRS),)
    memory.runtime.by_id[container.id] = replace(container, status="exited", labels=labels, mounts=mounts)
    memory.runtime.volume_names = {THEIRS}
    return container


def mounts_theirs(memory):
    [file] = memory.home.state.glob("stacks/*/compose.yaml")
    return THEIRS in file.read_text()


def take_over_and_remove(memory, by_hand):
    memory.club.switch("own")
    assert mounts_theirs(memory)
    memory.runtime.remove(by_hand.id)
    memory.club.down()


def test_a_volume_that_was_taken_over_outlives_every_container(memory, by_hand):
    take_over_and_remove(memory, by_hand)
    memory.club.switch("own")
    assert mounts_theirs(memory)


def test_a_volume_that_the_user_has_removed_is_replaced_with_one_warning(memory, by_hand):
    take_over_and_remove(memory, by_hand)
    memory.runtime.volume_names.clear()
    for _ in range(2):
        memory.club.switch("own")
        assert not mounts_theirs(memory)
        memory.club.down()
    assert len([event for event in memory.events if "is gone" in str(event)]) == 1


def test_a_dry_run_records_no_volume(memory, by_hand):
    memory.club.switch("own", dry_run=True)
    assert not (memory.home.state / "volumes.json").exists()


def test_a_newer_record_of_volumes_is_refused_and_kept(memory, by_hand):
    record = memory.home.state / "volumes.json"
    record.parent.mkdir(exist_ok=True)
    record.write_text('{"format": 2}')
    with pytest.raises(ClubError, match="newer club"):
        memory.club.switch("own")
    assert record.read_text() == '{"format": 2}'
