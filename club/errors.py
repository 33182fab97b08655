"""Every failure that a user can meet, by exit code."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any


@dataclass(frozen=True)
class Problem:
    """One cause and its fix. `code` is stable, for scripts."""

    code: str
    message: str
    hint: str


class ClubError(Exception):
    """`details` become further keys of the JSON output."""

    exit_code = 1

    def __init__(self, code: str, message: str, hint: str, **details: Any) -> None:
        super().__init__(message)
        self.problem = Problem(code, message, hint)
        self.details = details


class BadInput(ClubError):
    exit_code = 2


class Refused(ClubError):
    """Nothing was stopped: what was serving still serves."""

    exit_code = 3

    @classmethod
    def because(cls, problems: Sequence[Problem]) -> "Refused":
        return cls(
            problems[0].code if len(problems) == 1 else "preflight",
            " ".join(problem.message for problem in problems),
            " ".join(problem.hint for problem in problems),
            problems=[asdict(problem) for problem in problems],
        )


class RolledBack(ClubError):
    """The new stack failed, and the previous one serves again."""

    exit_code = 4


class NothingServes(ClubError):
    exit_code = 5


class Interrupted(ClubError):
    exit_code = 130


def suggest(word: str, valid: Iterable[str]) -> str:
    """The nearest valid spelling as a sentence, or the whole choice when nothing is near."""
    from difflib import get_close_matches

    choices = sorted(valid)
    word = word.lower()[:100]
    near = [choice for choice in choices if choice.endswith("/" + word)] or get_close_matches(word, choices, n=1)
    if near:
        return f"Did you mean {' or '.join(near)}?"
    return f"Choose from: {', '.join(choices[:40])}."


def shorten(text: str, limit: int = 60) -> str:
    """Somebody else's text, quoted and cut to fit in a message."""
    return repr(text if len(text) <= limit else text[:limit] + "...")


def missing_extra(extra: str, error: ImportError) -> ClubError:
    return ClubError(
        "missing_extra",
        f"This needs club's `{extra}` extra ({error.name} is not installed).",
        f"Install club again with it: in the checkout, pip install '.[{extra}]'",
    )
