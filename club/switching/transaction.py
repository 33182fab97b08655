"""Swaps containers that already exist. From the stop to the first healthy reply there are only Engine API calls."""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

from club.base.optional import optional_step
from club.base.waiting import wait_until
from club.errors import ClubError, NothingServes
from club.fit.placement import Placement
from club.gates.of_stack import gate_failure, prove
from club.gates.verdicts import GateResult
from club.rig.docker import DockerLost
from club.stacks import traffic
from club.stacks.journal import Intent, Step
from club.stacks.session import Session
from club.stacks.stack import Stack
from club.switching import readiness, settle
from club.switching.boot_record import record_boot
from club.switching.failure import FailureReport, abandon
from club.switching.read_ahead import read_ahead
from club.switching.settle import UndoResult
from club.switching.vram import await_release, free_now
from club.variants.resolved import ResolvedVariant

_DAEMON_RETURN_S = 10
_DAEMON_LOSSES = 3


@dataclass(frozen=True)
class SwitchOptions:
    dry_run: bool = False
    force: bool = False
    keep: bool = False
    now: bool = False
    queue: bool = False
    wait: bool = True
    rollback: bool = True


@dataclass(frozen=True)
class Address:
    variant: str
    url: str


def addresses(stacks: Iterable[Stack]) -> list[Address]:
    return [Address(stack.variant, stack.url) for stack in stacks]


@dataclass(frozen=True)
class SwitchResult:
    variant: str
    url: str
    changed: bool = False
    gates: list[GateResult] = field(default_factory=list)
    downtime_s: float | None = 0.0  # None if the boot was not waited for
    replaced: list[str] = field(default_factory=list)
    stacks: list[Address] = field(default_factory=list)  # a rollback can bring back several


@dataclass
class Transaction:
    session: Session
    intent: Intent
    incoming: Sequence[Stack]
    outgoing: list[Stack]
    options: SwitchOptions
    placements: Sequence[Placement]
    current: Iterable[str]  # the keys of the stacks before it
    resolved: ResolvedVariant | None = None  # None for containers that existed already
    _free_before: dict[str, int] = field(default_factory=dict)
    _step: Step = "create"
    _gates_by_stack: dict[str, list[GateResult]] = field(default_factory=dict)

    @property
    def _gates(self) -> list[GateResult]:
        return [gate for gates in self._gates_by_stack.values() for gate in gates]

    def run(self) -> SwitchResult:
        with ExitStack() as until_settled:
            try:
                with optional_step():
                    self._read_ahead()
                until_settled.enter_context(traffic.pause_traffic(self.session.home, self._spared))
                downtime_s = self._swap()
                with self.session.interrupts.held():
                    settle.set_policies(self.session, self.incoming)
                self.session.interrupts.ignore_from_now()
            except BaseException as failure:  # noqa: BLE001 - whatever went wrong, the rig must serve again
                self.session.interrupts.ignore_from_now()
                self._give_up(failure)
            settle.commit(self.session, self.intent, gates=self._gates_by_stack)
        replaced = [stack.variant for stack in self.outgoing]
        return SwitchResult(
            self.intent.variant, self.incoming[0].url, True, self._gates, downtime_s, replaced, addresses(self.incoming)
        )

    @property
    def _spared(self) -> traffic.SwitchScope:
        touched = {*self.intent.leaving, *self.intent.incoming}
        coming = self.resolved.settings.served_names if self.resolved else (s.spec.model for s in self.incoming)
        return traffic.SwitchScope(
            keys=tuple(key for key in self.current if key not in touched),
            is_all=not self.outgoing,
            coming=tuple(filter(None, coming)),
        )

    def _read_ahead(self) -> None:
        if self.outgoing and (self.resolved is None or self.resolved.settings.read_ahead):
            for weights in filter(None, (stack.spec.weights for stack in self.incoming)):
                read_ahead(Path(weights), self.session.progress)

    def _swap(self) -> float | None:
        """Returns the time without a server."""
        with self.session.interrupts.held():
            for stack in self.incoming:  # so that a crash is seen at once, not restarted
                self.session.set_restart_policy(stack, "no")
        busy = readiness.drain(self.session, self.outgoing, 0 if self.options.now else self._drain_limit_s)
        dark_since = time.monotonic()
        self._stop_outgoing(busy)
        for placement in self.placements:
            await_release(placement, self.incoming[0].spec.release_timeout, self.session.progress, self.options.force)
        self._free_before = free_now(self.incoming)
        self._start_incoming()
        return self._boot_and_prove(dark_since) if self.options.wait else None

    @property
    def _drain_limit_s(self) -> int:
        return self.incoming[0].spec.drain_timeout

    def _begin(self, step: Step) -> None:
        self.session.journal.write(self.intent, step)
        self._step = step

    def _stop_outgoing(self, busy: set[str]) -> None:
        with self.session.interrupts.held():
            self._begin("stop")
            for stack in self.outgoing:
                self.session.progress.working(f"Stopping {stack.variant}")
                readiness.stop(self.session, stack, at_once=stack.key in busy)
                self.session.progress.done(f"Stopped {stack.variant}")

    def _start_incoming(self) -> None:
        with self.session.interrupts.held():
            self._begin("start")
            for stack in self.incoming:
                self.session.runtime.start(stack.container)

    def _boot_and_prove(self, dark_since: float) -> float:
        started = time.monotonic()
        for stack in self.incoming:
            readiness.await_healthy(self.session, stack)
        downtime_s, boot_s = time.monotonic() - dark_since, time.monotonic() - started
        self.session.progress.done(f"{self.intent.variant} is healthy after {downtime_s:.1f} s")
        for stack in self.incoming:
            self._gates_by_stack[stack.key] = prove(self.session, stack, self._free_before)
            now = self.session.runtime.inspect(stack.container.id)
            if now is None or not now.is_up:
                raise ClubError("engine_died", "The engine died during the gates.", "Read its log for the cause.")
            for gate in self._gates:
                if gate.status == "fail":
                    raise gate_failure(gate)
            record_boot(self.session, stack, self.resolved, self._free_before, boot_s)
        return round(downtime_s, 3) if self.outgoing else 0.0

    def _give_up(self, failure: BaseException) -> NoReturn:
        report = FailureReport(self.session, self.intent.variant, failure, self._gates)
        if self._step == "create":
            abandon(self.session, failure)
        is_left = not self.options.rollback and self._step == "start" and not isinstance(failure, KeyboardInterrupt)
        try:
            undone = self._outlasting_docker(failure, lambda: self._leave(report) if is_left else self._undo(report))
        except ClubError as error:
            raise self._stranded(report, error) from None
        if undone is None:
            raise report.error(NothingServes, "It is left in place.", "`club rollback` brings the last stack back.")
        raise report.after(undone) from None

    def _outlasting_docker(self, failure: BaseException, end: Callable[[], UndoResult | None]) -> UndoResult | None:
        """A daemon that is restarted is back within seconds, and either ending can safely be repeated."""
        for _ in range(_DAEMON_LOSSES):
            if isinstance(failure, DockerLost):
                self.session.progress.working("Waiting for Docker to answer again")
                if not wait_until(self.session.runtime.answers, _DAEMON_RETURN_S):
                    break
            try:
                return end()
            except DockerLost as lost:
                failure = lost
        raise failure

    def _undo(self, report: FailureReport) -> UndoResult:
        return settle.undo(
            self.session, self.intent, self._step == "stop", self._free_before, lambda: self._examine(report)
        )

    def _leave(self, report: FailureReport) -> None:
        with optional_step():
            self._examine(report)
        settle.commit(self.session, self.intent, failed=True)

    def _stranded(self, report: FailureReport, error: ClubError) -> ClubError:
        """Docker cannot be asked, so the ports must tell whether anything serves."""
        outcome, next_step = f"The switch could not be undone. {error}", "Once Docker works again, run `club rollback`."
        for stack in (*self.outgoing, *self.incoming):
            if stack.client().is_healthy():
                return report.error(ClubError, f"{outcome} A server still answers at {stack.url}.", next_step)
        return report.error(NothingServes, outcome, next_step)

    def _examine(self, report: FailureReport) -> None:
        if self._step == "start":
            report.read_log(self.incoming)
            record_boot(self.session, self.incoming[0], self.resolved, self._free_before, None)
