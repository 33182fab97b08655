"""Reads typed YAML files, with errors that name the file, the line and the key, and writes YAML.

Every scalar is read as text and converted by the type of its key, so `on`, `010` and `3.10` stay what was typed.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml
from msgspec import inspect

from club.base.files import read_text
from club.base.paths import is_built_in
from club.errors import BadInput, shorten, suggest

FORMAT = 1
MAX_DEPTH = 16
_INLINE_LIST_CHARS = 80

Keys = tuple[str | int, ...]
T = TypeVar("T")
_type_info: Callable[[type], inspect.Type] = cache(inspect.type_info)


def plain_key(key: str) -> str:
    return key.strip().lower().replace("-", "_")


@dataclass
class Document:
    path: Path
    data: Any = None
    lines: dict[Keys, int] = field(default_factory=dict)

    def where(self, *keys: str | int) -> str:
        line = self.lines.get(_plain(keys))
        return f"{self.path}, line {line}" if line else str(self.path)

    def error(self, keys: Keys, message: str, hint: str) -> BadInput:
        key = ".".join(map(str, keys))
        return BadInput("bad_file", f"{self.where(*keys)}: {key + ': ' if key else ''}{message}", hint)

    def convert(self, kind: type[T]) -> T:
        version = self.data.get("format", FORMAT) if isinstance(self.data, dict) else FORMAT
        if str(version) != str(FORMAT):
            raise self.error(("format",), f"this club reads format {FORMAT} only.", "Upgrade club.")
        return msgspec.convert(self._checked(self.data, _type_info(kind), ()), kind)

    def _checked(self, value: Any, kind: inspect.Type, keys: Keys) -> Any:
        match kind:
            case inspect.UnionType(types=types):
                nested = [option for option in types if isinstance(option, inspect.StructType)]
                return self._checked(value, nested[0] if nested and isinstance(value, dict) else types[0], keys)
            case inspect.StructType():
                return self._struct(self._mapping(value, keys), kind, keys)
            case inspect.DictType(value_type=inner):
                return {k: self._checked(v, inner, (*keys, k)) for k, v in self._mapping(value, keys).items()}
            case inspect.VarTupleType(item_type=inner):
                items = value.replace(",", " ").split() if isinstance(value, str) else value
                if not isinstance(items, list):
                    raise self.error(keys, "expected a list.", "Write it as [a, b].")
                return [self._checked(item, inner, (*keys, index)) for index, item in enumerate(items)]
            case inspect.AnyType():
                return value
        if not isinstance(value, str):
            raise self.error(keys, "expected a single value.", "Put it in quotes if it starts with [ or {.")
        return self._scalar(value, kind, keys)

    def _scalar(self, value: str, kind: inspect.Type, keys: Keys) -> Any:
        if isinstance(kind, inspect.LiteralType):
            if value.lower() not in kind.values:
                raise self.error(keys, f"{shorten(value)} is not known.", suggest(value, map(str, kind.values)))
            return value.lower()
        if isinstance(kind, inspect.BoolType):
            if value.lower() not in ("true", "false"):
                raise self.error(keys, f"{shorten(value)} is not valid.", "Give true or false.")
            return value.lower() == "true"
        if isinstance(kind, inspect.IntType):
            digits = value.replace("_", "")
            if not (digits.isascii() and digits.isdigit() and len(digits) < 19 and int(digits) >= (kind.ge or 0)):
                raise self.error(keys, f"{shorten(value)} is not valid.", f"Give a whole number from {kind.ge or 0}.")
            return int(digits)
        return value

    def _mapping(self, value: Any, keys: Keys) -> dict[str, Any]:
        if value in ("", None):
            return {}
        if not isinstance(value, dict):
            raise self.error(keys, "expected `key: value` lines.", "Check the indentation and the space after `:`.")
        return value

    def _struct(self, given: dict[str, Any], kind: inspect.StructType, keys: Keys) -> dict[str, Any]:
        fields = {known.name: known for known in kind.fields}
        checked = {}
        for key, value in given.items():
            if plain_key(key) not in fields:
                raise self.error((*keys, key), "unknown key.", suggest(key, fields))
            checked[plain_key(key)] = self._checked(value, fields[plain_key(key)].type, (*keys, key))
        for name, known in fields.items():
            if known.required and name not in checked:
                raise self.error(keys, f"the key `{name}` is missing.", "Add it.")
        return checked


def load(path: Path) -> Document:
    return parse(path.read_text(encoding="utf-8") if is_built_in(path) else read_text(path), path)


def parse(text: str, path: Path) -> Document:
    document = Document(path)
    # Events, unlike yaml.load, give line numbers and let depth be limited before it overflows the stack.
    events = yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    try:
        for event in events:
            if not isinstance(event, yaml.NodeEvent) or getattr(event, "value", None) == "":
                continue
            if document.data is not None:
                raise document.error((), "holds more than one document.", "Remove the second `---` line.")
            document.data = _build(event, events, document, ())
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise BadInput("bad_file", f"{path}, line {line}: not valid YAML: {error.problem}.", _fix_for(text)) from None
    except yaml.YAMLError:
        raise BadInput("bad_file", f"{path} holds a control character.", "Remove it, or escape it.") from None
    return document


def _fix_for(text: str) -> str:
    """Text that is pasted from a web page or a chat brings faults that are hard to see."""
    for number, line in enumerate(text.split("\n"), 1):
        if re.match(r"[ \w./-]*:?\xa0", line):
            return f"Line {number} has a no-break space. Type an ordinary space in its place."
        if line.startswith("```"):
            return "Delete the lines that start with ```."
    return "Indent with spaces, not tabs, and quote values that hold `: ` or start with a symbol."


def _build(event: Any, events: Iterator[Any], document: Document, keys: Keys) -> Any:
    document.lines.setdefault(_plain(keys), event.start_mark.line + 1)
    if isinstance(event, yaml.AliasEvent):
        raise document.error(keys, "aliases are not supported.", "Write the value out, or use `extends`.")
    if len(keys) > MAX_DEPTH:
        raise document.error(keys[:1], f"nested more than {MAX_DEPTH} deep.", "Flatten it.")
    if isinstance(event, yaml.ScalarEvent):
        return "" if not event.style and event.value in ("~", "null") else event.value
    if isinstance(event, yaml.SequenceStartEvent):
        items: list[Any] = []
        while not isinstance(item := next(events), yaml.SequenceEndEvent):
            items.append(_build(item, events, document, (*keys, len(items))))
        return items
    mapping = {}
    while not isinstance(key := next(events), yaml.MappingEndEvent):
        if not isinstance(key, yaml.ScalarEvent):
            raise document.error(keys, "a key must be plain text.", "Put values that hold { or [ in quotes.")
        here = (*keys, key.value)
        if _plain(here) in document.lines:
            raise document.error(here, "this key is given twice.", "Keep one.")
        document.lines[_plain(here)] = key.start_mark.line + 1 if key.start_mark else 0
        mapping[key.value] = _build(next(events), events, document, here)
    return mapping


def _plain(keys: Keys) -> Keys:
    return tuple(plain_key(key) if isinstance(key, str) else key for key in keys)


def dump(*documents: object) -> str:
    """In the order given, and so that club, Compose and kubectl all read the same text."""
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**30)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        """Other readers take more words for numbers and booleans than PyYAML does, such as 1e3 and y."""
        is_plain = re.fullmatch(r"(?![yYnN]\Z)[A-Za-z_/][\w./-]*", data, re.ASCII)
        is_block = "\n" in data.strip() and data.isascii()  # readers disagree about Unicode's line breaks
        return self.represent_scalar("tag:yaml.org,2002:str", data, None if is_plain else "|" if is_block else '"')

    def represent_items(self, items: list[Any]) -> yaml.SequenceNode:
        is_short = all(isinstance(item, str) for item in items) and len(", ".join(items)) <= _INLINE_LIST_CHARS
        are_numbers = all(type(item) is int for item in items)
        return self.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=is_short or are_numbers)


_Dumper.add_representer(str, _Dumper.represent_str)
_Dumper.add_representer(list, _Dumper.represent_items)
