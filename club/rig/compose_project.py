"""Which files, variables and project name Compose takes in a folder."""

import io
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from club.base.files import read_text
from club.base.paths import absolute
from club.errors import BadInput

# In the order of Compose 2 and later, and then in that of 1.29.
_NAMES = ("compose.yaml", "compose.yml", "docker-compose.yml", "docker-compose.yaml")
_OLD_NAMES = ("docker-compose.yml", "docker-compose.yaml", "compose.yml", "compose.yaml")
_OVERRIDE_NAMES = tuple(f"{stem}.override.{end}" for stem in ("compose", "docker-compose") for end in ("yml", "yaml"))
_OWN_VARIABLES = (
    *("COMPOSE_FILE", "COMPOSE_PATH_SEPARATOR", "COMPOSE_PROFILES", "COMPOSE_PROJECT_NAME"),
    *("COMPOSE_ENV_FILES", "COMPOSE_DISABLE_ENV_FILE"),
)


@dataclass(frozen=True)
class Project:
    folder: Path  # where Compose is run
    files: tuple[Path, ...]
    needs_file_flags: bool  # if not, Compose finds `files` by itself
    shell: Mapping[str, str] = field(repr=False)
    is_old: bool  # Compose 1.29

    @classmethod
    def at(cls, source: Path, shell: Mapping[str, str], is_old: bool) -> "Project":
        """`source` is a folder, or a file. One of the files that Compose takes in its folder stands for them all."""
        folder = source if source.is_dir() else source.parent
        listed = _listed_files(folder, shell, is_old)
        overrides = _first_of(folder, _OVERRIDE_NAMES)
        main = _first_of(folder, _OLD_NAMES if is_old else _NAMES)
        usual = listed or (main and main + overrides)
        if source == folder and not usual:  # Compose would go on to the folders above
            raise BadInput("bad_compose_file", f"{folder} has no compose file.", "Put it back, or name the file.")
        if source == folder or source.resolve() in [file.resolve() for file in usual]:
            return cls(folder, usual, needs_file_flags=False, shell=shell, is_old=is_old)
        if listed and source.name in _NAMES:
            message = f"COMPOSE_FILE makes Compose read {', '.join(map(str, listed))}, and not {source}."
            hint = "Give the folder to run what it lists, or add this file to COMPOSE_FILE."
            raise BadInput("bad_compose_file", message, hint)
        files = (source, *overrides) if source.name in _NAMES else (source,)
        return cls(folder, files, needs_file_flags=True, shell=shell, is_old=is_old)

    @classmethod
    def of_one_file(cls, file: Path, shell: Mapping[str, str], is_old: bool) -> "Project":
        """As with `-f FILE`."""
        return cls(file.parent, (file,), needs_file_flags=True, shell=shell, is_old=is_old)

    @property
    def variables(self) -> dict[str, str]:
        """The shell's, over those of the .env files. A file that lies elsewhere has its own .env."""
        folders = (self.files[0].parent, self.folder)
        found = [_variables(folder, self.shell, self.is_old) for folder in folders]
        return found[1] if self.is_old else found[0] | found[1]

    @property
    def old_name(self) -> str:
        """The project's name under Compose 1.29, whose `config` leaves it out."""
        name = self.variables.get("COMPOSE_PROJECT_NAME") or self.files[0].parent.resolve().name
        return re.sub("[^a-z0-9_-]", "", name.lower()).lstrip("-_")


def is_project(folder: Path) -> bool:
    """A COMPOSE_FILE in the shell that points elsewhere does not make every folder one."""
    listed = _listed_files(folder, os.environ, is_old=False)
    return bool(_first_of(folder, _NAMES)) or any(file.is_relative_to(folder) and file.is_file() for file in listed)


def variable_names(files: Sequence[Path]) -> set[str]:
    """Those that Compose may read for these files, the .env beside them, and the files that they name in turn."""
    names = set(_OWN_VARIABLES)
    waiting = [*files, *(file.with_name(".env") for file in files)]
    seen = set()
    while waiting:
        file = Path(os.path.realpath(waiting.pop()))
        if file in seen:
            continue
        seen.add(file)
        with suppress(BadInput, OSError):
            text = re.sub(r"(?m)^[ \t]*#.*", "", read_text(file) if file.is_file() else "").replace("$$", "")
            names.update(re.findall(r"\$\{?([A-Za-z_]\w*)", text))
            words = re.findall(r"[\w./-]+", text)
            waiting += [file.parent / word for word in words if word.endswith((".yml", ".yaml", ".env"))]
    return names


def _first_of(folder: Path, names: Sequence[str]) -> tuple[Path, ...]:
    return tuple(folder / name for name in names if (folder / name).exists())[:1]


def _listed_files(folder: Path, shell: Mapping[str, str], is_old: bool) -> tuple[Path, ...]:
    variables = _variables(folder, shell, is_old)
    names = variables.get("COMPOSE_FILE", "").split(variables.get("COMPOSE_PATH_SEPARATOR") or os.pathsep)
    return tuple(absolute(name, folder) for name in names if name)


def _variables(folder: Path, shell: Mapping[str, str], is_old: bool) -> dict[str, str]:
    from dotenv.main import resolve_variables
    from dotenv.parser import parse_stream

    names = [".env"]
    if not is_old and shell.get("COMPOSE_ENV_FILES"):
        names = shell["COMPOSE_ENV_FILES"].split(",")
    elif not is_old and shell.get("COMPOSE_DISABLE_ENV_FILE", "").lower() in ("1", "t", "true"):
        names = []
    found: dict[str, str | None] = {}
    for name in names:
        with suppress(BadInput):  # it is missing, or Compose will say what is wrong with it
            lines = parse_stream(io.StringIO(read_text(folder / name)))  # dotenv_values would log about odd lines
            found |= resolve_variables(((line.key, line.value) for line in lines if line.key), override=True)
    return {name: value for name, value in found.items() if value is not None} | dict(shell)
