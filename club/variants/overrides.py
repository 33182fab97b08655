"""One value for one setting, and where it was given."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from club.base.paths import absolute
from club.base.yamlfile import Document, Keys, plain_key
from club.engines.settings import FIELDS
from club.errors import BadInput, shorten, suggest
from club.settings.values import Raw


@dataclass(frozen=True)
class Override:
    key: str
    raw: Raw
    source: str
    folder: Path = Path()  # what a relative path is relative to
    shared: bool = False  # given for every variant, so it may well concern the other engine

    def __post_init__(self) -> None:
        if self.key not in FIELDS:
            message = f"{self.source}: there is no setting {shorten(self.key)}."
            raise BadInput("unknown_setting", message, suggest(self.key, FIELDS))

    def value(self) -> Any:
        return self._value

    @cached_property
    def _value(self) -> Any:
        try:
            value = FIELDS[self.key].metadata["reader"](self.raw)
        except ValueError as expected:
            shown = "this value" if FIELDS[self.key].metadata["private"] else shorten(str(self.raw))
            raise BadInput("bad_setting", f"{self.source}: {self.key} cannot be {shown}.", str(expected)) from None
        return absolute(str(value), self.folder) if isinstance(value, Path) else value


def from_flags(assignments: tuple[str, ...]) -> list[Override]:
    found = []
    for assignment in assignments:
        key, equals, raw = assignment.partition("=")
        if not equals:
            raise BadInput("bad_setting", f"--set {shorten(key)} has no value.", "Write --set key=value.")
        found.append(Override(plain_key(key), raw, "--set"))
    return found


def from_document(document: Document, keys: Keys, settings: dict[str, Raw], shared: bool = False) -> list[Override]:
    return [
        Override(plain_key(key), raw, document.where(*keys, key), document.path.parent, shared)
        for key, raw in settings.items()
    ]
