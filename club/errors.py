"""Every failure that a user can meet, by exit code."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

_MOST_CHOICES = 8
_MOST_SUGGESTIONS = 3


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
    """The nearest valid spelling as a sentence. If nothing is near, the choices; of a long list, the nearest ones."""
    from difflib import get_close_matches

    choices = sorted(valid)
    word = word.lower()[:100]
    shortest_first = sorted((choice for choice in choices if choice.endswith("/" + word)), key=len)
    near = shortest_first[:_MOST_SUGGESTIONS] or get_close_matches(word, choices, n=1)
    if near:
        return f"Did you mean {' or '.join(near)}?"
    if len(choices) <= _MOST_CHOICES:
        return f"Choose from: {', '.join(choices)}."
    nearest = get_close_matches(word, choices, n=_MOST_SUGGESTIONS, cutoff=0)
    return f"The nearest of {len(choices)} choices are: {', '.join(nearest)}."


def shorten(text: str, limit: int = 60) -> str:
    """Somebody else's text, quoted and cut to fit in a message."""
    return repr(text if len(text) <= limit else text[:limit] + "...")


def missing_extra(extra: str, error: ImportError) -> ClubError:
    import sys
    from pathlib import Path

    source = f"'.[{extra}]'"
    if Path(sys.prefix, "pipx_metadata.json").exists():
        command = "pipx install --force '.[all]'"
    elif Path(sys.prefix, "uv-receipt.toml").exists():
        command = "uv tool install --force '.[all]'"
    else:
        command = f"{sys.executable} -m pip install {source}"
    return ClubError(
        "missing_extra",
        f"This needs club's `{extra}` extra ({error.name} is not installed).",
        f"Install club again with it, from where you got it (`.` is a checkout; a wheel's path works too): {command}",
    )


def system_error(failure: OSError) -> ClubError:
    message = f"{failure.filename or 'A file'}: {failure.strerror or failure}."
    return ClubError("system_error", message, "Check the path, its permissions and the disk space.")
