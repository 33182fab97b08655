"""The second half of a switch: the incoming stacks wake or boot, and pass their gates."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from club.backend.options import SwitchOptions
from club.engines.memory import MIB
from club.errors import ClubError
from club.gates.of_stack import gate_failure, run_stack_gates
from club.gates.verdicts import GateResult
from club.local import readiness, sleep, vram
from club.local.boot_record import record_boot
from club.local.plan import Plan
from club.stacks.session import Session
from club.stacks.stack import Stack


@dataclass
class Startup:
    """Its fields say how far it came, also after a failure."""

    session: Session
    plan: Plan
    options: SwitchOptions
    before_start: Callable[[], None]  # journals the step
    woken: list[Stack] = field(default_factory=list)
    free_before: dict[str, int] = field(default_factory=dict)  # MiB by card, just before the first boot
    healthy_at: float | None = None
    _gates: dict[str, list[GateResult]] = field(default_factory=dict)  # by stack key
    _boot_s: dict[str, float] = field(default_factory=dict)  # likewise

    def run(self, stacks: Sequence[Stack], stopped_at: float) -> None:
        for stack in stacks:
            if stack.container.is_asleep and self._wake(stack, spared=[each.key for each in stacks]):
                self.woken.append(stack)
                self._note_healthy(f"{stack.variant} is awake", stopped_at)
        booting = [stack for stack in stacks if stack not in self.woken]
        if not booting:
            return
        self._wait_for_vram(booting)
        for stack in booting:  # one at a time: vLLM counts what a neighbour takes during its boot as its own
            self._boot(stack)
            self._note_healthy(f"{stack.variant} is healthy", stopped_at)
        if self.options.wait:
            self._run_gates(booting)

    @property
    def gates(self) -> list[GateResult]:
        return [gate for gates in self._gates.values() for gate in gates]

    @property
    def gate_statuses(self) -> dict[str, dict[str, str]]:
        """By stack key. A wake repeats only some gates. The others stand, since the process is the same."""
        earlier = {stack.key: stack.sleep_record.gates for stack in self.woken}
        return {
            key: earlier.get(key, {}) | {gate.name: gate.status for gate in gates} for key, gates in self._gates.items()
        }

    def _wake(self, stack: Stack, spared: Sequence[str]) -> bool:
        """A sleeper that does not wake is left stopped, and boots like any other container."""
        self.session.progress.step("wake")
        with self.session.interrupts.deferred():
            self.before_start()
        gates = sleep.gates_after_wake(stack) if self.options.wait else []
        results = sleep.try_to_wake(self.session, stack, gates, spared)
        if results:
            self._gates[stack.key] = results
        return results is not None

    def _wait_for_vram(self, booting: Sequence[Stack]) -> None:
        session = self.session
        session.progress.step("wait_for_vram")
        refilled = {card for stack in self.woken for card in stack.container.cards}
        for placement in (each for each in self.plan.placements if refilled.isdisjoint(each.uuids)):
            request = placement.request
            wanted_mib = request.forecast.wanted_free_mib if request.forecast else request.need_mib
            if not sleep.make_room(session, dict.fromkeys(placement.uuids, wanted_mib)):
                vram.wait_for_release(session, placement, booting[0].spec.release_timeout, self.options.force)
        self.free_before = vram.free_mib(session.host, booting)

    def _boot(self, stack: Stack) -> None:
        session = self.session
        session.progress.step("start")
        if stack.spec.ram_mib:  # with too little, it would boot, and then read its weights from disk for every token
            sleep.free_ram(session, stack.spec.ram_mib * MIB)
        with session.interrupts.deferred():
            self.before_start()
            session.runtime.start(stack.container)
        if self.options.wait:
            started_at = time.monotonic()
            session.progress.step("boot")
            readiness.wait_until_healthy(session, stack)
            self._boot_s[stack.key] = time.monotonic() - started_at

    def _note_healthy(self, text: str, stopped_at: float) -> None:
        if self.options.wait:
            self.healthy_at = time.monotonic()
            self.session.progress.done(f"{text} after {self.healthy_at - stopped_at:.1f} s")

    def _run_gates(self, booted: Sequence[Stack]) -> None:
        session = self.session
        session.progress.step("gates")
        resolved = self.plan.new.resolved if self.plan.new else None
        for stack in booted:
            self._gates[stack.key] = run_stack_gates(session, stack, self.free_before)
            container = session.runtime.inspect(stack.container.id)
            if container is None or not container.is_up:
                raise ClubError("engine_died", "The engine died during the gates.", "Read its log for the cause.")
            for gate in self._gates[stack.key]:
                if gate.status == "fail":
                    raise gate_failure(gate)
            record_boot(session, stack, resolved, self.free_before, self._boot_s[stack.key])
