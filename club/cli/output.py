"""Results on stdout, everything else on stderr. No text from outside can control the terminal or stop a switch."""

import errno
import io
import os
import re
import stat
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, TextIO

import click

from club.cli.wrapping import wrap
from club.errors import ClubError, Refused

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

    from club.results import GateResult

# Control characters except tab and newline, and the marks that reorder a line.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_stdout_errors: list[OSError] = []


def printable(text: str) -> str:
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def write(stream: TextIO | None, text: str) -> None:
    """Never raises. If the terminal or the pipe is gone, the work goes on; see `take_write_error` for the rest."""
    if stream is None:
        return
    try:
        try:
            stream.write(text)
        except UnicodeEncodeError:
            stream.write(text.encode(stream.encoding, "backslashreplace").decode(stream.encoding))
        stream.flush()
    except OSError as error:
        is_device = stat.S_ISCHR(os.fstat(stream.fileno()).st_mode)
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        is_closed = error.errno in (errno.EPIPE, errno.ECONNRESET) or (error.errno == errno.EIO and is_device)
        if stream is sys.stdout and not is_closed:
            _stdout_errors.append(error)


def take_write_error() -> ClubError | None:
    """Whether output that somebody wanted was lost, as on a full disk."""
    if not _stdout_errors:
        return None
    message = f"The output could not be written: {_stdout_errors.pop().strerror}."
    return ClubError("output_lost", message, "Free some space, or send it elsewhere.")


def document(text: str) -> None:
    """A file's content, on stdout. Whatever the locale, the programs that read it expect UTF-8."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    write(sys.stdout, text)


def is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty() and os.environ.get("TERM") != "dumb"


def styled(stream: TextIO | None, text: str, **style: Any) -> str:
    text = printable(text)
    return click.style(text, **style) if style and is_terminal(stream) and not os.environ.get("NO_COLOR") else text


def width_of(stream: TextIO | None) -> int | None:
    """None for a pipe or a file, where lines stay whole."""
    if (columns := os.environ.get("COLUMNS", "")).isdecimal():
        return int(columns) or None
    return os.get_terminal_size(stream.fileno()).columns or None if stream and is_terminal(stream) else None


def _fitted(stream: TextIO | None, text: str, label: str = "") -> str:
    """To follow `label`. Later lines are indented as far as that reaches."""
    text = printable(text)
    if not (width := width_of(stream)):
        return text
    margin = len(label.rpartition("\n")[2])
    return ("\n" + " " * margin).join(wrap(text, width, margin))


def stdout(text: str = "", label: str = "", **style: Any) -> None:
    """Lines for a person to read. If there is a label, only that is styled."""
    text = _fitted(sys.stdout, text, label)
    line = styled(sys.stdout, label, **style) + text if label.strip() else styled(sys.stdout, label + text, **style)
    write(sys.stdout, line + "\n")


def verbatim(text: str, end: str = "\n", **style: Any) -> None:
    """Code, or a model's words, in which no line break may be added."""
    write(sys.stdout, styled(sys.stdout, text, **style) + end)


def stderr(text: str, label: str = "", **style: Any) -> None:
    """Only the label is in colour."""
    shown = styled(sys.stderr, label if text else _fitted(sys.stderr, label), **style)
    write(sys.stderr, shown + _fitted(sys.stderr, text, label) + "\n")


def warn(text: str) -> None:
    stderr(text, "warning: ", fg="yellow")


def gate_warnings(results: Iterable["GateResult"]) -> None:
    for gate in results:
        if gate.status == "pass" and gate.hint:
            stderr(gate.hint, "\nWARNING: ", fg="yellow", bold=True)


def result(
    as_json: bool, data: "Mapping[str, Any] | DataclassInstance", as_text: Callable[[], None] = lambda: None
) -> None:
    if as_json:
        _json({"ok": True, **(data if isinstance(data, Mapping) else asdict(data))})
    else:
        as_text()


def failure(error: ClubError, as_json: bool) -> None:
    if as_json:
        _json({"ok": False, "error": asdict(error.problem), **error.details})
        if take_write_error() is None:
            return
    details = error.details
    listed = details.get("problems") if isinstance(error, Refused) else None
    for problem in listed or [asdict(error.problem)]:
        stderr(problem["message"], "error: ", fg="red", bold=True)
        if problem["hint"]:
            stderr(problem["hint"], "  fix: ", bold=True)
    for line in details.get("log_lines", ()):
        stderr(line, "  | ", dim=True)
    if details.get("log"):
        stderr(details["log"], "  full log: ", dim=True)
    if "outcome" in details or isinstance(error, Refused):
        stderr(details.get("outcome", "Nothing was stopped."))


def _json(data: Mapping[str, Any]) -> None:
    import json

    write(sys.stdout, json.dumps(data, indent=2, default=str) + "\n")
