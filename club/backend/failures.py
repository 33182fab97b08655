"""The error that a failed switch ends with, on either backend. Its exit code says what still serves."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from club.errors import ClubError, Problem, Refused
from club.stacks.diagnosis import Diagnosis

EXPLAINED_BY_LOG = ("boot_crashed", "boot_timeout", "engine_died")


@contextmanager
def failures_as_refusals() -> Iterator[None]:
    """For the steps before anything is stopped, where exit code 3 tells the user that the old stack still serves."""
    try:
        yield
    except ClubError as error:
        if error.exit_code != 1:
            raise
        raise Refused.because([error.problem]) from None


def problem_of(failure: BaseException) -> Problem:
    if isinstance(failure, ClubError):
        return failure.problem
    if isinstance(failure, OSError):
        message = f"Cannot write {failure.filename or 'to the state folder'}: {failure.strerror}."
        return Problem("state_unwritable", message, "Free some disk space, or correct the permissions.")
    if isinstance(failure, KeyboardInterrupt):
        return Problem("interrupted", "Interrupted.", "")
    return Problem("internal_error", f"club itself failed: {failure!r}.", "Please report this.")


def explain(cause: Problem, diagnosis: Diagnosis) -> Problem:
    """The cause, with what the log adds to it."""
    found = diagnosis.problem
    is_crash = cause.code in EXPLAINED_BY_LOG
    if is_crash and found and found.code != "cpu_fallback":  # the engine goes on after that warning
        return found
    if is_crash and diagnosis.first_exception:
        cause = replace(cause, message=f"{cause.message} Its first error was: {diagnosis.first_exception}")
    if found and (is_crash or cause.code == "gate_failed"):
        return Problem(cause.code, f"{cause.message} From its log: {found.message}", f"{found.hint} {cause.hint}")
    return cause


def switch_error(
    kind: type[ClubError], variant: str, cause: Problem, outcome: str, details: Mapping[str, Any]
) -> ClubError:
    message = cause.message if cause.code == "interrupted" else f"{variant} failed. {cause.message}"
    return kind(cause.code, message, cause.hint, outcome=outcome, **details)
