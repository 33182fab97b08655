"""Reads llama-swap's config file, and fills in its macros."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import yaml

from club.base.files import read_text
from club.base.secrets import is_secret_name
from club.errors import BadInput
from club.settings.environment import Environment

_MAX_TEXT_CHARS = 1 << 16  # macros can double a text with each step
_MOST_ITEMS = 500  # of models, of macros, and in a model's lists
_NULLS = ("", "~", "null")


class ModelEntry(msgspec.Struct):
    """The keys that club reads."""

    cmd: str = ""
    name: str = ""
    description: str = ""
    ttl: str = "-1"
    aliases: list[str] = []
    env: list[str] = []
    macros: dict[str, str] = {}


class _Group(msgspec.Struct):
    persistent: str = "false"
    members: list[str] = []


class _File(msgspec.Struct):
    models: dict[str, Any] = {}
    macros: dict[str, str] = {}
    global_ttl: str = msgspec.field(default="0", name="globalTTL")
    start_port: str = msgspec.field(default="5800", name="startPort")
    boot_timeout: str = msgspec.field(default="120", name="healthCheckTimeout")


class _Loader(yaml.BaseLoader):
    """Every scalar stays text. Unlike club's own files, these often share keys through anchors and `<<`."""

    def construct_scalar(self, node: Any) -> Any:
        text = super().construct_scalar(node)
        text.encode()  # raises for an escape that stands for half a character
        return text

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        own = super().construct_mapping(node, deep=True)
        shared = own.pop("<<", [])
        for mapping in shared if isinstance(shared, list) else [shared]:
            own = mapping | own if isinstance(mapping, dict) else own
        return own


@dataclass(frozen=True)
class Config:
    path: Path
    file: _File
    groups: list[_Group]
    other_keys: list[str]  # at the top of the file
    environment: Environment

    @classmethod
    def load(cls, path: Path, environment: Environment) -> "Config":
        try:
            data = _without_nulls(yaml.load(read_text(path), _Loader))
            file = msgspec.convert(data, _File)
            groups = _under(data, "groups") or _under(data, "routing", "router", "settings", "groups")
            read_groups = [msgspec.convert(_without_nulls(group), _Group) for group in groups.values()]
        except (yaml.YAMLError, msgspec.ValidationError, RecursionError, ValueError, OverflowError) as error:
            message = f"{path} is not a valid config of llama-swap: {_cause(error)}."
            raise BadInput("bad_file", message, "Correct it, so that llama-swap itself would start.") from None
        if max(len(file.models), len(file.macros)) > _MOST_ITEMS:
            raise BadInput("file_too_large", f"{path} has over {_MOST_ITEMS} models or macros.", "Split it.")
        return cls(path, file, read_groups, _unread_keys(data, _File), environment)

    def is_persistent(self, model: str) -> bool:
        return any(model in group.members and group.persistent.lower() == "true" for group in self.groups)

    def entry(self, model: str) -> tuple[ModelEntry, list[str]]:
        """With its macros filled in, and the keys that club does not read. Raises BadInput."""
        data = _without_nulls(self.file.models[model])
        try:
            entry = msgspec.convert(data, ModelEntry)
        except msgspec.ValidationError as error:
            raise BadInput("bad_file", f"Its entry is not valid: {_cause(error)}.", "") from None
        if max(len(entry.macros), len(entry.aliases), len(entry.env)) > _MOST_ITEMS:
            raise BadInput("file_too_large", f"It has over {_MOST_ITEMS} macros, aliases or variables.", "")
        macros = {"MODEL_ID": model} | self.file.macros | entry.macros
        filled = ModelEntry(
            cmd=self.filled(_without_comments(entry.cmd), macros),
            name=self.filled(entry.name, macros),
            description=self.filled(entry.description, macros),
            ttl=self.filled(entry.ttl, macros),
            aliases=[self.filled(alias, macros) for alias in entry.aliases],
            env=[self.filled(pair, macros) for pair in entry.env],
        )
        return filled, _unread_keys(data, ModelEntry)

    def filled(self, text: str, macros: Mapping[str, str] | None = None) -> str:
        """A macro may use those before it. One that is unknown, or names a secret, stays as it is."""
        for name, value in reversed(list((self.file.macros if macros is None else macros).items())):
            if "${" not in text:
                break
            if len(text) + text.count(f"${{{name}}}") * len(value) > _MAX_TEXT_CHARS:
                raise BadInput("file_too_large", f"Its macros give over {_MAX_TEXT_CHARS:,} characters.", "")
            text = text.replace(f"${{{name}}}", value)
        return re.sub(r"\$\{env\.(\w+)\}", self._variable, text)

    def _variable(self, macro: re.Match[str]) -> str:
        return macro[0] if is_secret_name(macro[1]) else self.environment.of_process.get(macro[1], macro[0])


def _without_comments(command: str) -> str:
    return re.sub(r"(?m)^[ \t]*#.*$|\\[ \t]*$", "", command)


def _without_nulls(data: Any) -> Any:
    return {key: value for key, value in data.items() if value not in _NULLS} if isinstance(data, dict) else data


def _under(data: Any, *keys: str) -> dict[str, Any]:
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data if isinstance(data, dict) else {}


def _unread_keys(data: Mapping[str, Any], kind: type[msgspec.Struct]) -> list[str]:
    return [key for key in data if key not in kind.__struct_encode_fields__]


def _cause(error: Exception) -> str:
    """Without the text around it, which may hold a key."""
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        return f"line {error.problem_mark.line + 1}: {error.problem}"
    if isinstance(error, msgspec.ValidationError):
        return str(error).replace("$.", "")
    return "it is nested too deeply" if isinstance(error, RecursionError) else "it holds an invalid character"
