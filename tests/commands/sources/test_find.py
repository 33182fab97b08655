"""`club find`, in the folders of LM Studio, Hugging Face and llama.cpp. Ollama's has a file of its own."""

import json
import os
import shlex
from pathlib import Path

import pytest

from club.settings.environment import Environment
from club.weights.other_tools import tool_folders

from support.architectures import WIDTH, grow, write_model, write_projector
from support.downloads import safetensors
from support.other_tools import fingerprint, in_hub_cache, use_home

CARD = ("--card", "RTX 3090")


@pytest.fixture
def home(club, tmp_path, monkeypatch):
    return use_home(club, tmp_path / "user", monkeypatch)


def test_each_tools_models_are_listed_once_with_their_fit(club, home, tmp_path):
    studio = home / ".lmstudio/models/org/m-GGUF"
    small = write_model(studio / "it's m-Q4_K_M.gguf")
    write_projector(studio / "mmproj-F16.gguf", WIDTH)
    parts = [grow(write_model(studio / f"m-F16-0000{part}-of-00002.gguf"), 15 * 10**9) for part in (1, 2)]
    (studio / "cut.gguf").write_bytes(small.read_bytes()[:20000])
    (studio / "loop").symlink_to(studio)
    cache = home / ".cache/huggingface/hub"
    files = {"Q8_0/m-Q8_0.gguf": small.read_bytes()}
    os.utime(in_hub_cache(cache, "org/m-GGUF", files, commit="b" * 40), (0, 0))
    snapshot = in_hub_cache(cache, "org/m-GGUF", files)
    config = json.dumps({"model_type": "bert", "architectures": ["BertModel"]}).encode()
    embedder = in_hub_cache(cache, "org/e", {"config.json": config, "model.safetensors": safetensors()})
    in_hub_cache(cache, "org/only-its-config", {"config.json": config})
    old = write_model(home / ".cache/llama.cpp/org_old-GGUF_old.gguf")
    write_projector(old.with_name("org_another-GGUF_mmproj-F16.gguf"), WIDTH)
    before = fingerprint(home)

    found = {Path(model["source"]): model for model in club.json("find", *CARD).json["models"]}
    assert {path: (model["tool"], model["task"]) for path, model in found.items()} == {
        small: ("lmstudio", "chat"),
        parts[0]: ("lmstudio", "chat"),
        studio / "cut.gguf": ("lmstudio", None),
        snapshot / "Q8_0/m-Q8_0.gguf": ("huggingface", "chat"),
        embedder: ("huggingface", "embed"),
        old: ("llamacpp", "chat"),
    }
    assert [found[path]["fits"] for path in (small, parts[0])] == ["fits", "no"]
    assert found[parts[0]]["bytes"] == 30 * 10**9
    assert "is cut off" in found[studio / "cut.gguf"]["problem"]["message"]
    assert [club.json("show", path).json["settings"]["vision"]["value"] for path in (small, old)] == [True, False]
    printed = next(line for line in club("find", *CARD).out.splitlines() if "Q4_K_M" in line)
    assert shlex.split(printed)[-2:] == ["yes", f"~/{small.relative_to(home)}"]
    assert printed.partition("yes")[2].strip() in club("find", env={"COLUMNS": "40"}).out.splitlines()
    assert fingerprint(home) == before


def test_with_no_models_it_says_where_it_looked(club, home):
    assert "~/.ollama/models" in club("find").out
    assert club.json("find").json["models"] == []


@pytest.mark.parametrize(
    ("variables", "files", "tool", "folder"),
    [
        ({"HF_HOME": "/disk"}, {}, "huggingface", "/disk/hub"),
        ({"HF_HUB_CACHE": "/disk"}, {}, "huggingface", "/disk"),
        ({"XDG_CACHE_HOME": "/disk"}, {}, "llamacpp", "/disk/llama.cpp"),
        ({"LLAMA_CACHE": "/disk"}, {}, "llamacpp", "/disk"),
        ({}, {".lmstudio-home-pointer": "/disk\n"}, "lmstudio", "/disk/models"),
        ({}, {".lmstudio/settings.json": '\ufeff{"downloadsFolder": "/disk"}'}, "lmstudio", "/disk"),
        (
            {},
            {".lmstudio/settings.json": "[", ".config/LM Studio/settings.json": '{"downloadsFolder": "/d"}'},
            "lmstudio",
            "/d",
        ),
        (
            {},
            {"root/etc/systemd/system/ollama.service.d/override.conf": 'Environment="A=1" "OLLAMA_MODELS=/my disk"'},
            "ollama",
            "/my disk",
        ),
        ({}, {"root/etc/systemd/system/ollama.service": "Environment=OLLAMA_MODELS=/disk A=1"}, "ollama", "/disk"),
    ],
)
def test_a_folder_that_was_moved_is_found(home, monkeypatch, variables, files, tool, folder):
    monkeypatch.setenv("HOME", str(home))
    for name, text in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    assert (tool, Path(folder)) in [(each.tool, each.path) for each in tool_folders(Environment(variables))]


def test_a_folder_that_may_not_be_read_gets_the_fix(club, home, monkeypatch):
    listing = Path.iterdir

    def as_another_user(folder):
        if "usr/share/ollama" in str(folder):
            raise PermissionError
        return listing(folder)

    monkeypatch.setattr(Path, "iterdir", as_another_user)  # the tests may run as root
    assert "usermod -aG ollama" in club("find").err
    assert "usermod -aG ollama" in club.json("switch", "ollama:m", code=2).said


@pytest.mark.parametrize("settings", ["[" * 100_000, '{"downloadsFolder": "a\\u0000"}'], ids=["nested", "null"])
def test_one_tools_damaged_folder_does_not_hide_the_others(club, home, settings):
    model = write_model(home / ".cache/llama.cpp/m.gguf")
    (home / ".lmstudio").mkdir()
    (home / ".lmstudio/settings.json").write_text(settings)
    (home / ".lmstudio/models").symlink_to("models")
    ran = club.json("find")
    assert [each["source"] for each in ran.json["models"]] == [str(model)]
    assert "Too many levels of symbolic links" in ran.err
