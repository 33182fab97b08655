"""`ollama:NAME`, on a folder that real Ollama made."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import requests
import yaml

from club.commands.sources.from_ollama import _parameters
from club.gateway.upstreams.variants import Variants
from club.pull.demo.gguf_file import gguf_file
from club.pull.demo.tiny_mtp import byte_vocabulary
from club.weights.ollama import model_named
from club.weights.other_tools import ToolFolder

from support import ollama
from support.architectures import write_model
from support.current_engine import TESTED_IMAGE
from support.other_tools import fingerprint, use_home
from support.ports import reserve_port
from support.user_systemd import user_systemd

CARD = ("--card", "RTX 3090")
SYSTEM = 'Say "ahoy" {{ 1 + 1 }} %} \\n\nand stop, señor.'
PARAMETERS = {
    "num_ctx": 2048,
    "num_thread": 1,
    "num_predict": 24,
    "temperature": 0.25,
    "top_k": 7,
    "presence_penalty": 1.5,
    "main_gpu": 1,
}


def with_vision_inside(path):
    with gguf_file(path, "gemma3", byte_vocabulary()) as writer:
        for name in ("token_embd.weight", "v.blk.0.attn_q.weight"):
            writer.add_tensor(name, np.zeros((32, 32), np.float32))
    return path


def projector(path):
    with gguf_file(path, "clip", byte_vocabulary()) as writer:
        writer.add_uint32("clip.vision.block_count", 1)  # by this, Ollama tells it from a model
    return path


@pytest.fixture(scope="module")
def filled_home(tmp_path_factory, engine_program):
    files = tmp_path_factory.mktemp("files")
    model = write_model(files / "model.gguf")
    bare = files / "bare.gguf"
    bare.write_bytes(model.read_bytes().replace(b"tokenizer.chat_template", b"tokenizer.unused_string"))
    with ollama.serving(tmp_path_factory.mktemp("home")) as server:
        lines = [f"PARAMETER {name} {value}" for name, value in PARAMETERS.items()]
        lines += ['PARAMETER stop "<a,b\\n>"', f'SYSTEM """{SYSTEM}"""', "MESSAGE user Hi", "MESSAGE assistant Arr"]
        server.create("Pirate:1b", model, *lines)
        server.create("me/sees", model, f"FROM {projector(files / 'p.gguf')}", "PARAMETER num_ctx 99999")
        server.create("old", bare, "TEMPLATE [INST] {{ .Prompt }} [/INST]")
        server.create("own-name", write_model(files / "own.gguf", name="gptoss"))
        server.create("one-file", with_vision_inside(files / "one.gguf"))
    return server.home


@pytest.fixture
def home(club, filled_home, monkeypatch):
    before = fingerprint(filled_home / ".ollama")
    yield use_home(club, filled_home, monkeypatch)
    assert fingerprint(filled_home / ".ollama") == before


def settings_of(ran):
    return yaml.safe_load(Path(ran.json["path"]).read_text())["settings"]


def test_find_lists_each_with_its_fit_or_the_reason(club, home):
    found = {model["source"]: model for model in club.json("find", *CARD).json["models"]}
    pirate = found.pop("ollama:Pirate:1b")
    assert pirate | {"tool": "ollama", "task": "chat", "fits": "fits", "context": 2048, "problem": None} == pirate
    assert pirate["bytes"] == Path(pirate["path"]).stat().st_size
    assert found.pop("ollama:me/sees")["problem"] is None
    reasons = {source: model["problem"]["message"] for source, model in found.items()}
    assert "no Jinja chat template" in reasons["ollama:old"]
    assert "architecture gptoss" in reasons["ollama:own-name"]
    assert "vision part" in reasons["ollama:one-file"]
    for source, reason in reasons.items():
        assert club.json("switch", source, code=2).error["message"] == reason
    assert not (club.folder / "data").exists()  # a list writes no template


def test_a_model_comes_with_its_projector_and_ollamas_names(club, home):
    settings = settings_of(club.json("add", "ollama:registry.ollama.ai/me/SEES:latest", *CARD))
    assert settings["served_names"] == ["me/sees", "me/sees:latest"]
    assert settings["vision"] is True
    assert Path(settings["projector"]).parent == home / ".ollama/models/blobs"
    assert settings["context"] == 32768  # all that the model has


def test_special_values_mean_what_they_do_in_ollama():
    special = {"num_predict": 0, "seed": -1, "num_keep": -1, "repeat_last_n": -1, "stop": ["", "\n\n"]}
    arguments = ["--keep", "-1", "--reverse-prompt", "\n\n"]
    assert _parameters(special) == ({}, arguments, ["PARAMETER repeat_last_n -1"])


def test_a_template_of_ones_own_makes_up_for_a_missing_one(club, home, tmp_path):
    (tmp_path / "chat.jinja").write_text("{{ messages }}")
    assert settings_of(club.json("add", "ollama:old", "--set", "chat_template=chat.jinja"))["chat_template"]


def test_all_are_added_at_once(club, home):
    ran = club.json("add", "ollama", *CARD)
    assert [each["variant"] for each in ran.json["variants"]] == ["my/pirate-1b", "my/me-sees"]
    assert {each["name"] for each in ran.json["skipped"]} == {"ollama:old", "ollama:own-name", "ollama:one-file"}
    assert "PARAMETER main_gpu 1" in ran.json["notes"][0]
    assert club.json("add", "ollama", code=2).error["code"] == "nothing_added"
    assert "club add ollama" in club.json("switch", "ollama", code=2).said


@pytest.mark.parametrize(
    ("typed", "said"),
    [("pirate", "ollama:Pirate:1b"), ("me/seez", "Did you mean ollama:me/sees?"), ("../../x", "has no model")],
)
def test_a_wrong_name_gets_a_suggestion(club, home, typed, said):
    assert said in club.json("switch", f"ollama:{typed}", code=2).said


def test_a_damaged_model_does_not_hide_the_others(club, filled_home, tmp_path, monkeypatch):
    folder = shutil.copytree(filled_home / ".ollama/models", tmp_path / "elsewhere")
    use_home(club, tmp_path / "empty", monkeypatch)
    assert "set OLLAMA_MODELS" in club.json("switch", "ollama:old", code=2).said
    club.env["OLLAMA_MODELS"] = str(folder)
    library = folder / "manifests/registry.ollama.ai/library"
    (library / "old/latest").write_text("{")
    (library / "old/cloud").write_text('{"layers": null}')
    layer = {"mediaType": "application/vnd.ollama.image.model", "digest": "sha256:../../../etc/passwd"}
    (library / "old/outside").write_text(json.dumps({"layers": [layer]}))
    (library / "old/gone").write_text(json.dumps({"layers": [layer | {"digest": f"sha256:{'0' * 64}"}]}))
    model_named("me/sees", [ToolFolder("ollama", folder)]).blobs("projector")[0].write_bytes(b"GGUF")
    codes = {each["source"]: each["problem"] and each["problem"]["code"] for each in club.json("find").json["models"]}
    assert [codes[f"ollama:old{tag}"] for tag in ("", ":cloud", ":outside", ":gone")] == [
        "broken_weights",
        "unsupported_model",
        "broken_weights",
        "no_weights",
    ]
    assert codes["ollama:me/sees"] == "broken_weights"
    assert codes["ollama:Pirate:1b"] is None


def test_a_request_can_load_a_saved_model_on_a_machine_with_no_driver(memory, filled_home, monkeypatch):
    monkeypatch.setenv("OLLAMA_MODELS", str(filled_home / ".ollama/models"))
    added = memory.club.add("ollama:me/sees", settings={"cpu_image": "engine"})
    assert added.variant in Variants(memory.club._context, ()).startable([added.variant])


def test_three_commands_give_a_working_ollama_run(rig, filled_home, monkeypatch):
    use_home(rig, filled_home, monkeypatch)
    rig.env |= {"HF_ENDPOINT": f"http://127.0.0.1:{reserve_port()}", "CLUB_PORT": str(rig.port)}  # no hub is there
    rig.env["CLUB_CPU_IMAGE"] = TESTED_IMAGE
    before = fingerprint(filled_home / ".ollama")
    port = reserve_port()
    with user_systemd(rig, filled_home):
        rig("switch", "ollama:pirate:1b", "--pull", "--set", "gpu=none")
        rig("service", "install", "--port", port)
        answered = ollama.run(f"http://127.0.0.1:{port}", "run", "pirate:1b", "Hello")
    assert answered.returncode == 0, answered.stderr
    assert answered.stdout.strip()

    def prompt(*messages):
        body = {"messages": [{"role": role, "content": text} for role, text in messages]}
        text = requests.post(f"{rig.url}/apply-template", json=body, timeout=30).json()["prompt"]
        return [turn.partition("\n")[2] for turn in text.split("<|im_end|>\n")[:-1]]

    assert prompt(("user", "Hello")) == [SYSTEM, "Hi", "Arr", "Hello"]
    assert prompt(("system", "Mine"), ("user", "Hello")) == ["Mine", "Hi", "Arr", "Hello"]
    body = {"prompt": "Hello", "ignore_eos": True}
    reply = requests.post(f"{rig.url}/completion", json=body, timeout=60).json()
    used = reply["generation_settings"]
    assert used | {"temperature": 0.25, "top_k": 7, "presence_penalty": 1.5, "stop": ["<a,b\\n>"]} == used
    assert reply["tokens_predicted"] == 24

    rig("down")
    blob = rig.json("add", "ollama:pirate:1b")
    kept = rig.json("rm", blob.json["variant"], settings_of(blob)["weights"], "--yes").json["kept"]
    assert any("Ollama's folder" in each["why"] for each in kept)
    assert "ollama rm" in rig.json("rm", "ollama:pirate:1b", code=2).said
    assert fingerprint(filled_home / ".ollama") == before
    assert not (rig.folder / "data/club/models").exists()
