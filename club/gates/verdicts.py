"""A gate returns its evidence, or raises one of these."""

from dataclasses import dataclass
from typing import Literal

GateStatus = Literal["pass", "skip", "fail", "inconclusive"]


class NoPass(Exception):
    def __init__(self, detail: str, hint: str = "") -> None:
        super().__init__(detail)
        self.detail = detail
        self.hint = hint


@dataclass(frozen=True)
class PassWithWarning:
    detail: str
    warning: str  # with its fix


class Skip(NoPass):
    """The gate does not apply."""


class Fail(NoPass):
    """The server did the wrong thing."""


class Inconclusive(NoPass):
    """Nothing could be told, as when a client holds the only slot."""


@dataclass(frozen=True)
class GateResult:
    name: str
    status: GateStatus
    detail: str
    hint: str = ""  # the fix; after a pass, a warning with its fix
