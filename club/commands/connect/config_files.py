"""Sets keys in a client's file. Nothing is written unless every other key would keep its value."""

import codecs
import itertools
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from club.base.files import MAX_CONFIG_BYTES, decode, replacing, sync
from club.base.paths import absolute
from club.commands.connect.syntax import Syntax
from club.engines.base import Json
from club.errors import BadInput

_MOVED_BY = {"~/.claude/": "CLAUDE_CONFIG_DIR", "~/.codex/": "CODEX_HOME", "~/.config/": "XDG_CONFIG_HOME"}
_BY_HAND = "leave out --write and add the lines by hand."


@dataclass(frozen=True)
class Written:
    backup: Path | None = None  # the earlier file, if that had to change
    replaced: tuple[str, ...] = ()  # the keys that had another value


@dataclass(frozen=True)
class ConfigFile:
    name: str  # as it is shown
    syntax: Syntax

    @classmethod
    def first_of(cls, names: tuple[str, ...], syntax: Syntax) -> "ConfigFile":
        """The first that exists, or else the last."""
        files = [cls(_located(name), syntax) for name in names]
        return next((file for file in files if os.path.exists(file.path)), files[-1])  # noqa: PTH110 - it never raises

    @property
    def path(self) -> Path:
        return absolute(self.name)

    def peek(self) -> Json:
        """Its values, or none if it cannot be read."""
        with suppress(BadInput):
            return self._parsed(self._text(self._read()))
        return {}

    def snippet(self, keys: Json) -> str:
        return self.syntax.edit("", _changes({}, keys))

    def write(self, keys: Json) -> Written:
        """Tables are merged, and a key whose value is None is removed."""
        before = self._read()
        text = self._text(before)
        values = self._parsed(text)
        if blocked := next(_not_tables(values, keys), None):
            message = f"{self.name} was not changed: its `{blocked}` is not a table of settings."
            raise BadInput("bad_file", message, f"Correct it, or {_BY_HAND}")
        changes = _changes(values, keys)
        if not changes:
            return Written()
        mark = codecs.BOM_UTF8 if before.startswith(codecs.BOM_UTF8) else b""
        after = mark + self._edited(text, changes, _merged(values, changes)).encode()
        try:
            backup = self._save(before, after)
        except OSError as error:
            message = f"{self.name} cannot be written, and was not changed: {error.strerror}."
            raise BadInput("unwritable_file", message, f"Put that right, or {_BY_HAND}") from None
        return Written(backup, tuple(differing(values, keys)))

    def _read(self) -> bytes:
        try:
            with self.path.open("rb") as file:
                raw = file.read(MAX_CONFIG_BYTES + 1)
        except FileNotFoundError:
            return b""
        except OSError as error:
            message = f"Cannot read {self.name}: {error.strerror}."
            raise BadInput("unreadable_file", message, f"Put that right, or {_BY_HAND}") from None
        if len(raw) > MAX_CONFIG_BYTES:
            message = f"{self.name} is over the limit of {MAX_CONFIG_BYTES:,} bytes."
            raise BadInput("file_too_large", message, _BY_HAND.capitalize())
        return raw

    def _text(self, raw: bytes) -> str:
        return decode(raw, self.path).text if raw else ""

    def _parsed(self, text: str) -> Json:
        try:
            values = self.syntax.parse(text)
            if not isinstance(values, dict):
                raise ValueError("it does not hold an object")
        except (ValueError, RecursionError) as error:
            message = f"{self.name} was not changed, as it cannot be read as {self.syntax.name}: {error}."
            raise BadInput("bad_file", message, f"Correct it, or {_BY_HAND}") from None
        return values

    def _edited(self, text: str, changes: Json, expected: Json) -> str:
        line_end = "\r\n" if text.count("\r\n") == text.count("\n") > 0 else "\n"
        with suppress(Exception):  # whatever the editor raises on a file that parses, the answer is the same
            edited = self.syntax.edit(text.replace(line_end, "\n"), changes).replace("\n", line_end)
            if _canonical(self.syntax.parse(edited)) == _canonical(expected):
                return edited
        message = f"{self.name} was not changed: club cannot edit it and be sure to keep your other settings."
        raise BadInput("unsafe_edit", message, _BY_HAND.capitalize())

    def _save(self, before: bytes, after: bytes) -> Path | None:
        """An existing file is rewritten in place, which keeps its mode, owner and links, once its copy is on disk."""
        if not self.path.exists():
            _create_private(self.path.resolve(), after)
            return None
        copies = (self.path.with_name(f"{self.path.name}.before-club-{number}") for number in itertools.count(1))
        backup = next(copy for copy in copies if not os.path.lexists(copy))
        os.close(os.open(self.path, os.O_WRONLY))  # a file that is read-only gets no copy
        _create_private(backup, before)
        try:
            _overwrite(self.path, after)
        except BaseException:  # such as a full disk; the old bytes need no new room
            _overwrite(self.path, before)
            raise
        return backup


def differing(values: Json, keys: Json) -> Iterator[str]:
    """The dotted names of the keys that `values` sets to something else."""
    return (name for name, _ in _differences(values, keys))


def _differences(values: Json, keys: Json) -> Iterator[tuple[str, object]]:
    """Each dotted name, with the value that is wanted there."""
    for key, wanted in keys.items():
        value = values.get(key)
        if isinstance(value, dict) and isinstance(wanted, dict):
            yield from ((f"{key}.{name}", inner) for name, inner in _differences(value, wanted))
        elif value is not None and value != wanted:
            yield key, wanted


def _located(name: str) -> str:
    for folder, variable in _MOVED_BY.items():
        if name.startswith(folder) and os.environ.get(variable):
            return str(Path(os.environ[variable], name.removeprefix(folder)))
    return name


def _not_tables(values: Json, keys: Json) -> Iterator[str]:
    return (name for name, wanted in _differences(values, keys) if isinstance(wanted, dict))


def _changes(values: Json, keys: Json) -> Json:
    """The part of `keys` that `values` does not have yet."""
    changes: Json = {}
    for key, wanted in keys.items():
        if isinstance(wanted, dict):
            if within := _changes(values.get(key) or {}, wanted):
                changes[key] = within
        elif values.get(key) != wanted:
            changes[key] = wanted
    return changes


def _merged(values: Json, changes: Json) -> Json:
    merged = dict(values)
    for key, value in changes.items():
        if value is None:
            del merged[key]
        else:
            merged[key] = _merged(values.get(key) or {}, value) if isinstance(value, dict) else value
    return merged


def _canonical(values: Json) -> str:
    """Unlike `==`, this tells true from 1, and takes NaN for itself."""
    return json.dumps(values, sort_keys=True, default=repr)


def _create_private(path: Path, content: bytes) -> None:
    with replacing(path) as scratch:
        scratch.touch(0o600)
        scratch.write_bytes(content)


def _overwrite(path: Path, content: bytes) -> None:
    with path.open("r+b") as file:
        file.write(content)
        file.truncate()
    sync(path)
