"""Compose's command line: the plugin or the standalone tool, 1.29 or later."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from club.base.paths import OVERRIDE_FILE
from club.errors import ClubError

PROJECT_LABEL = "com.docker.compose.project"
_LIMIT_S = 120


@dataclass(frozen=True)
class Compose:
    command: tuple[str, ...]
    version: str

    @classmethod
    def find(cls, chosen: str | None) -> "Compose":
        """`chosen` is COMPOSE_BIN."""
        try:
            candidates = [shlex.split(chosen)] if chosen else [["docker", "compose"], ["docker-compose"]]
        except ValueError:
            candidates = []
        if chosen and shutil.which(chosen):  # a path with spaces in it
            candidates = [[chosen]]
        for command in candidates:
            try:
                answer = subprocess.run([*command, "version", "--short"], capture_output=True, text=True, timeout=30)
            except (OSError, subprocess.TimeoutExpired):
                continue
            version = answer.stdout.strip().lstrip("v")
            if answer.returncode == 0 and not _too_old(version):
                return cls(tuple(command), version)
        if chosen:
            raise ClubError(
                "no_compose", f"COMPOSE_BIN ({chosen}) is not Compose 1.29 or later.", "Correct or unset it."
            )
        hint = "Install the docker-compose-plugin package (on Debian 12: docker-compose)."
        raise ClubError("no_compose", "Docker Compose 1.29 or later is not installed.", hint)

    def create(self, file: Path, endpoint: str, secrets: Mapping[str, str], keep_open: Sequence[int] = ()) -> None:
        """Creates the container without starting it. The project is named after the folder, as it would be by hand."""
        variables = {name: value for name, value in os.environ.items() if not name.startswith("COMPOSE_")}
        variables.pop("DOCKER_CONTEXT", None)
        override = file.with_name(OVERRIDE_FILE)
        files = ["-f", str(file), *(("-f", str(override)) if override.exists() else ())]
        try:
            answer = subprocess.run(
                [*self.command, "-p", file.parent.name, *files, "up", "--no-start"],
                env={**variables, **secrets, "DOCKER_HOST": endpoint},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_LIMIT_S,
                pass_fds=keep_open,
                start_new_session=True,  # Ctrl-C and a closed terminal must not cut it off halfway
            )
        except subprocess.TimeoutExpired:
            raise ClubError("compose_failed", f"Compose hung for {_LIMIT_S} s.", "See `docker info`.") from None
        if answer.returncode != 0:
            said = " ".join(answer.stderr.decode(errors="replace").strip().splitlines()[-4:])
            for secret in secrets.values():
                said = said.replace(secret, "(hidden)")
            raise ClubError("compose_failed", f"Compose could not create the container: {said}", "See `club render`.")


def _too_old(version: str) -> bool:
    # Some builds call themselves "dev", so only a number that is known to be too low counts.
    major, _, rest = version.partition(".")
    minor = rest.partition(".")[0]
    return major == "1" and minor.isdigit() and int(minor) < 29
