"""How a command reports progress and asks questions, without knowing who listens."""

from collections.abc import Callable
from contextlib import suppress

from club import events
from club.base.secrets import Secrets

Confirm = Callable[[str, bool], bool]  # takes the question, and the answer to suggest


class Progress:
    def __init__(
        self, on_event: Callable[[events.Event], object] | None = None, confirm: Confirm | None = None
    ) -> None:
        self._on_event = on_event
        self._confirm = confirm
        self.secrets = Secrets()  # all that the command has come across

    def emit(self, event: events.Event) -> None:
        if self._on_event:
            with suppress(Exception):  # a broken listener must not stop a switch halfway
                self._on_event(event if isinstance(event, events.Generated) else self.secrets.hide_in(event))

    def step(self, name: events.StepName) -> None:
        self.emit(events.StepStarted(name))

    def working(self, text: str, detail: str = "", share: float | None = None) -> None:
        self.emit(events.Working(text, detail, share))

    def done(self, text: str) -> None:
        self.emit(events.Done(text))

    def note(self, text: str) -> None:
        self.emit(events.Note(text))

    def warn(self, text: str) -> None:
        self.emit(events.Warned(text))

    @property
    def can_ask(self) -> bool:
        return self._confirm is not None

    def confirm(self, question: str, default: bool, if_unattended: bool) -> bool:
        return self._confirm(self.secrets.hide(question), default) if self._confirm else if_unattended


def amount(size: float) -> str:
    """Bytes, as people read them."""
    if size >= 1e9:
        return f"{size / 1e9:.1f} GB"
    if size >= 1e6:
        return f"{size / 1e6:.0f} MB"
    return f"{size / 1e3:.0f} kB"


def duration(seconds: float) -> str:
    if seconds >= 5400:
        return f"{seconds / 3600:.1f} h"
    if seconds >= 90:
        return f"{seconds / 60:.0f} min"
    return f"{seconds:.0f} s"
