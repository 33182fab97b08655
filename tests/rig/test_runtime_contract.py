"""What the switch relies on holds for real Docker and for the in-memory runtime alike."""

import secrets

import pytest
import yaml

from club.base.waiting import wait_until
from club.engines.client import Client
from club.errors import ClubError
from club.pull.demo.images import ENGINE
from club.rig.compose import PROJECT_LABEL
from club.rig.containers import Port
from club.stacks.spec import HOME_LABEL

from support.ports import reserve_port


@pytest.fixture(params=["memory", pytest.param("docker", marks=pytest.mark.slow)])
def engine(request):
    """A runtime, the Compose command for it, a model, and a label whose containers are removed afterwards."""
    if request.param == "memory":
        rig = request.getfixturevalue("memory")
        return rig.runtime, None, rig.weights, rig.home.label
    daemon, rig, model = map(request.getfixturevalue, ("daemon", "rig", "tiny_model"))
    return daemon, rig.env["COMPOSE_BIN"], model, rig.home.label


@pytest.fixture
def port():
    return Port("127.0.0.1", reserve_port())


@pytest.fixture
def create(engine, port, tmp_path):
    runtime, compose_bin, model, label = engine

    def create(*extra):
        service = {
            "image": ENGINE.image,
            "network_mode": "bridge",
            "restart": "unless-stopped",
            "ports": [f"{port}:8080"],
            "volumes": [{"type": "bind", "source": str(model), "target": "/model.gguf"}],
            "environment": {"KEY": "${KEY}"},
            "command": ["-m", "/model.gguf", "--host", "0.0.0.0", *extra],
            "labels": {HOME_LABEL: label},
        }
        file = tmp_path / f"contract-{secrets.token_hex(4)}" / "compose.yaml"
        file.parent.mkdir()
        file.write_text(yaml.safe_dump({"services": {"engine": service}}))
        runtime.create(runtime.find_compose(compose_bin), file, {"KEY": "secret"}, ())
        [container] = runtime.containers(f"{PROJECT_LABEL}={file.parent.name}")
        return container

    return create


def test_a_suspended_container_gives_up_its_port(engine, create, port):
    runtime = engine[0]
    client = Client(port.url)
    first, second = create(), create()
    assert not first.is_disconnected
    runtime.start(first)
    assert wait_until(client.is_healthy, 30)
    pids = runtime.pids(first)

    runtime.suspend(first)
    asleep = runtime.inspect(first.id)
    assert (asleep.is_asleep, asleep.ports, runtime.pids(first)) == (True, (port,), pids)
    runtime.set_restart_policy(first, "no")
    assert not client.is_healthy()
    runtime.start(second)
    assert wait_until(client.is_healthy, 30)

    runtime.suspend(second)
    runtime.resume(first)
    assert wait_until(client.is_healthy, 5)
    assert (runtime.inspect(first.id).is_asleep, runtime.pids(first)) == (False, pids)

    runtime.stop(first, 0)
    runtime.stop(second, 5)
    stopped = runtime.inspect(second.id)
    assert (stopped.status, stopped.is_asleep, stopped.exit_code) == ("exited", False, 0)
    runtime.start(second)
    assert wait_until(client.is_healthy, 30)


def test_the_life_of_a_container(engine, create, port):
    runtime, _, model, label = engine
    client = Client(port.url)

    first = create()
    assert (first.status, first.started_at, first.restart_policy) == ("created", 0, "unless-stopped")
    assert (first.ports, first.bind_sources, first.variables["KEY"]) == ((port,), (str(model),), "secret")
    assert first.image_id == runtime.image(ENGINE.image).id
    assert runtime.image("absent:1") is None
    assert runtime.containers(f"{HOME_LABEL}={label}", stopped_too=False) == []

    for _ in range(2):
        runtime.start(first)
    assert wait_until(client.is_healthy, 30)
    assert runtime.pids(first)

    broken = create("--nonsense")
    runtime.set_restart_policy(broken, "no")
    with pytest.raises(ClubError, match="port is already allocated") as refused:
        runtime.start(broken)
    assert refused.value.problem.code == "docker_refused"

    for _ in range(2):
        runtime.stop(first, 0)
    stopped = runtime.inspect(first.id)
    assert (stopped.status, stopped.ports, runtime.pids(first)) == ("exited", (port,), set())
    assert stopped.finished_at > stopped.started_at > 0
    assert not client.is_healthy()

    runtime.start(broken)
    assert wait_until(lambda: runtime.inspect(broken.id).exit_code == 1, 30)
    assert runtime.inspect(broken.id).restart_policy == "no"
    assert b"invalid argument: --nonsense" in b"".join(runtime.log(broken))

    runtime.start(first)
    for _ in range(2):
        runtime.remove(first.id)
    runtime.stop(first, 0)
    assert runtime.inspect(first.id) is None
    assert not client.is_healthy()
    for call in (lambda: runtime.start(first), lambda: runtime.set_restart_policy(first, "no")):
        with pytest.raises(ClubError, match="No such container"):
            call()
