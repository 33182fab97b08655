"""Runs club in a process of its own, so that a switch outlives the gateway."""

import json
import os
import subprocess
from collections.abc import Callable, Sequence

from club.base.paths import own_command


def run_club(arguments: Sequence[str], on_line: Callable[[str], None] = lambda _: None) -> str:
    """Blocks. `arguments` include --json. Returns what went wrong, or nothing."""
    try:
        with (
            os.fdopen(os.memfd_create("result"), "w+b") as result,  # it works on a full disk too
            subprocess.Popen(
                [*own_command(), *arguments],
                stdin=subprocess.DEVNULL,
                stdout=result,
                stderr=subprocess.PIPE,
                start_new_session=True,
            ) as process,
        ):
            for line in process.stderr or ():
                on_line(line.decode(errors="replace").rstrip())
            process.wait()
            result.seek(0)
            error = json.load(result).get("error")
    except (OSError, ValueError):
        return f"The {arguments[0]} was interrupted. See `club status`."
    return f"{error['message']} {error['hint']}" if error else ""
