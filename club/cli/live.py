"""Shows progress events on stderr: one changing line on a terminal, and plain lines anywhere else."""

import sys
import threading
import time
from typing import TYPE_CHECKING

import click

from club import events
from club.cli import layout, output

if TYPE_CHECKING:
    import rich.live
    from rich.text import Text

GATE_COLOURS = {"pass": "green", "skip": "bright_black", "fail": "red", "inconclusive": "yellow"}
_TICK_S = 0.2
_QUIET_S = 1  # in a log, work that ends sooner than this needs no line of its own
_REPEAT_S = 10


def gate_label(gate: events.GateFinished) -> str:
    return f"{gate.status:<4}  {gate.name:<6} "


class _WorkingLine:
    """A thread draws it, so a slow terminal never lengthens the downtime of a switch."""

    def __init__(self) -> None:
        self._event: events.Working | None = None
        self._since = 0.0

    def show(self, event: events.Working) -> None:
        if self._event is None or event.text != self._event.text:
            self._since = time.monotonic()
        self._event = event

    def clear(self) -> None:
        self._event = None

    def _text(self) -> str:
        event = self._event
        if event is None:
            return ""
        return output.printable(f" ...  {event.text} ({event.detail or f'{time.monotonic() - self._since:.0f} s'})")


class _TerminalLine(_WorkingLine):
    _live: "rich.live.Live | None" = None

    def show(self, event: events.Working) -> None:
        import rich.live

        super().show(event)
        if self._live is None:
            self._live = rich.live.Live(
                console=layout.console(sys.stderr),
                get_renderable=self._render,
                refresh_per_second=1 / _TICK_S,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._live.start()

    def clear(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None
        super().clear()

    def _render(self) -> "Text":
        from rich.text import Text

        return Text(self._text(), no_wrap=True, overflow="ellipsis")


class _LogLine(_WorkingLine):
    _thread: threading.Thread | None = None

    def show(self, event: events.Working) -> None:
        super().show(event)
        if self._thread is None:
            self._thread = threading.Thread(target=self._keep_logging, daemon=True)
            self._thread.start()

    def clear(self) -> None:
        self._thread = None
        super().clear()

    def _keep_logging(self) -> None:
        logged_at = 0.0
        while self._thread is threading.current_thread():
            now = time.monotonic()
            is_due = now - self._since >= _QUIET_S and (logged_at < self._since or now - logged_at >= _REPEAT_S)
            if is_due and (text := self._text()):
                output.write(sys.stderr, text + "\n")
                logged_at = now
            time.sleep(_TICK_S)


class Live:
    def __init__(self) -> None:
        self._line = _TerminalLine() if output.is_terminal(sys.stderr) else _LogLine()

    def __call__(self, event: events.Event) -> None:
        if isinstance(event, events.Working):
            self._line.show(event)
        elif not isinstance(event, events.StepStarted):
            self.clear()
            self.print(event)

    def print(self, event: events.Event) -> None:
        match event:
            case events.Done(text):
                output.stderr(text, "  ok  ", fg="green")
            case events.Note(text):
                output.stderr(text, "      ")
            case events.Warned(text):
                output.warn(text)
            case events.Heading(text):
                output.stderr("", f"\n{text}", bold=True)
            case events.GateFinished():
                output.stderr(event.detail, gate_label(event), fg=GATE_COLOURS[event.status])

    def confirm(self, question: str, default: bool) -> bool:
        self.clear()
        return click.confirm(output.printable(question), default=default, err=True)

    def clear(self) -> None:
        self._line.clear()
