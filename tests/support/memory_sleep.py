"""How the in-memory runtime's engines sleep: as the middleware answers, and with the memory that vLLM would move."""

import time
from dataclasses import replace
from pathlib import Path

from club.engines.vllm.sleep_middleware import SLEEP_PATH, TOKEN_HEADER, TOKEN_VARIABLE, WAKE_PATH
from club.local import sleep, transaction
from club.weights.files import size_on_disk


class SimulatedSleep:
    def __init__(self, runtime):
        self._runtime = runtime
        self.left_mib = 0  # what a sleeper keeps on its card
        self.spare_ram_bytes = 48 << 30  # while no engine has slept
        self.fault = None  # refuses-sleep, refuses-wake, slow-wake or mute-after-wake
        self.is_asleep = {}  # by process, once it has slept

    def held_mib(self, container, awake_mib):
        return min(self.left_mib, awake_mib) if self.is_asleep.get(_process(container)) else awake_mib

    def ram_bytes(self, container):
        """vLLM keeps its copy of the weights until the process ends."""
        has_copy = container.is_up and _process(container) in self.is_asleep
        return size_on_disk(Path(container.labels["club.weights"])) if has_copy else 0

    def available_ram_bytes(self):
        return self.spare_ram_bytes - sum(map(self.ram_bytes, list(self._runtime.by_id.values())))

    def is_mute(self, container):
        return self.fault == "mute-after-wake" and _process(container) in self.is_asleep

    def answer(self, container, handler):
        """None for a request that goes on to the engine."""
        token = container.variables.get(TOKEN_VARIABLE)
        if token and handler.headers.get(TOKEN_HEADER) == token and handler.path in (SLEEP_PATH, WAKE_PATH):
            effect, carry_out = ("sleep", self._sleep) if handler.path == SLEEP_PATH else ("wake", self._wake)
            self._runtime.before(effect)
            answer = carry_out(container)
            self._runtime.after(effect)
            return answer
        return (503, {}) if self.is_asleep.get(_process(container)) else None

    def _sleep(self, container):
        if self.fault == "refuses-sleep":
            return 500, {}
        self.is_asleep[_process(container)] = True
        return 200, {}

    def _wake(self, container):
        vram = self._runtime.vram
        needed = vram.taken_by(container) - self.held_mib(container, vram.taken_by(container))
        if self.fault == "slow-wake":
            time.sleep(1.2)
        if self.fault == "refuses-wake" or any(vram.free_mib(card) < needed for card in container.cards):
            return 500, {}
        self.is_asleep[_process(container)] = False
        return 200, {}


def _process(container):
    return container.id, container.started_at


def reboot(runtime):
    """Every process ends, and Docker starts the containers again that have a restart policy and were not stopped."""
    for key, container in runtime.by_id.items():
        if container.is_up and container.restart_policy == "no":
            runtime.by_id[key] = replace(container, status="exited", exit_code=255, finished_at=time.time())
        elif container.is_up:
            runtime.by_id[key] = replace(container, status="running", started_at=time.time())


def states(rig):
    """By the model's name, as `club status` has them."""
    return {stack.model: stack.state for stack in rig.club.status().stacks}


def add_sleepers(rig, monkeypatch, *names):
    """The variants my/NAME, each with 10 GiB of weights. Nothing waits for memory, or reads those weights."""
    monkeypatch.setattr(sleep, "SETTLE_S", 0.01)
    monkeypatch.setattr(transaction, "read_ahead", lambda *_: None)
    for name in names:
        rig.add_model(name, 10240, engine="vllm", sleep=True, release_timeout=1, sleep_timeout=1)
