"""The cards and the port that a compose file means."""

import json

import pytest
import yaml

from club import Club
from club.errors import BadInput

from support.nvml import uuid

pytestmark = pytest.mark.slow

LLAMA = "ghcr.io/ggml-org/llama.cpp:server-cuda"
VLLM = "vllm/vllm-openai"


def reserving(**request):
    device = {"driver": "nvidia", "capabilities": ["gpu"], **request}
    return {"deploy": {"resources": {"reservations": {"devices": [device]}}}}


def masked(cards, **more):
    return {"environment": {"CUDA_VISIBLE_DEVICES": cards, **more}}


@pytest.fixture
def run(memory, current_compose, monkeypatch, tmp_path):
    """Renders a service on a rig with four cards, and returns the cards and the service that it gets."""
    memory.host.cards = 4

    def render(service, settings=None, compose=current_compose):
        monkeypatch.setenv("COMPOSE_BIN", compose)
        (tmp_path / "compose.yml").write_text(json.dumps({"services": {"llm": service}}))
        club = Club(tmp_path, on_event=memory.events.append)
        club._context.use(memory.runtime, memory.host)
        text = club.render(str(tmp_path / "compose.yml"), settings=settings or {}).compose
        got = yaml.safe_load(text)["services"]["llm"]
        devices = got.get("deploy", {}).get("resources", {}).get("reservations", {}).get("devices", [])
        indices = {uuid(index): index for index in range(4)}
        return [indices[card] for device in devices for card in device["device_ids"]], got

    return render


def test_several_ids_in_one_string(run, each_compose):
    assert run({"image": LLAMA, **reserving(device_ids=["1, 3"])}, compose=each_compose)[0] == [1, 3]


def test_a_privileged_service_keeps_its_mask(run):
    service = {"image": LLAMA, "privileged": True, **reserving(count="all")}
    cards, got = run(service | masked("2", CUDA_DEVICE_ORDER="FASTEST_FIRST"))
    assert (cards, got["environment"]) == ([2], {"CUDA_VISIBLE_DEVICES": "2", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"})


@pytest.mark.parametrize(
    ("service", "settings", "cards", "mask"),
    [
        ({"privileged": True, **reserving(device_ids=["3"])}, {}, [3], "3"),
        ({"privileged": True, **reserving(device_ids=["0", "3"]), **masked("3")}, {}, [3], "3"),
        ({"privileged": True, **reserving(count="all"), **masked("2")}, {"gpu": "1"}, [1], "1"),
        ({"privileged": True, **reserving(count="all"), **masked("2")}, {"gpu": "none"}, [], ""),
        ({"privileged": True, **masked("2")}, {}, [], "2"),  # Docker's default runtime may hand over the cards
        ({"devices": ["/dev/nvidia0", "/dev/nvidia1"], **reserving(count="all"), **masked("1")}, {}, [1], "1"),
        ({**reserving(device_ids=["2", "3"]), **masked("1")}, {}, [3], None),  # it counts within the container
        ({**reserving(count="all"), **masked("3,1")}, {}, [1, 3], "1,0"),
        ({**reserving(count="all"), **masked(f"{uuid(3)},{uuid(1)}")}, {}, [1, 3], f"{uuid(3)},{uuid(1)}"),
        ({**reserving(count="all"), **masked("-1")}, {}, [], "-1"),
        (reserving(device_ids=["2"], capabilities=["compute", "utility"]), {}, [2], None),
    ],
)
def test_the_engine_sees_the_cards_that_the_file_means_in_its_order(run, service, settings, cards, mask):
    given, got = run({"image": LLAMA, **service}, settings)
    assert (given, got["environment"].get("CUDA_VISIBLE_DEVICES")) == (cards, mask)


@pytest.mark.parametrize(
    ("image", "command", "count"),
    [
        (VLLM, "org/m --data-parallel-size 2", 2),
        (VLLM, "org/m -tp 2 -dp=2", 4),
        (VLLM, "org/m --data_parallel_size 8 --data-parallel-size-local 2", 2),
        (VLLM, "org/m --device-ids 2", 3),
        (VLLM, "org/m --config /in/the/image.yaml", 3),
        (VLLM, "sh -c 'vllm serve org/m -pp 1 -tp $$TP'", 3),
        ("lmsysorg/sglang", "--port 30000 --tp 2 --dp 2", 4),
        ("lmsysorg/sglang", "--port 30000 --tp 2 --dp 2 --enable-dp-attention", 2),
    ],
)
def test_it_gets_as_many_cards_as_its_workers(run, image, command, count):
    assert len(run({"image": image, "command": command, **reserving(count=3)})[0]) == count


def test_vllms_config_file_counts_as_its_command_line(run, memory, tmp_path):
    config = {"tensor_parallel_size": 4, "data-parallel-size": 2, "port": 9000, "api-key": ["config-key", "other"]}
    (tmp_path / "serve.yaml").write_text(yaml.safe_dump(config))
    service = {"image": VLLM, "volumes": [".:/app"], "working_dir": "/app", **reserving(count="all")}
    service["command"] = "org/m --config serve.yaml -tp 1"
    cards, got = run(service)
    assert (len(cards), got["ports"]) == (2, ["127.0.0.1:9000:9000"])
    assert got["environment"]["VLLM_API_KEY"].startswith("${CLUB_SECRET_")  # the gates read the key from there
    run(service, {"api_key": "another-key"})
    assert "api_key is unused" in str(memory.events)
    for broken in ("api-key: [config-key", "- config-key"):
        (tmp_path / "serve.yaml").write_text(broken)
        with pytest.raises(BadInput, match=r"serve\.yaml") as refusal:
            run(service)
        assert "config-key" not in str(refusal.value)


@pytest.mark.parametrize(
    ("service", "port"),
    [
        ({"image": "ollama/ollama"}, "11434:11434"),
        ({"image": "me/ollama-server", "environment": {"OLLAMA_HOST": "http://0.0.0.0:9000/"}}, "9000:9000"),
        ({"image": "ollama/ollama:0.24", "ports": ["3000:8000", "7000:11434"]}, "7000:11434"),
        ({"image": "other", "expose": ["5000/tcp"]}, "5000:5000"),
    ],
)
def test_a_port_that_the_command_does_not_name(run, service, port):
    assert run(service)[1]["ports"][0] == f"127.0.0.1:{port}"
