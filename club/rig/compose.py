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
from club.base.secrets import Secrets, environment_secrets
from club.errors import BadInput, ClubError
from club.rig.compose_project import Project

PROJECT_LABEL = "com.docker.compose.project"
SERVICE_LABEL = "com.docker.compose.service"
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

    @property
    def is_old(self) -> bool:
        return self.version.startswith("1.")

    def config(self, project: Project) -> dict[str, Any]:
        """The project as Compose resolves it, with its `name`, and `$` written as `$$`. It needs no Docker engine."""
        for file in project.files:  # 1.29 can misread nested defaults silently
            if self.is_old and file.is_file() and _NESTED_DEFAULT.search(read_text(file)):
                raise self._too_old_for(str(file), "it has nested defaults, as in ${A:-${B}}")
        files = " and ".join(map(str, project.files))
        flags = [word for file in project.files for word in ("-f", str(file))] if project.needs_file_flags else []
        options = ["config"] if self.is_old else ["--profile", "*", "config", "--format", "json"]
        try:
            answer = subprocess.run(
                [*self.command, *flags, *options],
                env={**project.shell, "PWD": str(project.folder)},
                cwd=project.folder if project.folder.is_dir() else None,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_LIMIT_S,
            )
        except subprocess.TimeoutExpired:
            raise BadInput("bad_compose_file", f"Compose hung on {files}.", "Is it the right file?") from None
        if answer.returncode == 0:
            if self.is_old:
                return {"name": project.old_name, **yaml.safe_load(answer.stdout)}
            return dict(json.loads(answer.stdout))
        errors = Secrets(environment_secrets(project.variables)).hide(answer.stderr.decode(errors="replace"))
        said = " ".join(" ".join(errors.strip().splitlines()[-3:]).split())[:400]
        if self.is_old and any(mark in said for mark in _NEEDS_NEWER):
            raise self._too_old_for(files, said)
        raise BadInput("bad_compose_file", f"Compose cannot read {files}: {said}", "Correct the file.")

    def _too_old_for(self, file: str, why: str) -> BadInput:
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
            errors = Secrets(secrets.values()).hide_all(answer.stderr.decode(errors="replace"))
            said = " ".join(errors.strip().splitlines()[-4:])
            raise ClubError("compose_failed", f"Compose could not create the container: {said}", "See `club render`.")


def _too_old(version: str) -> bool:
    # Some builds call themselves "dev", so only a number that is known to be too low counts.
    major, _, rest = version.partition(".")
    minor = rest.partition(".")[0]
    return major == "1" and minor.isdigit() and int(minor) < 29
