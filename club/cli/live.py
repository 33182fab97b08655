"""Progress on stderr: one line that keeps changing on a terminal, plain lines anywhere else."""

import shutil
import sys
import threading
import time

import click

from club.base.progress import Progress
from club.cli import output

GATE_COLOURS = {"pass": "green", "skip": "bright_black", "fail": "red", "inconclusive": "yellow"}
_TICK_S = 0.2
_QUIET_S = 1  # in a log, work that ends sooner than this needs no line of its own
_REPEAT_S = 10
_CLEAR_LINE = "\r\x1b[K"


class Live(Progress):
    """A thread draws the line, so a slow terminal never lengthens the time without a server."""

    def __init__(self, may_ask: bool = False) -> None:
        self.is_attended = may_ask and sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()
        self._on_terminal = output.is_terminal(sys.stderr)
        self._drawing = threading.Lock()
        self._ended = threading.Event()
        self._text, self._detail = "", ""
        self._since = self._next_line_at = 0.0

    def __enter__(self) -> "Live":
        threading.Thread(target=self._keep_drawing, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        with self._drawing:
            self._clear()

    def working(self, text: str, detail: str = "") -> None:
        if text != self._text:
            self._since = time.monotonic()
            self._next_line_at = self._since + _QUIET_S
        self._text, self._detail = text, detail

    def done(self, text: str) -> None:
        self._line(text, "  ok  ", fg="green")

    def note(self, text: str) -> None:
        self._line(text, "      ")

    def warn(self, text: str) -> None:
        self._line(text, "warning: ", fg="yellow")

    def gate(self, name: str, status: str, detail: str) -> None:
        self._line(f"{name:<7}{detail}", f"{status:<4}  ", fg=GATE_COLOURS[status])

    def confirm(self, question: str) -> bool:
        self.pause()
        return not self.is_attended or click.confirm(question, default=False, err=True)

    def heading(self, text: str) -> None:
        self._line("", f"\n{text}", bold=True)

    def pause(self) -> None:
        """Makes room for other output, until the next `working`."""
        with self._drawing:
            self._clear()

    def _line(self, text: str, label: str, **style: object) -> None:
        with self._drawing:
            self._clear()
            output.stderr(text, label, **style)

    def _clear(self) -> None:
        if self._on_terminal and self._text:
            output.write(sys.stderr, _CLEAR_LINE)
        self._text = ""

    def _keep_drawing(self) -> None:
        while not self._ended.wait(_TICK_S):
            with self._drawing:
                now = time.monotonic()
                line = output.printable(f" ...  {self._text} ({self._detail or f'{now - self._since:.0f} s'})")
                if self._text and self._on_terminal:
                    output.write(sys.stderr, _CLEAR_LINE + line[: shutil.get_terminal_size().columns - 1])
                elif self._text and now >= self._next_line_at:
                    self._next_line_at = now + _REPEAT_S
                    output.write(sys.stderr, line + "\n")
