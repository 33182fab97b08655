"""Signals during a switch. Ctrl-C takes effect only between effects, and a closed terminal not at all."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


class Interrupts:
    def __init__(self) -> None:
        self._held = 0
        self.has_arrived = False
        self._raised = False

    @contextmanager
    def handled(self) -> Iterator[None]:
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        earlier = {number: signal.signal(number, self._arrive) for number in (signal.SIGINT, signal.SIGTERM)}
        earlier[signal.SIGHUP] = signal.signal(signal.SIGHUP, signal.SIG_IGN)
        try:
            yield
        finally:
            for number, handler in earlier.items():
                # After one Ctrl-C the process is on its way out, and another must not cut its last words off.
                signal.signal(number, signal.SIG_IGN if self.has_arrived else handler)

    @contextmanager
    def held(self) -> Iterator[None]:
        """Docker finishes a call whose caller has gone, so an effect cut short could land after its undo."""
        self._held += 1
        try:
            yield
        finally:
            self._held -= 1
        if self.has_arrived:
            self._arrive()

    def ignore_from_now(self) -> None:
        """Once a switch is committing or being undone, the quickest way to a serving rig is to finish."""
        self._raised = True

    def _arrive(self, _number: int = 0, _frame: FrameType | None = None) -> None:
        self.has_arrived = True
        if not self._held and not self._raised:
            self._raised = True
            raise KeyboardInterrupt
