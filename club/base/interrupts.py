"""Signals during a switch. Ctrl-C takes effect only between Docker calls, and a closed terminal is ignored."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


class Interrupts:
    def __init__(self, owns_process: bool = False) -> None:
        """The command line owns its process. It exits after one Ctrl-C, so a second must not cut its output off."""
        self.has_arrived = False
        self._owns_process = owns_process
        self._deferring = 0
        self._ignoring = False

    @contextmanager
    def handled(self) -> Iterator[None]:
        self._ignoring = self.has_arrived
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        previous = {number: signal.signal(number, self._on_signal) for number in (signal.SIGINT, signal.SIGTERM)}
        previous[signal.SIGHUP] = signal.signal(signal.SIGHUP, signal.SIG_IGN)
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, signal.SIG_IGN if self._owns_process and self.has_arrived else handler)

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """Docker finishes a call even if the caller has gone, so an interrupted call could land after its undo."""
        self._deferring += 1
        try:
            yield
        finally:
            self._deferring -= 1
        if self.has_arrived:
            self._on_signal()

    def ignore_from_now(self) -> None:
        """Once a switch is committing or being undone, the quickest way back to a working server is to finish."""
        self._ignoring = True

    def _on_signal(self, _number: int = 0, _frame: FrameType | None = None) -> None:
        self.has_arrived = True
        if not self._deferring and not self._ignoring:
            self._ignoring = True
            raise KeyboardInterrupt
