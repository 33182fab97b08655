"""Carries actions out. Each is a `club` process of its own, so that a switch outlives the gateway."""

import json
import os
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import BinaryIO, Protocol

import msgspec

from club.backend.options import GatewayTerms
from club.base.paths import own_command
from club.commands.history import CAUSE_VARIABLE
from club.errors import BadInput, Refused
from club.gateway.supervisor.policy import Action, Failure


class Executor(Protocol):
    def run(
        self, action: Action, settings: Sequence[str], terms: GatewayTerms, on_line: Callable[[str], None]
    ) -> Failure | None:
        """Blocks. `settings` and `terms` are for a switch. `on_line` gets its progress."""


class ProcessExecutor:
    def __init__(self, env_file: Path | None) -> None:
        self._env_file = env_file

    def run(
        self, action: Action, settings: Sequence[str], terms: GatewayTerms, on_line: Callable[[str], None]
    ) -> Failure | None:
        command = [*own_command(), action.verb, "--json", *self._flags(action, settings), "--", action.target]
        variables = os.environ | {CAUSE_VARIABLE: action.cause}
        try:
            with _file_in_memory() as given, _file_in_memory() as result:
                given.write(msgspec.json.encode(terms))
                given.seek(0)
                with subprocess.Popen(
                    command, stdin=given, stdout=result, stderr=subprocess.PIPE, env=variables, start_new_session=True
                ) as process:
                    for line in process.stderr or ():
                        on_line(line.decode(errors="replace").rstrip())
                result.seek(0)
                error = json.load(result).get("error")
        except (OSError, ValueError):
            return Failure("interrupted", f"The {action.verb} was interrupted. See `club status`.")
        if error is None:
            return None
        is_refusal = process.returncode in (BadInput.exit_code, Refused.exit_code)
        return Failure(error["code"], f"{error['message']} {error['hint']}", is_refusal)

    def _flags(self, action: Action, settings: Sequence[str]) -> list[str]:
        flags = ["--queue"] if action.cause == "request" else []
        if action.verb != "switch":
            return flags if action.cause == "dashboard" else [*flags, "--idle"]
        flags += ["--gateway-terms", *(word for setting in settings for word in ("--set", setting))]
        if action.keeps_others:
            flags.append("--keep")
        if self._env_file:
            flags += ["--env-file", str(self._env_file.absolute())]
        return flags


def _file_in_memory() -> BinaryIO:
    """It works on a full disk, leaves no key on any, and unlike a pipe it outlives the gateway."""
    return os.fdopen(os.memfd_create("club"), "w+b")
