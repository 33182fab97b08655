"""Downloads: from the real hub, and from one on loopback that fails in every way."""

import json
import os
import pty
import signal
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
import requests

from club.base.progress import Progress
from club.base.waiting import wait_until
from club.errors import ClubError
from club.pull import retry
from club.pull.hub import USUAL_PATIENCE_S
from club.pull.image import image_folder

from support.cli import sets
from support.hub import Hub
from support.other_tools import use_home
from support.ports import reserve_port
from support.tools import needs_program, unavailable
from support.vllm_standin import write_weights

MINE = """
    extends: demo/mtp
    model:
      name: mine
      weights:
        - {path: a b/m.gguf, repo: some/repo, file: m.gguf, revision: abc123, %s}
    settings: {weights: a b/m.gguf}
"""
PULL = ("pull", "mine", "--only", "weights")


@pytest.fixture
def hub(tiny_model):
    with Hub({"m.gguf": tiny_model.read_bytes() + os.urandom(3 << 20)}).running() as hub:
        yield hub


def pointed_at(hub, club, extra=""):
    club.env |= {"HF_ENDPOINT": hub.url, "MODEL_DIR": str(club.folder / "models"), "NO_PROXY": "127.0.0.1,localhost"}
    club.write("variants/mine.yaml", MINE % extra)
    return club.folder / "models" / "a b" / "m.gguf"


def outcomes(ran):
    return {Path(file["path"]).name: f"{file['status']} {file['checksum']}" for file in ran.json["files"]}


@pytest.mark.slow
def test_smollm2_comes_from_the_real_hub_verified_and_only_once(club, tmp_path, monkeypatch):
    use_home(club, tmp_path / "user", monkeypatch)  # this machine's own cache may have the model
    club.write(
        "variants/mine.yaml",
        """
        extends: vllm/minimal
        model: {name: smol, weights: [{path: smol, repo: HuggingFaceTB/SmolLM2-135M-Instruct}]}
        settings: {weights: smol}
    """,
    )
    ran = club.json(*PULL, code=None)
    if ran.code and ran.error["code"].startswith("download_"):
        unavailable(ran.said)
    assert set(outcomes(ran).values()) == {"downloaded verified"}
    weights = Path(ran.json["files"][0]["path"]).with_name("model.safetensors")
    os.truncate(weights, weights.stat().st_size - 1_000_000)
    again = outcomes(club.json(*PULL))
    assert (again["model.safetensors"], again["config.json"]) == ("downloaded verified", "present verified")
    assert outcomes(club.json(*PULL, env={"HF_ENDPOINT": "http://127.0.0.1:1"})) == {"smol": "present unverified"}
    weights.unlink()


@pytest.mark.parametrize("takes_ranges", [True, False])
@pytest.mark.parametrize(("ending", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_an_interrupted_download_resumes(club, hub, takes_ranges, ending, code):
    path = pointed_at(hub, club)
    hub.stall_after, part = 2 << 20, path.with_name("m.gguf.part")
    first = club.start(*PULL)
    assert wait_until(lambda: part.exists() and part.stat().st_size == 2 << 20, 30)
    assert club.json(*PULL, code=1).error["code"] == "locked"
    first.send_signal(ending)
    club.finish(first, code)
    assert not path.exists()
    hub.stall_after, hub.takes_ranges = None, takes_ranges
    assert outcomes(club.json(*PULL)) == {"m.gguf": "downloaded verified"}
    assert hub.downloads == [("m.gguf", 0), ("m.gguf", 2 << 20)]
    assert (path.read_bytes(), part.exists()) == (hub.files["m.gguf"], False)


def test_dropped_connections_are_resumed_while_they_make_progress(club, hub):
    path = pointed_at(hub, club)
    hub.cut_after, hub.takes_ranges = 1 << 19, False
    assert club.json(*PULL, *sets(download_timeout=1), code=1).error["code"] == "download_failed"
    hub.takes_ranges = True
    club(*PULL)
    assert path.read_bytes() == hub.files["m.gguf"]
    assert all("/abc123" in asked for asked, _, _ in hub.requests)


def test_a_listing_is_retried_and_retry_after_is_waited_out(club, hub):
    pointed_at(hub, club)
    hub.failures = [None, (429, "2"), (503, "nonsense")]
    ran = club.json(*PULL, *sets(download_timeout=1))
    assert outcomes(ran) == {"m.gguf": "downloaded verified"}, "the pause that it was told to take does not count"
    assert "Trying again" in ran.err


def test_a_drop_of_a_minute_is_outlasted_and_a_longer_one_is_not(monkeypatch):
    now = [0]
    clock = SimpleNamespace(monotonic=lambda: now[0], sleep=lambda seconds: now.append(now.pop() + seconds))
    monkeypatch.setattr(retry, "time", clock)

    def download(back_at, retry_after_s=0):
        def attempt():
            if now[0] < back_at:
                dropped = retry.Dropped("download_failed", "dropped", "")
                dropped.retry_after_s = retry_after_s
                raise dropped
            return now[0]

        now[0] = 0
        return retry.retrying(attempt, USUAL_PATIENCE_S, Progress())

    assert 60 <= download(60) <= 65
    assert download(1, retry_after_s=300) == 300
    for retry_after_s in (0, 60, 86400):
        with pytest.raises(ClubError, match="dropped"):
            download(10**6, retry_after_s)
        assert now[0] < 1000


@pytest.mark.parametrize(("variable", "file"), [("HOME", ".cache/huggingface/token"), ("HF_HOME", "token")])
def test_the_token_of_hf_auth_login_is_used(club, hub, tmp_path, variable, file):
    pointed_at(hub, club)
    hub.token = "hf_saved"
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_text("hf_saved\n")
    club.env.pop("HF_HOME", None)
    club(*PULL, env={variable: str(tmp_path), "HF_HUB_DISABLE_IMPLICIT_TOKEN": "0"})


@pytest.mark.parametrize(
    ("store", "address", "config", "folder"),
    [
        ("overlay2", "/run/containerd/containerd.sock", "", "/var/lib/docker"),
        ("io.containerd.snapshotter.v1", "/run/containerd/containerd.sock", '#root = "/a"', "/var/lib/containerd"),
        ("io.containerd.snapshotter.v1", "/run/containerd/containerd.sock", 'root = "/big"\n[x]\nroot = "/b"', "/big"),
        ("io.containerd.snapshotter.v1", "/var/run/docker/containerd/containerd.sock", "", "/var/lib/docker"),
    ],
)
def test_the_disk_that_is_measured_is_the_one_that_images_go_to(tmp_path, store, address, config, folder):
    (tmp_path / "config.toml").write_text(config)
    info = {
        "DockerRootDir": "/var/lib/docker",
        "DriverStatus": [["driver-type", store]],
        "Containerd": {"Address": address},
    }
    assert image_folder(info, tmp_path / "config.toml") == Path(folder)


def test_a_wrong_checksum_leaves_nothing_and_no_checksum_is_called_unverified(club, hub):
    path = pointed_at(hub, club)
    hub.served["m.gguf"] = hub.files["m.gguf"][:-4] + b"evil"
    assert club.json(*PULL, code=1).error["code"] == "bad_checksum"
    assert list(path.parent.iterdir()) == []
    hub.has_listing = False
    assert outcomes(club.json(*PULL)) == {"m.gguf": "downloaded unverified"}
    hub.has_listing, hub.served = True, {}
    assert outcomes(club.json(*PULL)) == {"m.gguf": "present unverified"}
    assert outcomes(club.json(*PULL, "--latest")) == {"m.gguf": "downloaded verified"}
    assert path.with_name("m.gguf.old").read_bytes().endswith(b"evil")
    pointed_at(hub, club, f"sha256: {'0' * 64}")
    assert club.json(*PULL, "--verify", code=1).error["code"] == "bad_checksum", "the catalog's outranks the hub's"
    assert path.read_bytes() == hub.files["m.gguf"]


def test_another_programs_leftovers_are_resumed_or_replaced(club, hub, headless_model):
    path = pointed_at(hub, club)
    path.parent.mkdir(parents=True)
    for left, starts in (
        (hub.files["m.gguf"][:90_000], [90_000]),
        (b"<html>", [0]),
        (headless_model.read_bytes()[:90_000], [90_000, 0]),
    ):
        path.write_bytes(left)
        hub.requests.clear()
        club(*PULL)
        assert (path.read_bytes(), [start for _, start in hub.downloads]) == (hub.files["m.gguf"], starts)


def test_the_disk_is_checked_before_the_first_byte(club, hub):
    (club.folder / "models").symlink_to("unmounted")
    pointed_at(hub, club)
    assert "broken link" in club.json(*PULL, code=1).said
    (club.folder / "models").unlink()
    pointed_at(hub, club, "size_bytes: 900_000_000_000_000")
    hub.has_listing = False
    assert (club.json(*PULL, code=1).error["code"], hub.downloads) == ("disk_full", [])


def test_the_token_is_sent_to_the_hub_and_not_past_a_redirect(club, hub):
    pointed_at(hub, club)
    hub.token = "hf_secret"
    assert "HF_TOKEN" in club.json(*PULL, code=1).error["hint"]
    with Hub(hub.files).running() as storage:
        hub.redirect_to = storage.url
        ran = club.json(*PULL, env={"HF_TOKEN": "hf_secret"})
    assert (outcomes(ran), storage.requests[0][2]) == ({"m.gguf": "downloaded verified"}, None)
    assert "hf_secret" not in ran.out + ran.err


def test_a_checkpoint_lands_in_the_originals_layout_and_nowhere_else(club, hub, tmp_path):
    source = write_weights(tmp_path / "source")
    hub.files = {path.name: path.read_bytes() for path in source.iterdir()} | {"../../out.txt": b"x", "old.bin": b"x"}
    hub.served["out.txt"] = b"x"
    pointed_at(hub, club)
    folder = tmp_path / "models" / "qwen3.6-27b-autoround-int4"
    folder.mkdir(parents=True)
    (folder / "config.json").write_text('{"mine": 1}')
    club("pull", "vllm/bounded-thinking", "--only", "weights")
    assert sorted(path.name for path in (tmp_path / "models").rglob("*.*") if path.parent == folder) == [
        *("config.json", "config.json.old", "model.safetensors", "out.txt", "tokenizer.json")
    ]
    assert hub.downloads[-1] == ("config.json", 0)


@pytest.fixture
def registry(daemon, tmp_path):
    """Yields the name of the demo's image in a real registry. Docker knows it by no such name yet."""
    address = f"127.0.0.1:{reserve_port()}"
    config = {
        "version": 0.1,
        "storage": {"filesystem": {"rootdirectory": str(tmp_path / "registry")}},
        "http": {"addr": address},
    }
    (tmp_path / "registry.yml").write_text(json.dumps(config))
    name = f"{address}/small:1"

    def is_up():
        try:
            return requests.get(f"http://{address}/v2/", timeout=1).ok
        except requests.ConnectionError:
            return False

    command = [needs_program("docker-registry"), "serve", tmp_path / "registry.yml"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            assert wait_until(is_up, 20)
            (tmp_path / "noise").write_bytes(os.urandom(4 << 20))
            subprocess.run(["tar", "-cf", "layer.tar", "noise"], cwd=tmp_path, check=True)
            daemon.api.import_image_from_file(str(tmp_path / "layer.tar"), f"{address}/small", "1")
            assert "error" not in daemon.api.push(name)
            daemon.api.remove_image(name)
            yield name
        finally:
            process.kill()
            if daemon.image(name):
                daemon.api.remove_image(name)


def test_an_image_is_pulled_and_a_purged_tag_is_found_before_the_stop(rig, daemon, registry):
    assert list(daemon.pull(registry))[-1][0] > 4 << 20, "bytes, for the progress line"
    daemon.api.remove_image(registry)
    assert [rig.json("pull", "demo/mtp", *sets(image=registry)).json["image"] for _ in range(2)] == [
        "pulled",
        "present",
    ]
    rig.switch("demo/mtp")
    before = rig.containers()
    assert rig.switch("demo/mtp", "--pull", image=f"{registry}-nightly", code=3).error["code"] == "image_gone"
    assert rig.containers() == before


def test_a_switch_downloads_only_when_told_to(rig, hub):
    path = pointed_at(hub, rig)
    assert "club pull mine" in rig.switch("mine", code=3).error["hint"]
    rig.switch("mine", "--pull", "--dry-run")
    assert rig.switch("mine", "--pull", bind="192.0.2.1", code=3).error["code"] == "bad_bind"
    assert hub.downloads == []
    assert set(rig.switch("mine", "--pull").gates.values()) == {"pass"}
    assert path.exists()


@pytest.mark.parametrize(
    ("typed", "env", "code"), [("y", {}, 0), ("n", {}, 3), ("y", {"PREFLIGHT_NO_FETCH_PROMPT": "1"}, 3)]
)
def test_on_a_terminal_it_offers_the_download(rig, hub, typed, env, code):
    path = pointed_at(hub, rig)
    keyboard, terminal = pty.openpty()
    os.write(keyboard, f"{typed}\n".encode())
    rig(*rig.switch_arguments("mine"), stdin=terminal, stderr=terminal, env=env, code=code)
    assert (b"Download now?" in os.read(keyboard, 4096), path.exists()) == (not env, code == 0)
    os.close(keyboard)
    os.close(terminal)
