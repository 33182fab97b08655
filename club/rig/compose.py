"""Compose's command line: the plugin or the standalone tool, 1.29 or later."""

import json
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from club.base.files import read_text
from club.base.paths import OVERRIDE_FILE
from club.errors import BadInput, ClubError

PROJECT_LABEL = "com.docker.compose.project"
_LIMIT_S = 120
_NESTED_DEFAULT = re.compile(r"^[^#\n]*?(?<!\$)\$\{\w+:?[-+?][^}\n$]{0,200}\$\{", re.MULTILINE)
_NEEDS_NEWER = ("Invalid interpolation format", "Unsupported config option", "does not match any of the regexes")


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

    def config(self, file: Path, variables: Mapping[str, str]) -> dict[str, Any]:
        """The file as Compose resolves it, with `$` written as `$$`. It needs no Docker engine."""
        is_old = self.version.startswith("1.")
        if is_old and file.is_file() and _NESTED_DEFAULT.search(read_text(file)):  # 1.29 can misread these silently
            raise self._too_old_for(file, "it has nested defaults, as in ${A:-${B}}")
        options = ["config"] if is_old else ["--profile", "*", "config", "--format", "json"]
        try:
            answer = subprocess.run(
                [*self.command, "-f", str(file), *options],
                env={name: value for name, value in variables.items() if not name.startswith("COMPOSE_")},
                cwd=file.parent if file.is_file() else None,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_LIMIT_S,
            )
        except subprocess.TimeoutExpired:
            raise BadInput("bad_compose_file", f"Compose hung on {file}.", "Is it the right file?") from None
        if answer.returncode == 0:
            return dict(yaml.safe_load(answer.stdout) if is_old else json.loads(answer.stdout))
        said = " ".join(" ".join(answer.stderr.decode(errors="replace").strip().splitlines()[-3:]).split())[:400]
        if is_old and any(mark in said for mark in _NEEDS_NEWER):
            raise self._too_old_for(file, said)
        raise BadInput("bad_compose_file", f"Compose cannot read {file}: {said}", "Correct the file.")

    def _too_old_for(self, file: Path, why: str) -> BadInput:
        message = f"{file} needs a newer Compose than {self.version}: {why}"
        return BadInput("compose_too_old", message, "Install the docker-compose-plugin package, or set COMPOSE_BIN.")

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
