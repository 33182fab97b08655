"""`Club` on the in-memory runtime, with one variant, `test/plain`, whose only gate is `serves`."""

import json
import struct

from club import Club
from club.base.paths import Home
from club.errors import ClubError

from support.memory_runtime import MemoryHost, MemoryRuntime
from support.ports import reserve_port

VARIANT = "test/plain"
_EMPTY_GGUF = b"GGUF" + struct.pack("<IQQ", 3, 0, 0)


class MemoryRig:
    def __init__(self, folder):
        self.home = Home.locate({"CLUB_HOME": str(folder)})
        self.port = reserve_port()
        self.runtime = MemoryRuntime()
        self.host = MemoryHost(self.runtime)
        self.events = []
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
