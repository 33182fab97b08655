"""Containers that club-3090 started."""

import signal

import pytest

from club.base.waiting import wait_until
from club.engines.client import Client

from support.current_engine import TESTED_IMAGE
from support.nvml import IDLE_3090_MIB, uuid
from support.ports import reserve_port
from support.servers import chat

pytestmark = pytest.mark.usefixtures("ungated")

ORIGINALS_FILE = "/home/me/club-3090/models/qwen3.6-27b/llama-cpp/compose/single/unsloth-q4km/mtp.yml"


@pytest.fixture
def foreign(daemon, proxy, tiny_model):
    """Starts llama-server as club-3090 would, or with another file or name as a stranger would."""
    made = []

    def start(port, file=ORIGINALS_FILE, name="llama-cpp-club-test"):
        host = daemon.api.create_host_config(
            port_bindings={8080: ("127.0.0.1", port)},
            binds=[f"{tiny_model}:/m.gguf:ro"],
            restart_policy={"Name": "always"},
        )
        command = ["-m", "/m.gguf", "--alias", "theirs", "-t", "1", "--host", "0.0.0.0"]
        labels = {"com.docker.compose.project.config_files": file, "test.proxy": proxy.endpoint}
        made.append(
            daemon.api.create_container(
                TESTED_IMAGE, command, name=f"{name}-{port}", ports=[8080], host_config=host, labels=labels
            )["Id"]
        )
        daemon.api.start(made[-1])
        assert wait_until(Client(f"http://127.0.0.1:{port}").is_healthy, 30)
        return made[-1]

    yield start
    for container in made:
        daemon.remove(container)


def test_the_one_on_our_port_is_stopped_restored_and_never_changed(rig, foreign, daemon):
    theirs, bystander = foreign(rig.port), daemon.inspect(foreign(reserve_port()))
    failed = rig.switch("demo/mtp", extra_args="--nonsense", code=4)
    assert (failed.json["serving"][0].startswith("club-3090's llama-cpp-"), chat(rig.url).json()["model"]) == (
        True,
        "theirs",
    )
    assert rig.states() == {}
    for command in ("status", "down"):
        assert f"docker stop llama-cpp-club-test-{rig.port}" in rig(command).out

    assert rig.switch("demo/mtp").json["replaced"] == failed.json["serving"]
    assert (daemon.inspect(theirs).status, chat(rig.url).json()["model"]) == ("exited", "tiny-mtp")
    rig("rollback")
    assert (chat(rig.url).json()["model"], rig.containers()) == ("theirs", [])

    rig.switch("demo/mtp")
    rig("down")
    assert daemon.inspect(theirs).restart_policy == "always"
    assert daemon.inspect(bystander.id) == bystander


def test_it_comes_back_after_a_killed_switch(rig, foreign, proxy):
    foreign(rig.port)
    proxy.after = lambda call: call.endswith("/stop") and rig.started[0].send_signal(signal.SIGKILL)
    rig(*rig.switch_arguments("demo/mtp"), code=-9)
    rig("rollback")
    assert (chat(rig.url).json()["model"], rig.containers()) == ("theirs", [])


@pytest.mark.parametrize("stranger", [{"file": "/srv/ai/compose.yml"}, {"name": "mine-club-test"}])
def test_a_stranger_is_never_touched(rig, foreign, daemon, stranger):
    before = daemon.inspect(foreign(rig.port, **stranger))
    assert rig.switch("demo/mtp", "--force", code=3).error["code"] == "port_taken"
    assert daemon.inspect(before.id) == before


def test_one_that_holds_a_card_is_stopped_only_if_no_other_card_will_do(gpu_rig, foreign, daemon, nvml):
    theirs = daemon.inspect(foreign(reserve_port()))
    nvml.cards(IDLE_3090_MIB, IDLE_3090_MIB)
    nvml.hold(0, min(daemon.pids(theirs)), 22000)
    assert gpu_rig.switch("vllm/long-text").json["replaced"] == []
    assert gpu_rig.json("status").json["stacks"][0]["cards"] == [uuid(1)]
    assert gpu_rig.switch("vllm/long-text", gpu=0).json["replaced"] == ["vllm/long-text", f"club-3090's {theirs.name}"]
    assert not daemon.inspect(theirs.id).is_up
