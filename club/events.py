"""What `Club(on_event=...)` reports while a command runs. Later releases may add kinds of event."""

from dataclasses import dataclass
from typing import Literal

StepName = Literal[
    "check",
    "create",
    "read_ahead",
    "drain",
    "save",
    "stop",
    "wake",
    "wait_for_vram",
    "start",
    "boot",
    "gates",
    "restore",
    "commit",
    "undo",
]


class Event:
    """The base class of all events."""


@dataclass(frozen=True)
class StepStarted(Event):
    """A switch or rollback has reached this step."""

    step: StepName


@dataclass(frozen=True)
class Working(Event):
    """What is going on now. It replaces the previous `Working` event, and can come many times a second."""

    text: str
    detail: str = ""  # the part that keeps changing, such as a countdown
    share: float | None = None  # how much of it is done, from 0 to 1, where that is known


@dataclass(frozen=True)
class Done(Event):
    text: str


@dataclass(frozen=True)
class Note(Event):
    text: str


@dataclass(frozen=True)
class Warned(Event):
    text: str


@dataclass(frozen=True)
class Heading(Event):
    """The demo has reached its next part."""

    text: str


@dataclass(frozen=True)
class GateFinished(Event):
    name: str
    status: str  # pass, skip, fail or inconclusive
    detail: str


@dataclass(frozen=True)
class Generated(Event):
    """A piece of the reply to `Club.ask`, or in a `Club.chat`."""

    channel: Literal["reasoning", "content"]
    text: str
