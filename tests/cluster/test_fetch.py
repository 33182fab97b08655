"""The init container's script, with real sh and curl."""

import hashlib
import subprocess

import pytest

from club.cluster.fetch import SCRIPT

from support.hub import Hub
from support.tools import needs_program

WEIGHTS = bytes(range(256)) * 100


@pytest.fixture
def hub():
    needs_program("curl")
    with Hub({"a.gguf": WEIGHTS}).running() as hub:
        yield hub


def fetch(hub, path, **variables):
    wanted = [f"{hub.url}/org/repo/resolve/main/a.gguf", path, hashlib.sha256(WEIGHTS).hexdigest()]
    return subprocess.run(["sh", SCRIPT, *wanted], env={"PATH": "/usr/bin:/bin", **variables}, capture_output=True)


def test_it_resumes_and_then_leaves_the_file_alone(hub, tmp_path):
    path = tmp_path / "a $(b) *" / "a.gguf"
    hub.cut_after = 20000
    assert (fetch(hub, path).returncode, path.exists()) == (1, False)
    assert [fetch(hub, path).returncode for _ in range(2)] == [0, 0]
    assert hub.downloads == [("a.gguf", 0), ("a.gguf", 20000)]
    assert {each.name: each.read_bytes() for each in path.parent.iterdir()} == {"a.gguf": WEIGHTS}


def test_it_starts_again_where_it_cannot_resume(hub, tmp_path):
    (tmp_path / "a.gguf.part").write_bytes(b"old")
    hub.takes_ranges = False
    assert [fetch(hub, tmp_path / "a.gguf").returncode for _ in range(2)] == [1, 0]


def test_a_wrong_file_is_not_kept(hub, tmp_path):
    hub.served["a.gguf"] = b"a web page"
    assert b"does not match its checksum" in fetch(hub, tmp_path / "a.gguf").stderr
    assert not (tmp_path / "a.gguf").exists()


def test_a_token_is_sent_if_there_is_one(hub, tmp_path):
    hub.token = "hf_mine"
    assert b"401" in fetch(hub, tmp_path / "a.gguf").stderr
    assert fetch(hub, tmp_path / "a.gguf", HF_TOKEN="hf_mine").returncode == 0
