"""Turns a failed switch into the one error that the user sees, with the exit code that says what still serves."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any, NoReturn

from club.engines.failures import HOST_FAILURES, recognise
from club.errors import ClubError, Interrupted, NothingServes, Problem, Refused, RolledBack
from club.gates.verdicts import GateResult
from club.stacks.diagnosis import diagnose
from club.stacks.session import Session
from club.stacks.stack import Stack
from club.switching.settle import UndoResult

_LOG_EXPLAINS = ("boot_crashed", "boot_timeout", "engine_died")


def abandon(session: Session, failure: BaseException) -> NoReturn:
    """For a failure before anything was stopped."""
    session.interrupts.ignore_from_now()
    try:
        session.sweep(session.read_stacks()[1].kept)
        session.journal.close()
    except (ClubError, OSError):
        pass  # the journal stays open, so the next switch tidies up
    if isinstance(failure, KeyboardInterrupt):
        raise Interrupted("interrupted", "Interrupted. Nothing was stopped.", "") from None
    if isinstance(failure, ClubError) and failure.exit_code != 1:
        raise failure
    raise Refused.because([_problem_of(failure)]) from None


def _problem_of(failure: BaseException) -> Problem:
    if isinstance(failure, ClubError):
        return failure.problem
    if isinstance(failure, OSError):
        message = f"Cannot write {failure.filename or 'to the state folder'}: {failure.strerror}."
        return Problem("state_unwritable", message, "Free some disk space, or correct the permissions.")
    if isinstance(failure, KeyboardInterrupt):
        return Problem("interrupted", "Interrupted.", "")
    return Problem("internal_error", f"club itself failed: {failure!r}.", "Please report this.")


class FailureReport:
    def __init__(self, session: Session, variant: str, failure: BaseException, gates: list[GateResult]) -> None:
        self._rig, self._variant = session, variant
        self._interrupted = isinstance(failure, KeyboardInterrupt)
        self._problem = _problem_of(failure)
        if self._problem.code == "docker_refused":
            self._problem = (
                recognise(self._problem.message, HOST_FAILURES, variant, session.assignments) or self._problem
            )
        self._details: dict[str, Any] = {"variant": variant, "gates": [asdict(gate) for gate in gates]}

    def read_log(self, stacks: Sequence[Stack]) -> None:
        for stack in () if self._interrupted else stacks[:1]:
            diagnosis = diagnose(self._rig, stack, self._rig.assignments)
            self._details["log"] = diagnosis.path and str(diagnosis.path)
            if self._problem.code in _LOG_EXPLAINS:
                if diagnosis.problem:
                    self._problem = diagnosis.problem
                elif diagnosis.first_exception:
                    message = f"{self._problem.message} Its first error was: {diagnosis.first_exception}"
                    self._problem = replace(self._problem, message=message)
                self._details["log_lines"] = diagnosis.lines
            elif self._problem.code == "gate_failed" and diagnosis.problem:  # as when it fell back to the CPU
                failed, cause = self._problem, diagnosis.problem
                message = f"{failed.message} From its log: {cause.message}"
                self._problem = Problem(failed.code, message, f"{cause.hint} {failed.hint}")

    def after(self, undone: UndoResult) -> ClubError:
        self._details["serving"] = [stack.variant for stack in undone.serving]
        if undone.problems:
            causes = " ".join(problem.message for problem in undone.problems)
            fixes = " ".join(problem.hint for problem in undone.problems)
            return self.error(NothingServes, causes, f"{fixes} Then run `club rollback`, or switch again.")
        was_asked = self._rig.interrupts.has_arrived  # perhaps only during the rollback
        if not undone.serving:
            kind = Interrupted if was_asked else NothingServes
            can_go_back = any(entry.replaced for entry in self._rig.read_stacks()[1].current.values())
            next_step = "`club rollback` goes back to an earlier one." if can_go_back else ""
            return self.error(kind, "No stack was running in its place before, so none is now.", next_step)
        outcome = " ".join(f"{stack.variant} serves again at {stack.url}." for stack in undone.serving)
        return self.error(Interrupted if was_asked else RolledBack, outcome)

    def error(self, kind: type[ClubError], outcome: str, next_step: str = "") -> ClubError:
        cause = self._problem
        message = cause.message if self._interrupted else f"{self._variant} failed. {cause.message}"
        return kind(cause.code, message, cause.hint, outcome=f"{outcome} {next_step}".strip(), **self._details)
