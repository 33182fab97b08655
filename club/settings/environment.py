"""Environment variables, together with those of .env files."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from club.base.paths import Home, absolute
from club.base.secrets import environment_secrets
from club.errors import BadInput, shorten
from club.settings import values
from club.settings.club3090 import PIN_PREFIX
from club.settings.envfile import Variable, find_env_file, is_club3090_checkout, read_env_file


class Environment:
    def __init__(
        self,
        environ: Mapping[str, str],
        files: Sequence[Path] = (),
        checkout: Path | None = None,
        writable: Path = Path(".env"),
    ) -> None:
        """`files` come weakest first. `checkout` is club-3090's, if club runs in one."""
        self.of_process = dict(environ)
        self.files = [path.absolute() for path in files]
        self.checkout = checkout
        self.writable = writable  # the file that `--set-default` writes
        self.variables: dict[str, Variable] = {}
        # A higher rank wins. None is the process's own environment.
        self.ranks: dict[Path | None, int] = {path.absolute(): rank for rank, path in enumerate(files)}
        self.ranks[None] = len(files)
        self.repeated: list[Variable] = []
        for path in files:
            own: dict[str, Variable] = {}
            for variable in read_env_file(path):
                if own.setdefault(variable.name, variable).value != variable.value:
                    self.repeated.append(variable)
            self.variables |= own
        self.variables |= {name: Variable(name, value, f"environment, {name}") for name, value in environ.items()}

    @classmethod
    def here(cls, home: Home, env_file: Path | None = None) -> "Environment":
        named = _named_checkout()
        main = env_file or find_env_file() or (named / ".env" if named and (named / ".env").is_file() else None)
        nearby = (
            folder.absolute() for folder in (main and main.parent, Path()) if folder and is_club3090_checkout(folder)
        )
        checkout = named or next(nearby, None)
        # club-3090's setup writes a second file on WSL2, which only Compose reads there.
        second = checkout and checkout / "models/qwen3.6-27b/vllm/compose/.env"
        pins = home.config / "defaults.env"
        folder = absolute(os.environ.get("XDG_CONFIG_HOME") or "~/.config") / "club-3090"
        newer = folder / "club3090.env"  # where club-3090 has since moved its settings to
        optional = (pins, second, None if env_file else main, folder / "secrets.env", newer)
        files = [*(path for path in optional if path and path.is_file()), *([env_file] if env_file else [])]
        return cls(os.environ, files, checkout, env_file or (newer if newer in files else main or pins))

    def find(self, name: str) -> Variable | None:
        """An empty variable counts as unset, and still hides one in a file."""
        found = self.variables.get(name)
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
        return [found.value.strip() for name, found in self.variables.items() if name.startswith(PIN_PREFIX)]

    @property
    def secrets(self) -> list[str]:
        return environment_secrets({name: found.value for name, found in self.variables.items()})


def _named_checkout() -> Path | None:
    given = os.environ.get("CLUB3090_DIR", "").strip()
    if given and not is_club3090_checkout(absolute(given)):
        message = f"CLUB3090_DIR: {shorten(given, 200)} is not a checkout of club-3090."
        raise BadInput("bad_setting", message, "Name the folder that holds scripts/switch.sh, or unset it.")
    return absolute(given) if given else None
