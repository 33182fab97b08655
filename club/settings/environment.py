"""Settings from environment variables and from .env files."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from club.errors import BadInput, shorten, suggest
from club.paths import Home, absolute
from club.settings import values
from club.settings.envfile import Variable, find_env_file, is_originals, read_env_file
from club.settings.original import FOR_THE_TOOL, PIN_PREFIX, Unsupported, Variables
from club.settings.overrides import Override
from club.settings.schema import FIELDS

PREFIX = "CLUB_"
_NOT_SETTINGS = ("CLUB_HOME", "CLUB_CACHE", "CLUB_DEBUG", "CLUB_GATEWAY_KEY")


class Environment:
    def __init__(
        self,
        environ: Mapping[str, str],
        files: Sequence[Path] = (),
        checkout: Path | None = None,
        writable: Path = Path(".env"),
    ) -> None:
        """`files` come weakest first. `checkout` is club-3090's, if club runs in one."""
        self.checkout = checkout
        self.writable = writable  # the file that `--set-default` writes
        self._by_name: dict[str, Variable] = {}
        self._ranks: dict[Path | None, int] = {path.absolute(): rank for rank, path in enumerate(files)}
        self._ranks[None] = len(files)
        self._repeated: list[Variable] = []
        for path in files:
            own: dict[str, Variable] = {}
            for variable in read_env_file(path):
                if own.setdefault(variable.name, variable).value != variable.value:
                    self._repeated.append(variable)
            self._by_name |= own
        self._by_name |= {name: Variable(name, value, f"environment, {name}") for name, value in environ.items()}
        self._own = [found for name, found in sorted(self._by_name.items()) if name.startswith(PREFIX)]

    @classmethod
    def here(cls, home: Home, env_file: Path | None = None) -> "Environment":
        main = env_file or find_env_file()
        checkout = next(
            (folder.absolute() for folder in (main and main.parent, Path()) if folder and is_originals(folder)), None
        )
        # club-3090's setup writes a second file on WSL2, which only Compose reads there.
        second = checkout and checkout / "models/qwen3.6-27b/vllm/compose/.env"
        pins = home.config / "defaults.env"
        optional = [path for path in (pins, second) if path and path.is_file()]
        return cls(os.environ, [*optional, *([main] if main else [])], checkout, main or pins)

    def find(self, name: str) -> Variable | None:
        """An empty variable counts as unset, and still hides one in a file."""
        found = self._by_name.get(name)
        return found if found and found.value.strip() else None

    def get(self, name: str) -> str | None:
        found = self.find(name)
        return found.value.strip() if found else None

    def is_on(self, name: str) -> bool:
        found = self.find(name)
        try:
            return found is not None and values.on_off(found.value)
        except ValueError:
            raise BadInput(
                "bad_setting", f"{found and found.source}: cannot be {shorten(self.get(name) or '')}.", "Give 1 or 0."
            ) from None

    @property
    def is_wsl(self) -> bool:
        return self.find("WSL_DISTRO_NAME") is not None or "microsoft" in os.uname().release.lower()

    @property
    def pins(self) -> list[str]:
        return [found.value.strip() for name, found in self._by_name.items() if name.startswith(PIN_PREFIX)]

    @property
    def secrets(self) -> list[str]:
        return [found.value.strip() for name, found in self._by_name.items() if values.SECRET_NAME.search(name)]

    def overrides(self, originals: Variables) -> tuple[list[Override], list[str]]:
        """Weakest first, and a warning for each of club-3090's variables that has no effect."""
        ranked, warnings = [], []
        for name, sets in originals.items():
            variable = self.find(name)
            try:
                raw = sets.translate(variable.value) if variable else None
            except Unsupported as instead:
                warnings.append(f"{variable and variable.source}: this has no effect. {instead}")
                continue
            if variable and raw is not None:
                ranked.append(
                    (-1 if sets.is_weak else self._ranks[variable.file], self._override(sets.key, raw, variable))
                )
        for variable in self._own:
            if _own_key(variable.name) in FIELDS and variable.value.strip():
                override = self._override(_own_key(variable.name), variable.value, variable)
                ranked.append((self._ranks[variable.file], override))
        return [override for _, override in sorted(ranked, key=lambda pair: pair[0])], warnings

    def _override(self, key: str, raw: str, variable: Variable) -> Override:
        folder = variable.file.parent if variable.file else Path()
        if variable.name == "MODEL_DIR" and self.checkout and not absolute(raw.strip(), folder).is_dir():
            # club-3090 takes a relative one from the folder of its compose file.
            composes = sorted(self.checkout.glob("models/*/*/compose/*/*"))
            folder = next((start for start in composes if absolute(raw.strip(), start).is_dir()), folder)
        return Override(key, raw, variable.source, folder, shared=True)

    def unused_in_files(self, originals: Collection[str]) -> list[str]:
        """The shell is full of other programs' variables, but all that is in a .env file is meant for the rig."""
        in_files = [found for found in self._by_name.values() if found.file and found.value.strip()]
        unused = [
            found
            for found in in_files
            if not (found.name in originals or FOR_THE_TOOL.fullmatch(found.name))
            and (found.name in _NOT_SETTINGS or not found.name.startswith(PREFIX))
        ]
        names = {file: ", ".join(found.name for found in unused if found.file == file) for file in self._ranks}
        hint = "Check the spelling; CLUB_ENV passes variables on to the engine."
        warnings = [f"{file}: no effect, in a .env file: {listed}. {hint}" for file, listed in names.items() if listed]
        literal = [
            found for found in in_files if re.search(r"\$\{|^[\u2018\u201c]", found.value) and found not in unused
        ]
        return warnings + [
            f"{found.source}: variables and curly quotes are taken as they are written." for found in literal
        ]

    def warnings(self) -> list[str]:
        valid = [(PREFIX + key).lower() for key in FIELDS]
        return [
            f"{variable.source}: this is no setting of club's. {_in_capitals(suggest(variable.name, valid))}"
            for variable in self._own
            if _own_key(variable.name) not in FIELDS and variable.name not in _NOT_SETTINGS
        ] + [f"{variable.source}: this is given twice, and the first counts." for variable in self._repeated]


def _in_capitals(suggestion: str) -> str:
    start, prefix, name = suggestion.partition(PREFIX.lower())
    return start + (prefix + name).upper() if suggestion.endswith("?") else "`club show VARIANT` lists them."


def _own_key(name: str) -> str:
    return name.removeprefix(PREFIX).lower()
