"""A container engine and a machine in memory. tests/rig/test_runtime_contract.py holds it to real Docker's behaviour.

A running container answers on its port like a minimal llama-server. With `--nonsense` among its arguments it exits at
once, and with `--mute` it is healthy but generates nothing. With a task other than chat, it passes that task's gate,
unless it has `--useless`.

On a card, a container takes `SimulatedCards.takes_mib`, unless its variable BASE_MIB says what it needs besides its
cache. Then it behaves like its engine: it exits if there is too little, and vLLM also fills what its share allows.
With the token for it, a container sleeps and wakes as `SimulatedSleep` says.
"""

import errno
import itertools
import json
import time
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import yaml

from club.engines.base import flag_values
from club.errors import ClubError
from club.rig.cards import Card, Cards, Holder
from club.rig.compose import PROJECT_LABEL, Compose
from club.rig.containers import Container, Mount, Port
from club.rig.host import Host, Ram
from club.rig.runtime import DockerLost, Image, Runtime

from support.memory_sleep import SimulatedSleep
from support.nvml import IDLE_3090_MIB, uuid
from support.servers import answering
from support.task_answers import task_answer

_numbers = itertools.count(1000)
_TOTAL_MIB = 24576
_TOKENS_IN_A_MIB = 16
_CLUBS_OWN_PORTS = range(8020, 9000)


class SimulatedCards:
    """What each container holds of the RTX 3090s that it was handed."""

    def __init__(self, runtime):
        self._runtime = runtime
        self.takes_mib = 20000
        self.taken_mib = {}  # by container id, on each of its cards

    def holders(self, card):
        users = [each for each in list(self._runtime.by_id.values()) if each.is_up and card in each.cards]
        held = {each.id: self._runtime.sleep.held_mib(each, self.taken_by(each)) for each in users}
        return tuple(Holder(int(pid), mib) for pid, mib in held.items() if mib)

    def taken_by(self, container):
        return self.taken_mib.get(container.id, self.takes_mib)

    def free_mib(self, card):
        return IDLE_3090_MIB - sum(holder.mib for holder in self.holders(card))

    def allocate(self, container):
        """Before the container counts as up. False if it runs out of memory."""
        if "BASE_MIB" not in container.variables or not container.cards:
            return True
        needs = takes = int(container.variables["BASE_MIB"]) + int(
            container.labels["club.context"]
        ) // _TOKENS_IN_A_MIB // len(container.cards)
        available = min(map(self.free_mib, container.cards))
        if container.labels["club.engine"] == "vllm":  # its share excludes CUDA's 440 MiB, and it leaves 1 GiB free
            [share] = flag_values(container.command, "--gpu-memory-utilization") or [1]
            available = takes = min(int(float(share) * (_TOTAL_MIB - 451)) + 440, available - 1024)
        self.taken_mib[container.id] = takes
        return needs <= available


class MemoryRuntime(Runtime):
    def __init__(self):
        self.by_id = {}
        self.vram = SimulatedCards(self)
        self.sleep = SimulatedSleep(self)
        self.volume_names = set()
        self.failing_calls = 0  # so many more calls find no engine
        self.refuses_next = False
        self.before = self.after = lambda effect: None  # as `_effect` names it
        self._servers = ExitStack()
        self._ports = set()

    def close(self):
        self._servers.close()

    def connect(self):
        if self.failing_calls:
            self.failing_calls -= 1
            raise DockerLost("no_docker", "No Docker engine answers.", "Start it.")
        return "memory"

    def answers(self):
        try:
            return bool(self.connect())
        except DockerLost:
            return False

    def info(self):
        return {"Runtimes": {"nvidia": {}}}

    def containers(self, label=None, stopped_too=True):
        self.connect()
        found = [each for each in self.by_id.values() if stopped_too or each.is_up]
        return [each for each in found if label is None or tuple(label.split("=", 1)) in each.labels.items()]

    def inspect(self, container_id):
        self.connect()
        return self.by_id.get(container_id)

    def image(self, name):
        self.connect()
        return None if "absent" in name else Image(f"sha256:{name}", {})

    def volumes(self, prefix):
        return {}

    def has_volume(self, name):
        return name in self.volume_names

    def volume_folders(self):
        return {}

    def events(self, label):
        return iter(())

    def find_compose(self, chosen):
        return Compose(("compose",), "5")

    def try_cards(self, image, devices, driver, variables, labels):
        return None

    def pids(self, container):
        return {int(container.id)} if self.by_id[container.id].is_up else set()

    def log(self, container, tail=None, follow=False, since=None):
        if container.id in self.by_id and self.by_id[container.id].exit_code:
            has_bad_argument = "--nonsense" in container.command
            yield b"error: invalid argument: --nonsense\n" if has_bad_argument else b"CUDA error: out of memory\n"

    def create(self, compose, file, secrets, keep_open):
        with self._effect("create"):
            for name, service in yaml.safe_load(file.read_text())["services"].items():
                for volume in service.get("volumes", ()):
                    if volume["type"] == "bind":
                        volume["source"] = str(file.parent / volume["source"])
                container = _container(file.parent.name, name, service, secrets)
                self.by_id[container.id] = container

    def start(self, container):
        with self._effect("start"):
            if container.id not in self.by_id:
                raise _refusal("No such container")
            if self.by_id[container.id].is_up:
                return
            if any(self.serving_on(port.number) for port in container.ports):
                raise _refusal("port is already allocated")
            has_memory = self.vram.allocate(container)
            self._change(container, status="running", started_at=time.time(), exit_code=0, is_disconnected=False)
            if "--nonsense" in container.command or not has_memory:
                self._change(container, status="exited", finished_at=time.time(), exit_code=1)
            for port in container.ports:
                self.listen(port.number)

    def suspend(self, container):
        with self._effect("disconnect"):
            self._change(container, is_disconnected=True)
        with self._effect("pause"):
            self._change(container, status="paused")

    def resume(self, container):
        with self._effect("unpause"):
            if self.by_id[container.id].status != "paused":
                raise _refusal("is not paused")
            self._change(container, status="running")
        with self._effect("connect"):
            if any(self.serving_on(port.number) for port in container.ports):
                raise _refusal("port is already allocated")
            self._change(container, is_disconnected=False)

    def ram_bytes(self, container):
        return self.sleep.ram_bytes(self.by_id[container.id])

    def listen(self, port):
        if port not in self._ports:
            self._servers.enter_context(answering(self._answer, port))
            self._ports.add(port)

    def stop(self, container, grace_s):
        with self._effect("stop"):
            if container.id in self.by_id and self.by_id[container.id].is_up:
                self._change(container, status="exited", finished_at=time.time())

    def remove(self, container_id):
        with self._effect("remove"):
            self.by_id.pop(container_id, None)

    def set_restart_policy(self, container, policy):
        with self._effect("policy"):
            if container.id not in self.by_id:
                raise _refusal("No such container")
            self._change(container, restart_policy=policy)

    def adopt(self, labels, port):
        """Records a running container for a server that the test has started itself."""
        container = _container(
            "adopted", "engine", {"image": "any", "labels": labels, "ports": [f"127.0.0.1:{port}:1"]}, {}
        )
        self.by_id[container.id] = replace(container, status="running", started_at=time.time())

    def reboot(self, order):
        """These containers lose their memory, and Docker starts them again in this order."""
        for container in order:
            self.stop(container, 0)
        for container in order:
            self.start(container)

    def serving_on(self, port):
        running = (each for each in list(self.by_id.values()) if each.is_up and not each.is_disconnected)
        return next((each for each in running if port in [taken.number for taken in each.ports]), None)

    def _change(self, container, **changes):
        self.by_id[container.id] = replace(self.by_id[container.id], **changes)

    @contextmanager
    def _effect(self, name):
        self.before(name)
        self.connect()
        if self.refuses_next:
            self.refuses_next = False
            raise _refusal("device or resource busy")
        yield
        self.after(name)

    def _answer(self, handler, body):
        container = self.serving_on(handler.server.server_port)
        if container is None:
            return None  # the connection closes without a reply
        if answer := self.sleep.answer(container, handler):
            return answer
        model = container.labels.get("club.model")
        context = int(container.labels.get("club.context", 0)) or None
        tokens = 0 if "--mute" in container.command or self.sleep.is_mute(container) else 2
        reply = {"message": {"content": "Hi"}, "finish_reason": "stop"}
        pages = {
            "/health": {},
            "/slots": [],
            "/v1/models": {"data": [{"id": model, "owned_by": "llamacpp", "meta": {"n_ctx": context}}]},
            "/v1/chat/completions": {"model": model, "choices": [reply], "usage": {"completion_tokens": tokens}},
        }
        task = container.labels.get("club.task", "chat")
        if answer := task_answer(task, handler.path, body, is_useless="--useless" in container.command):
            return 200, answer | {"model": model}
        if task in ("embed", "rerank"):
            del pages["/v1/chat/completions"]
        if handler.path in pages and body and body.get("stream"):
            return _stream(handler, pages[handler.path] | {"choices": [reply | {"delta": reply["message"]}]})
        return (200, pages[handler.path]) if handler.path in pages else (404, {})


def _stream(handler, chunk):
    handler.send_response(200)
    handler.send_header("Content-Type", "text/event-stream")
    handler.end_headers()
    handler.wfile.write(f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode())


def _refusal(reason):
    return ClubError("docker_refused", f"Docker refused: {reason}", "See `docker info`.")


def _container(project, name, service, secrets):
    devices = service.get("deploy", {}).get("resources", {}).get("reservations", {}).get("devices", [])
    published = [port.split(":") for port in service.get("ports", ())]
    return Container(
        id=str(next(_numbers)),
        name=f"{project}-{name}-1",
        image_id=f"sha256:{service['image']}",
        labels={**service.get("labels", {}), PROJECT_LABEL: project},
        command=tuple(service.get("command", ())),
        variables={**service.get("environment", {}), **secrets},
        ports=tuple(Port(address, int(number)) for address, number, _ in published),
        cards=tuple(card for device in devices for card in device["device_ids"]),
        has_gpu=bool(devices),
        bind_sources=tuple(volume["source"] for volume in service.get("volumes", ()) if volume["type"] == "bind"),
        mounts=tuple(
            Mount(volume["source"], volume["target"])
            for volume in service.get("volumes", ())
            if volume["type"] == "bind"
        ),
        entrypoint=tuple(service.get("entrypoint", ())),
        working_dir=service.get("working_dir", ""),
        restart_policy=service.get("restart", "no"),
        status="created",
        restarts=0,
        exit_code=0,
        out_of_memory=False,
        started_at=0,
        finished_at=0,
    )


class MemoryHost(Host):
    def __init__(self, runtime, cards=1):
        self._runtime = runtime
        self.cards = cards

    def read_cards(self):
        vram = self._runtime.vram
        cards = [
            Card(index, card, "NVIDIA GeForce RTX 3090", _TOTAL_MIB, vram.free_mib(card), vram.holders(card))
            for index, card in enumerate(map(uuid, range(self.cards)))
        ]
        return Cards(tuple(cards), driver="595.58.03", cuda=(13, 2))

    def bind_error(self, port):
        """A port that club chooses was not reserved, so it is taken at once, before another test can take it."""
        try:
            if port.number in _CLUBS_OWN_PORTS:
                self._runtime.listen(port.number)
        except OSError:
            return errno.EADDRINUSE
        return None

    def listeners(self, port):
        return []

    def process_name(self, pid):
        return f"pid {pid}"

    def ram(self):
        return Ram(64 << 30, self._runtime.sleep.available_ram_bytes())
