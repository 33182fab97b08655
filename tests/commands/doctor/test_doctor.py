import json
import socket
from hashlib import sha256

import pytest

from club.base.secrets import Secrets
from club.commands.reports.redaction import redacted
from club.rig.host import Ram

from support.cli import sets


def checks(ran, status):
    return {
        check["name"]: f"{check['detail']} {check['fix']}" for check in ran.json["checks"] if check["status"] == status
    }


def test_a_rig_that_is_set_up_passes_even_while_it_serves(gpu_rig):
    gpu_rig.switch("vllm/long-text")
    before = gpu_rig.containers()
    fine = checks(gpu_rig.json("doctor", *sets(port=gpu_rig.port)), "ok")
    assert fine.keys() >= {"docker", "compose", "driver", "cards", "fit", "runtime", "image", "weights", "disk", "port"}
    assert "handed the card" in fine["runtime"]
    assert "held by vllm/long-text" in fine["port"]
    assert gpu_rig.containers() == before


def test_every_fault_is_reported_at_once_with_its_fix(club, nvml):
    nvml.cards(12000, 24259, lost=[1])
    nvml.add("driver 12040 550.1")
    club.write(
        "variants/huge.yaml",
        """
        extends: vllm/minimal
        model: {name: huge, weights: [{path: huge, repo: a/b, size_bytes: 900_000_000_000_000}]}
        settings: {weights: huge}
    """,
    )
    with socket.create_server(("127.0.0.1", 0)) as taken:
        env = nvml.env | {"COMPOSE_BIN": "false", "WSL_DISTRO_NAME": "Debian"}
        ran = club.json("doctor", "huge", *sets(port=taken.getsockname()[1]), env=env, code=1)
    failed = checks(ran, "fail")
    assert failed.keys() == {"docker", "compose", "cuda", "cards", "fit", "disk", "port"}
    assert "CUDA 13.2, and the driver 550.1 runs up to 12.4" in failed["cuda"]
    assert ".wslconfig" in checks(ran, "warn")["wsl2"]
    assert all(check["fix"] for check in ran.json["checks"] if check["status"] in ("warn", "fail"))


@pytest.mark.parametrize(("gpu_driver", "fix"), [("nvidia", "Container Toolkit"), ("cdi", "cdi generate")])
def test_a_missing_runtime_is_found_without_the_image(rig, no_real_cards, gpu_driver, fix):
    assert fix in checks(rig.json("doctor", *sets(gpu_driver=gpu_driver, port=rig.port), code=1), "fail")["runtime"]


def test_a_container_that_lost_its_card_is_found_in_the_log(gpu_rig):
    gpu_rig.switch("vllm/long-text", env="'SAYS=Failed to initialize NVML: Unknown Error'")
    assert "daemon-reload" in checks(gpu_rig.json("doctor", *sets(port=gpu_rig.port)), "warn")["log"]


def test_a_remote_context_is_refused(club, tmp_path):
    meta = tmp_path / "docker/contexts/meta" / sha256(b"rig").hexdigest() / "meta.json"
    meta.parent.mkdir(parents=True)
    meta.write_text(
        json.dumps({"Name": "rig", "Metadata": {}, "Endpoints": {"docker": {"Host": "ssh://me@rig.invalid"}}})
    )
    (tmp_path / "docker/config.json").write_text("{}")
    env = {"DOCKER_HOST": "", "DOCKER_CONFIG": str(tmp_path / "docker"), "DOCKER_CONTEXT": "rig"}
    assert "on the rig itself" in checks(club.json("doctor", "demo/mtp", env=env, code=1), "fail")["docker"]


def test_the_report_holds_no_secret_and_no_home_path(club, tmp_path):
    log = club.home.state / "logs" / "20260101-000000-club-x.log"
    log.parent.mkdir(parents=True)
    log.write_text(f"``` \x1b[2J opening {tmp_path}/models with pa55word and 'api_key': ['0ld-k3y']\n")
    env = {
        "HOME": str(tmp_path),
        "CLUB_API_KEY": "s3same",
        "HF_TOKEN": "pa55word",
        "CLUB_EXTRA_ARGS": "--some-token t0ken",
    }
    club("doctor", "-o", "report.md", env=env, code=1)
    club.in_process = False
    assert "# club doctor" in club("doctor", "-o", "/dev/stdout", code=1, timeout=60).out
    for report in (club("doctor", "--report", env=env, code=1).out, (tmp_path / "report.md").read_text()):
        assert report.startswith("# club doctor")
        assert "````text\n``` \\x1b[2J opening ~/models" in report
        assert not [word for word in (str(tmp_path), "s3same", "pa55word", "t0ken", "0ld-k3y") if word in report]
    (tmp_path / "notes.md").write_text("mine")
    assert club.json("doctor", "-o", "notes.md", code=2).error["code"] == "would_overwrite"


def test_secrets_are_also_known_by_their_shape():
    text = "https://me:pw@mirror/x hf_abcdefghijk Bearer abc /mnt/c/Users/Some One/models max_tokens=5"
    assert (
        redacted(text, Secrets())
        == "https://(hidden)@mirror/x (hidden) Bearer (hidden) /mnt/c/Users/(user)/models max_tokens=5"
    )


@pytest.mark.parametrize(("gib", "status"), [(16, "warn"), (32, "ok")])
def test_wsl2_needs_ram_for_the_checkpoint(memory, monkeypatch, gib, status):
    monkeypatch.setenv("WSL_DISTRO_NAME", "Ubuntu")
    memory.host.ram = lambda: Ram(gib << 30, 0)
    assert [check.status for check in memory.club.doctor("vllm/minimal").checks if check.name == "wsl2"] == [status]
