"""Where club's own data, and the user's config, state and cache, live."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

COMPOSE_FILE = "compose.yaml"
OVERRIDE_FILE = "compose.override.yaml"  # Compose reads it by itself, when run by hand in the same folder
COPIES_FOLDER = "files"  # in a stack's folder: its own copies of the small files that it mounts
SLOTS_FOLDER = "slots"  # in a stack's folder: where the engine writes and reads conversations, for keep_cache
SAVED_FILE = "saved.yaml"


@cache
def built_in(folder: str) -> Path:
    """`models`, `templates` or `grammars`: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parents[1]
    return (package / "_data" if (package / "_data").is_dir() else package.parent) / folder


def is_built_in(path: Path) -> bool:
    return any(path.is_relative_to(built_in(folder)) for folder in ("models", "templates", "grammars"))


def own_command() -> list[str]:
    """Runs club in another process. `python -m` would import from the working folder before club can stop it."""
    return [sys.executable, str(Path(__file__).parents[1] / "__main__.py")]


def absolute(path: str, relative_to: Path = Path()) -> Path:
    # os.path leaves an unknown ~user alone where pathlib raises, and keeps symbolic links as typed.
    return Path(os.path.abspath(relative_to / os.path.expanduser(path)))  # noqa: PTH100, PTH111


@dataclass(frozen=True)
class Home:
    config: Path
    state: Path
    cache: Path
    data: Path

    @classmethod
    def locate(cls, environ: Mapping[str, str] = os.environ) -> "Home":
        from platformdirs.unix import Unix

        xdg = Unix("club")
        moved = absolute(environ["CLUB_HOME"]) if environ.get("CLUB_HOME") else None
        return cls(
            config=moved / "config" if moved else xdg.user_config_path,
            state=moved / "state" if moved else xdg.user_state_path,
            cache=absolute(environ["CLUB_CACHE"]) if environ.get("CLUB_CACHE") else xdg.user_cache_path,
            data=xdg.user_data_path,
        )

    @property
    def label(self) -> str:
        """Marks this home's containers, so that two homes never touch each other's."""
        from hashlib import sha256

        return sha256(os.fsencode(self.state.resolve())).hexdigest()[:12]
