"""`Club` on the in-memory runtime, with one variant, `test/plain`, whose only gate is `serves`."""

import errno
import json
import shlex
import struct
from contextlib import contextmanager
from pathlib import Path

import pytest

from club import Club
from club.backend.options import GatewayTerms
from club.base.paths import Home
from club.errors import ClubError
from club.fit.rig_facts import read_rig

from support.memory_runtime import MemoryHost, MemoryRuntime
from support.ports import reserve_port

VARIANT = "test/plain"
_EMPTY_GGUF = b"GGUF" + struct.pack("<IQQ", 3, 0, 0)
_EMPTY_SAFETENSORS = struct.pack("<Q", 2) + b"{}"
_ARCHITECTURE = {"attention_layers": 16, "kv_heads": 8, "head_size": 128, "vocabulary": 1000}
_OVERHEAD_MIB = {"llamacpp": 480, "vllm": 2400}
_SPLIT_VLLM_MIB = 1925  # on each of several cards


class MemoryRig:
    def __init__(self, folder):
        self.home = Home.locate({"CLUB_HOME": str(folder)})
        self.port = reserve_port()
        self.runtime = MemoryRuntime()
        self.host = MemoryHost(self.runtime)
        self.events = []
        self._named_ports = {}
        self.club = Club(folder, on_event=self.events.append)
        self.club._context.use(self.runtime, self.host)
        self.weights = folder / "model.gguf"
        path = self.home.config / "variants" / f"{VARIANT}.yaml"
        path.parent.mkdir(parents=True)
        self.weights.write_bytes(_EMPTY_GGUF)
        settings = {"image": "engine", "weights": str(self.weights), "served_names": "plain", "port": self.port}
        path.write_text(json.dumps({"engine": "llamacpp", "settings": settings}))

    def switch(self, model, settings=None, **flags):
        return self.club.switch(VARIANT, settings={"served_names": model, **(settings or {})}, **flags)

    def add_model(self, name, weights_mib, engine="llamacpp", context=4096, **settings):
        """Writes the variant `my/NAME`, which takes memory of the simulated card. The rig's port is only its default.

        It needs its weights, 1 MiB for every 16 tokens of context, and 480 MiB (on vLLM, 2,400).
        Several cards divide the first two among them.
        """
        weights = self.weights.with_name(name if engine == "vllm" else f"{name}.gguf")
        if engine == "vllm":
            weights.mkdir(exist_ok=True)
            (weights / "config.json").write_text("{}")
        with (weights / "model.safetensors" if engine == "vllm" else weights).open("wb") as sparse:
            sparse.write(_EMPTY_SAFETENSORS if engine == "vllm" else _EMPTY_GGUF)
            sparse.truncate(weights_mib << 20)
        model = {
            "name": name,
            "max_context": 262144,
            "architecture": _ARCHITECTURE,
            "weights": [{"path": weights.name}],
        }
        usual = {"image": "engine", "model_dir": str(weights.parent), "weights": weights.name, "served_names": name}
        cards = settings.get("cards", 1)
        overhead_mib = _SPLIT_VLLM_MIB if engine == "vllm" and cards > 1 else _OVERHEAD_MIB[engine]
        env = {"BASE_MIB": weights_mib // cards + overhead_mib}
        settings = usual | {"context": context, "read_ahead": False, "env": env} | settings
        path = self.home.config / "variants" / "my" / f"{name}.yaml"
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps({"engine": engine, "model": model, "gates": ["serves"], "settings": settings}))
        self._named_ports[f"my/{name}"] = {"port": settings["port"]} if "port" in settings else {}
        config = {"settings": {"port": self.port}, "variants": self._named_ports}
        (self.home.config / "config.yaml").write_text(json.dumps(config))
        return f"my/{name}"

    def follow(self, command):
        """Runs a `club switch` or a `club down` that club has advised."""
        _, verb, target, *words = shlex.split(command)
        if verb == "down":
            return self.club.down(target)
        return self.club.switch(target, keep="--keep" in words, settings=[word for word in words if "=" in word])

    def on_demand(self, variant, evictable=(), busy=(), **options):
        """Switches as the gateway would, if it offered to evict the stacks of these models."""
        keys = {stack.spec.model: stack.key for stack in read_rig(self.club._context.session(), False).stacks}
        terms = GatewayTerms(
            tuple(keys.values()),
            is_on_demand=True,
            evictable=tuple(keys[name] for name in evictable),
            evictable_busy=tuple(keys[name] for name in busy),
        )
        return self.club.switch(variant, keep=True, gateway_terms=terms, **options)

    def running(self):
        """The port of each running container, by its model's name."""
        return {each.labels["club.model"]: each.ports[0].number for each in self.runtime.containers(stopped_too=False)}

    def served(self, port=None):
        container = self.runtime.serving_on(port or self.port)
        return container and container.labels["club.model"]

    def assert_tidy(self, model=None):
        """Exactly one stack serves, with at most the one before it kept, and there is nothing else."""
        [running] = self.runtime.containers(stopped_too=False)
        [stack] = self.club.status().stacks
        assert (stack.state, stack.container, running.restart_policy) == ("serving", running.name, "unless-stopped")
        assert model in (None, self.served())
        containers = self.runtime.containers()
        assert len(containers) == 1 + len(stack.previous) <= 2
        projects = {container.labels["com.docker.compose.project"] for container in containers}
        assert {path.name for path in (self.home.state / "stacks").iterdir()} == projects
        assert not (self.home.state / "journal.jsonl").exists()


def exit_code(command):
    try:
        command()
    except ClubError as error:
        if error.problem.code == "internal_error":
            raise
        return error.exit_code
    return 0


@contextmanager
def disk_that_fills():
    """Yields a function, after whose call no file can be written."""
    real_open = Path.open

    def open_for_reading_only(path, mode="r", *arguments, **options):
        if mode[0] in "wa":
            raise OSError(errno.ENOSPC, "No space left on device")
        return real_open(path, mode, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        yield lambda: patch.setattr(Path, "open", open_for_reading_only)
