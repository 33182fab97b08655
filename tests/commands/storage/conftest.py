from pathlib import Path

import pytest

from support.architectures import write_model
from support.downloads import Library
from support.hub import Hub


@pytest.fixture
def library(memory, monkeypatch):
    with Hub({}).running() as hub:
        yield Library(memory, hub, monkeypatch)


@pytest.fixture
def pulled(rig, tmp_path):
    """The weights of the variants `one` and `two`, which share them."""
    rig.in_process = True
    with Hub({"m-Q8_0.gguf": write_model(tmp_path / "source.gguf").read_bytes()}).running() as hub:
        rig.env["HF_ENDPOINT"] = hub.url
        for name in ("one", "two"):
            rig("add", "org/m", "--name", name, "--set", "gpu=none")
        return Path(rig.json("pull", "one").json["files"][0]["path"])
