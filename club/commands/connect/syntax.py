"""The file formats of clients. Each is edited by a library that keeps comments and layout, and read by another one."""

import json
import re
from collections.abc import Callable, Iterator, MutableMapping
from dataclasses import dataclass
from itertools import takewhile
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from club.engines.base import Json

if TYPE_CHECKING:
    from tomlkit import TOMLDocument

_BETWEEN_TOKENS = ("WHITESPACE", "LINE_COMMENT", "BLOCK_COMMENT")
_DEPTH = {"{": 1, "[": 1, "}": -1, "]": -1}
_STRING = r'"(?:[^"\\]|\\.)*"'
_STRING_OR_COMMENT = re.compile(rf"({_STRING})|//[^\n]*|/\*.*?(\*/|\Z)", re.DOTALL)
_STRING_OR_LAST_COMMA = re.compile(rf"({_STRING}|[\[{{]\s*,)|,(?=\s*[\]}}])")


@dataclass(frozen=True)
class Syntax:
    name: str
    parse: Callable[[str], Any]  # raises ValueError
    edit: Callable[[str, Json], str]  # sets these keys, and merges tables


def _parse_json(text: str) -> Any:
    return json.loads(text) if text.strip() else {}


def _parse_jsonc(text: str) -> Any:
    """JSON with comments and trailing commas. They become spaces, so that an error names the right line."""
    for pattern in (_STRING_OR_COMMENT, _STRING_OR_LAST_COMMA):
        text = pattern.sub(_blanked, text)
    return _parse_json(text)


def _blanked(found: re.Match[str]) -> str:
    is_open_comment = found[0].startswith("/*") and not found[2]
    return found[0] if found[1] or is_open_comment else re.sub(".", " ", found[0])


def _edit_json(text: str, keys: Json) -> str:
    """It uses json-five's tokens alone, since its parser refuses some valid strings, such as Windows paths."""
    if not _STRING_OR_COMMENT.sub(_blanked, text).strip():
        return "".join(f"{part}\n" for part in (text.rstrip(), json.dumps(keys, indent=2)) if part)
    for splice in sorted(_JsonText(text).splices(keys), reverse=True):
        text = text[: splice.start] + splice.text + text[splice.end :]
    return text


class _Splice(NamedTuple):
    start: int
    end: int
    text: str


class _JsonText:
    def __init__(self, text: str) -> None:
        from json5.tokenizer import tokenize

        self._text = text
        self._tokens = [token for token in tokenize(text) if token.type not in _BETWEEN_TOKENS]
        first_indent = re.search(r'^[ \t]+(?=")', text, re.MULTILINE)
        self._step = first_indent[0] if first_indent else "  "

    def splices(self, keys: Json, opening: int = 0, indent: str = "") -> Iterator[_Splice]:
        """For the object that starts at the token `opening`."""
        members, closing = self._members(opening)
        inner = indent + self._step
        added = []
        for key, value in keys.items():
            written = json.dumps(value, indent=self._step).replace("\n", f"\n{inner}")
            if key not in members:
                added.append(f"\n{inner}{json.dumps(key)}: {written}")
                continue
            first, last = members[key]
            if isinstance(value, dict) and self._tokens[first].value == "{":
                yield from self.splices(value, first, inner)
            else:
                yield _Splice(self._tokens[first].index, self._tokens[last].end, written)
        if added:
            yield self._appended(",".join(added), closing, indent)

    def _members(self, opening: int) -> tuple[dict[str, tuple[int, int]], int]:
        """The first and last token of each key's value, and the closing brace. Of two equal keys, the later counts."""
        members = {}
        place = opening + 1
        while self._tokens[place].value != "}":
            first = place + 2
            after = first
            depth = 0
            while depth or self._tokens[after].value not in (",", "}"):
                depth += _DEPTH.get(self._tokens[after].value, 0)
                after += 1
            members[json.loads(self._tokens[place].value)] = first, after - 1
            place = after + 1 if self._tokens[after].value == "," else after
        return members, place

    def _appended(self, members: str, closing: int, indent: str) -> _Splice:
        """A comment after the last member stays on its line, behind the new comma."""
        previous = self._tokens[closing - 1]
        end = self._tokens[closing].index
        comma = "" if previous.value in ("{", ",") else ","
        last_comma = "," if previous.value == "," else ""
        comments = self._text[previous.end : end].rstrip()
        return _Splice(previous.end, end, f"{comma}{comments}{members}{last_comma}\n{indent}")


def _edit_toml(text: str, keys: Json) -> str:
    """A key whose value is None is removed.

    New tables go to the end of the file. tomlkit would put one beside its parent's dotted keys, where its header
    captures the keys that follow.
    """
    import tomlkit

    document = tomlkit.parse(text if text.endswith("\n") or not text else f"{text}\n")
    new_keys = {key: value for key, value in keys.items() if key not in document and not isinstance(value, dict)}
    new_tables = _update_table(document, {key: keys[key] for key in keys if key not in new_keys}, is_inline=False)
    place = _end_of_top_keys(document)
    document.body[place:place] = tomlkit.parse(tomlkit.dumps(new_keys)).body
    return "\n".join(filter(None, (tomlkit.dumps(document), tomlkit.dumps(new_tables))))


def _end_of_top_keys(document: "TOMLDocument") -> int:
    """Where new keys go. tomlkit would put them between the first header and the comment above it."""
    from tomlkit.items import AoT, Table

    top = list(takewhile(lambda entry: not isinstance(entry[1], Table | AoT), document.body))
    return max((place + 1 for place, (key, _) in enumerate(top) if key), default=len(top))


def _update_table(target: MutableMapping[str, Any], keys: Json, *, is_inline: bool) -> Json:
    """Returns the tables that are still to be added."""
    import tomlkit
    from tomlkit.items import InlineTable

    new_tables: Json = {}
    for key, value in keys.items():
        if value is None:
            del target[key]
        elif not isinstance(value, dict):
            target[key] = value
        elif key in target:
            child = target[key]
            if within := _update_table(child, value, is_inline=is_inline or isinstance(child, InlineTable)):
                new_tables[key] = within
        elif is_inline:
            table = tomlkit.inline_table()
            _update_table(table, value, is_inline=True)
            target[key] = table
        else:
            new_tables[key] = value
    return new_tables


JSON = Syntax("JSON, which has no comments", _parse_json, _edit_json)
JSONC = Syntax("JSON", _parse_jsonc, _edit_json)
TOML = Syntax("TOML", lambda text: msgspec.toml.decode(text), _edit_toml)
