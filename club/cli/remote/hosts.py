"""Runs a command on the rigs that were named."""

import json
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import Any

from club.cli import output
from club.cli.remote.ssh import RemoteCommand
from club.errors import BadInput, ClubError, shorten

_MOST_HOSTS = 64


def run_on(hosts: Sequence[str], program: str, arguments: Sequence[str]) -> int:
    for host in hosts:
        if not re.fullmatch(r"[\w\[][\w.@:/%\[\]-]{0,300}", host):
            raise BadInput("usage", f"{shorten(host)} is not a host.", "Write it as RIG or USER@RIG, as for ssh.")
    if len(hosts) == 1:
        return RemoteCommand(hosts[0], program, arguments).run()
    words = [word for word in arguments if word != "--json"]
    if words[:1] != ["status"] or {"-w", "--watch"} & set(words) or len(hosts) > _MOST_HOSTS:
        raise BadInput("usage", f"Only a plain `status` takes several hosts, and up to {_MOST_HOSTS}.", "Name one.")
    with ThreadPoolExecutor(len(hosts)) as pool:
        answers = list(pool.map(lambda host: _ask(host, arguments), hosts))
    worst = max(code for code, _ in answers)
    if "--json" in arguments:
        found = [{"host": host, **_as_json(answer)} for host, (_, answer) in zip(hosts, answers, strict=True)]
        output.result(True, {"ok": worst == 0, "hosts": found})
        return worst
    for host, (_, answer) in zip(hosts, answers, strict=True):
        output.stdout(f"== {host}", bold=True)
        output.verbatim(answer if isinstance(answer, str) else f"{answer} {answer.problem.hint}\n")
    return worst


def _ask(host: str, arguments: Sequence[str]) -> tuple[int, str | ClubError]:
    try:
        return RemoteCommand(host, "club", arguments).captured()
    except ClubError as error:
        return error.exit_code, error


def _as_json(answer: str | ClubError) -> dict[str, Any]:
    if isinstance(answer, ClubError):
        return {"ok": False, "error": asdict(answer.problem)}
    try:
        return dict(json.loads(answer))
    except (ValueError, TypeError):
        hint = "Keep its shell's start-up files from printing anything."
        return _as_json(ClubError("bad_answer", "Its answer is not JSON.", hint))
