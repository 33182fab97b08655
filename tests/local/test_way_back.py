"""Whatever happens to the files and to Docker, the previous stack can come back, or the user is told first."""

import os
import pty
import re
import shlex
import shutil

import pytest

from club.base.waiting import wait_until
from club.engines.client import Client
from club.pull.demo.gguf_file import CHAT_TEMPLATE

from support.current_engine import TESTED_IMAGE
from support.faults import assert_tidy, served
from support.ports import reserve_port
from support.servers import slot_held


def test_a_typo_in_the_running_stacks_template_is_rolled_back(rig, daemon, each_compose, tmp_path):
    rig.env["COMPOSE_BIN"] = each_compose
    template = shutil.copy(CHAT_TEMPLATE, tmp_path / "my $template.jinja")
    rig.switch("demo/mtp", chat_template=template)
    assert rig.switch("demo/mtp", chat_template=template).json["changed"] is False
    template.write_text("{% if %}")
    assert rig.switch("demo/mtp", chat_template=template, code=4).error["code"] == "bad_chat_template"
    assert_tidy(rig, daemon, "tiny-mtp")


def test_weights_in_a_hugging_face_cache_boot(rig, qwen_model, tmp_path):
    (tmp_path / "blobs").mkdir()
    shutil.copy(qwen_model, tmp_path / "blobs" / "a7cb")
    link = tmp_path / "snapshots" / "main" / "model.gguf"
    link.parent.mkdir(parents=True)
    link.symlink_to("../../blobs/a7cb")
    ran = rig.switch("llamacpp/bounded-thinking", weights=link, image=TESTED_IMAGE, gpu="none", context=4096, threads=1)
    assert ran.gates == {"serves": "pass", "gpu": "skip", "parse": "pass", "fire": "pass", "mtp": "pass"}


def test_missing_weights_are_found_before_anything_stops(rig, tiny_model, tmp_path):
    weights = shutil.copy(tiny_model, tmp_path / "mine.gguf")
    rig.switch("demo/mtp", weights=weights, served_names="old")
    weights.unlink()
    assert "There is no way back" in rig.switch("demo/mtp", "--dry-run").err
    for typed, code, model in (("n", 3, "old"), ("y", 0, "tiny-mtp")):
        keyboard, terminal = pty.openpty()
        os.write(keyboard, f"{typed}\n".encode())
        rig(*rig.switch_arguments("demo/mtp"), stdin=terminal, stderr=terminal, code=code)
        assert served(rig) == model
        os.close(keyboard)
        os.close(terminal)
    before = rig.containers()
    assert rig.json("rollback", code=3).error["code"] == "no_weights"
    assert rig.containers() == before


def test_a_container_that_cannot_be_removed_undoes_nothing_and_blocks_nothing(rig, proxy, daemon):
    for name in ("first", "second"):
        rig.switch("demo/mtp", "--no-wait", "--now", served_names=name)
    proxy.before = lambda call: setattr(proxy, "refuses_next", call.startswith("DELETE"))
    for name in ("third", "fourth"):
        assert "is left over" in rig.switch("demo/mtp", served_names=name).err
        assert served(rig) == name
    proxy.before = lambda call: None
    rig("rollback")
    assert_tidy(rig, daemon, "third")


def test_the_same_switch_runs_the_gates_that_are_missing(rig, daemon):
    rig.switch("demo/mtp", "--no-wait", context=8192, gate_timeout=1)
    assert wait_until(Client(rig.url).is_healthy, 30)
    with slot_held(rig.url):
        assert rig.switch("demo/mtp", context=8192, gate_timeout=1, code=1).error["code"] == "inconclusive"
    again = rig.switch("demo/mtp", context=8192, gate_timeout=1)
    assert (again.json["changed"], set(again.gates.values())) == (False, {"pass"})
    assert rig.switch("demo/mtp", context=8192, gate_timeout=1).gates == {}


def test_a_gate_that_fails_late_is_rolled_back_too(rig, daemon):
    rig.switch("demo/mtp", served_names="good")
    rig.switch("demo/mtp", "--no-wait", extra_args="--reasoning off")
    assert wait_until(Client(rig.url).is_healthy, 30)
    assert rig.switch("demo/mtp", extra_args="--reasoning off", code=4).gates["fire"] == "fail"
    assert_tidy(rig, daemon, "good")


@pytest.mark.parametrize("meddling", ["the previous one is started by hand", "two are stopped"])
def test_the_advice_of_status_works(rig, daemon, meddling):
    rig.switch("demo/mtp", served_names="first")
    [first] = rig.running()
    rig.switch("demo/mtp", *(["--keep"] if meddling == "two are stopped" else []), port=reserve_port())
    for container in rig.running():
        daemon.stop(container, 0)
    if meddling != "two are stopped":
        daemon.start(first)
    commands = re.findall(r"`club (rollback.*?)`", rig("status").out)
    assert len(commands) == (2 if meddling == "two are stopped" else 1)
    for command in commands:
        rig(*shlex.split(command))
    assert {stack["state"] for stack in rig.json("status").json["stacks"]} == {"serving"}
