"""Settings from environment variables and from a .env file."""

import io
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from club.errors import BadInput, suggest
from club.files import read_text
from club.settings.overrides import Override
from club.settings.schema import FIELDS

PREFIX = "CLUB_"
_NOT_SETTINGS = ("CLUB_HOME", "CLUB_CACHE", "CLUB_DEBUG")
_SHORT_NAMES = {"MODEL_DIR": "model_dir", "PORT": "port", "BIND_HOST": "bind"}


@dataclass(frozen=True)
class Variable:
    name: str
    value: str
    source: str
    folder: Path = Path()


class Environment:
    def __init__(self, environ: Mapping[str, str], env_file: Path | None = None) -> None:
        self.variables = list(_read_env_file(env_file)) if env_file else []
        self.variables += [Variable(name, value, f"environment, {name}") for name, value in sorted(environ.items())]

    def get(self, name: str) -> str | None:
        return next((found.value for found in reversed(self.variables) if found.name == name), None) or None

    def overrides(self) -> list[Override]:
        """Weakest first. An empty variable counts as unset."""
        found = []
        for variable in self.variables:
            key = _SHORT_NAMES.get(variable.name) or _own_key(variable.name)
            if key in FIELDS and variable.value.strip():
                found.append(Override(key, variable.value, variable.source, variable.folder, shared=True))
        return found

    def warnings(self) -> list[str]:
        valid = [(PREFIX + key).lower() for key in FIELDS]
        return [
            f"{variable.source}: this is no setting of club's. {_in_capitals(suggest(variable.name, valid))}"
            for variable in self.variables
            if (key := _own_key(variable.name)) and key not in FIELDS and variable.name not in _NOT_SETTINGS
        ]


def _in_capitals(suggestion: str) -> str:
    start, prefix, name = suggestion.partition(PREFIX.lower())
    return start + (prefix + name).upper() if suggestion.endswith("?") else "`club show VARIANT` lists them."


def _own_key(name: str) -> str:
    return name.removeprefix(PREFIX).lower() if name.startswith(PREFIX) else ""


def find_env_file() -> Path | None:
    """Only a checkout's .env counts: another project's PORT must not move the server."""
    is_checkout = Path("switch.py").is_file() or Path("scripts/switch.sh").is_file()
    return Path(".env").absolute() if is_checkout and Path(".env").is_file() else None


def _read_env_file(path: Path) -> Iterator[Variable]:
    from dotenv.parser import parse_stream

    for binding in parse_stream(io.StringIO(read_text(path))):
        written = binding.original.string
        line = binding.original.line + written.count("\n", 0, len(written) - len(written.lstrip()))
        if binding.error or (binding.key and binding.value is None):
            raise BadInput("bad_file", f"{path}, line {line}: cannot be read.", "Write NAME=value, and close quotes.")
        if binding.key:
            name = binding.key.upper()
            yield Variable(name, binding.value or "", f"{path}, line {line}, {name}", path.absolute().parent)
