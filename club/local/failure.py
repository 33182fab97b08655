"""Ends a failed switch: undoes it or leaves it in place, and finds out what still serves."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any, NoReturn

from club.backend.failures import EXPLAINED_BY_LOG, explain, problem_of, switch_error
from club.base.optional import optional_step
from club.base.waiting import wait_until
from club.engines.failures import HOST_FAILURES, recognise
from club.errors import ClubError, Interrupted, NothingServes, Problem, Refused, RolledBack
from club.gates.verdicts import GateResult
from club.local.boot_record import record_boot
from club.local.commit import leave_failed, remove_unused
from club.local.plan import Plan
from club.local.undo import UndoResult, undo
from club.rig.runtime import DockerLost
from club.stacks.diagnosis import diagnose
from club.stacks.journal import Intent, Step
from club.stacks.session import Session
from club.stacks.stack import Stack, names

DOCKER_RETURN_S: float = 10  # a daemon that is restarted is back within this time
_DOCKER_LOSSES = 3


def abandon(session: Session, failure: BaseException) -> NoReturn:
    """For a failure before anything was stopped."""
    with suppress(ClubError, OSError):  # the journal then stays open, so the next switch cleans up
        remove_unused(session, session.read_stacks().state)
        session.journal.close()
    if isinstance(failure, KeyboardInterrupt):
        raise Interrupted("interrupted", "Interrupted. Nothing was stopped.", "") from None
    if isinstance(failure, ClubError) and failure.exit_code != 1:
        raise failure
    raise Refused.because([problem_of(failure)]) from None


@dataclass
class FailedSwitch:
    """A switch that failed after it had begun to stop the old stacks."""

    session: Session
    plan: Plan
    intent: Intent
    step: Step
    incoming: Sequence[Stack]
    free_before: Mapping[str, int]
    failure: BaseException
    _cause: Problem = field(init=False)
    _details: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        cause = problem_of(self.failure)
        if cause.code == "docker_refused":
            cause = recognise(cause.message, HOST_FAILURES, self.plan.name, self.session.assignments) or cause
        self._cause = cause

    @property
    def _was_interrupted(self) -> bool:
        return isinstance(self.failure, KeyboardInterrupt)

    def resolve(self, gates: Sequence[GateResult], may_roll_back: bool) -> ClubError:
        self._details = {"variant": self.plan.name, "gates": [asdict(gate) for gate in gates]}
        must_undo = may_roll_back or self.step != "start" or self._was_interrupted
        lost = self.failure if isinstance(self.failure, DockerLost) else None
        for _ in range(_DOCKER_LOSSES):  # both endings can safely be repeated
            if lost and not self._docker_returns():
                break
            try:
                return self._undo() if must_undo else self._leave_in_place()
            except DockerLost as error:
                lost = error
            except ClubError as error:
                return self._could_not_undo(error)
        assert lost is not None
        return self._could_not_undo(lost)

    def _docker_returns(self) -> bool:
        self.session.progress.working("Waiting for Docker to answer again")
        return wait_until(self.session.runtime.answers, DOCKER_RETURN_S)

    def _undo(self) -> ClubError:
        result = undo(self.session, self.intent, self.step == "stop", self.free_before, self._read_log)
        self._details["serving"] = [stack.variant for stack in result.serving]
        if result.problems:
            causes = " ".join(problem.message for problem in result.problems)
            fixes = " ".join(problem.hint for problem in result.problems)
            rollback = self._command("rollback", self.plan.outgoing)
            return self._error(NothingServes, f"{causes} {fixes} Then run `{rollback}`, or switch again.")
        return self._error_after(result)

    def _error_after(self, result: UndoResult) -> ClubError:
        got_signal = self.session.interrupts.has_arrived or self._was_interrupted  # perhaps only during the undo
        if result.serving:
            outcome = " ".join(f"{stack.variant} serves again at {stack.url}." for stack in result.serving)
            return self._error(Interrupted if got_signal else RolledBack, outcome)
        outcome = "There was no previous stack to restore. Nothing is serving in its place."
        current = self.plan.snapshot.state.current
        if with_past := [key for key in self.plan.leaving if key in current and current[key].replaced]:
            rollback = self._command("rollback", self.plan.snapshot.existing(with_past))
            outcome += f" `{rollback}` goes back to an earlier one."
        return self._error(Interrupted if got_signal else NothingServes, outcome)

    def _leave_in_place(self) -> ClubError:
        with optional_step():
            self._read_log()
        leave_failed(self.session, self.intent)
        verb, effect = ("rollback", "brings the last stack back") if self.intent.previous else ("down", "removes it")
        return self._error(NothingServes, f"It is left in place. `{self._command(verb, self.incoming)}` {effect}.")

    def _command(self, verb: str, stacks: Sequence[Stack]) -> str:
        """Where the switch spares a stack, so must the command that is advised."""
        spared = self.plan.snapshot.state.others(self.plan.leaving)
        which = stacks[0].port if stacks else "STACK"
        return f"club {verb} {which}" if spared else f"club {verb}"

    def _could_not_undo(self, error: ClubError) -> ClubError:
        """Docker cannot be asked, so only the ports can tell whether anything serves."""
        outcome = f"The switch could not be undone. {error}"
        next_step = "Once Docker works again, run `club rollback`."
        for stack in (*self.plan.outgoing, *self.incoming):
            if stack.client().is_healthy():
                return self._error(ClubError, f"{outcome} A server still answers at {stack.url}. {next_step}")
        return self._error(NothingServes, f"{outcome} {next_step}")

    def _read_log(self) -> None:
        """Looks for the real cause in the new stack's log, and saves that log."""
        if self.step != "start":
            return
        stack = self.incoming[0]
        if not self._was_interrupted:
            self._diagnose(stack)
        record_boot(self.session, stack, self.plan.new.resolved if self.plan.new else None, self.free_before, None)

    def _diagnose(self, stack: Stack) -> None:
        diagnosis = diagnose(self.session, stack, self.session.assignments)
        self._details["log"] = diagnosis.path and str(diagnosis.path)
        if self._cause.code in EXPLAINED_BY_LOG:
            self._details["log_lines"] = diagnosis.lines
        self._cause = explain(self._cause, diagnosis)

    def _error(self, kind: type[ClubError], outcome: str) -> ClubError:
        snapshot = self.plan.snapshot
        if spared := snapshot.holding_port(snapshot.state.others(self.plan.leaving)):
            outcome += f" It did not touch {names(spared)}."
        return switch_error(kind, self.plan.name, self._cause, outcome, self._details)
