"""club status."""

import shlex
import time
from typing import TYPE_CHECKING

import click

from club.cli import layout, output
from club.cli.options import json_option, running_club, stack_argument

if TYPE_CHECKING:
    from club.results import RigStatus, StackStatus

_TROUBLES = {
    "failed": "it failed, and was left in place. See `club logs{0}`.",
    "missing": "its container was removed.",
    "restarting": "it keeps crashing. See `club logs{0}`.",
    "stopped": "it is stopped.",
    "unhealthy": "it runs but does not answer. See `club logs{0}`.",
}


@click.command("status")
@stack_argument
@json_option
def command(stack: str | None, as_json: bool) -> None:
    """Show what is running. STACK is a variant or a port."""
    with running_club() as club:
        status = club.status(stack)
    output.result(as_json, status, lambda: _print(status, shows_all=stack is None))


def print_club3090_containers(names: list[str]) -> None:
    for name in names:
        output.stdout(f"club-3090's {name} is running. A switch stops it if needed; or run `docker stop {name}`.")


def _print(status: "RigStatus", shows_all: bool) -> None:
    if status.stacks:
        layout.table([["VARIANT", "STATE", "URL", "STARTED", "PREVIOUS"], *map(_row, status.stacks)])
    elif not status.originals:
        output.stdout("Nothing is running. `club list` shows what you can switch to.")
    print_club3090_containers(status.originals)
    if status.switching:
        output.stdout(f"In progress: {status.switching}.")
    elif status.interrupted:
        output.stdout(f"The switch to {status.interrupted} was interrupted. Run `club rollback`, or switch again.")
    else:
        for stack in status.stacks:
            if stack.state in _TROUBLES:
                output.stdout(f"{stack.variant}: {_advice(stack, status.stacks if shows_all else None)}")


def _row(stack: "StackStatus") -> list[str]:
    started = time.strftime("%b %d %H:%M", time.localtime(stack.started_at)) if stack.started_at else "-"
    url = f"{stack.url}/v1" if stack.url else "-"
    return [stack.variant, stack.state, url, started, ", ".join(stack.previous) or "-"]


def _advice(stack: "StackStatus", among: "list[StackStatus] | None") -> str:
    """`among` is every stack, where that is known."""
    is_ambiguous = among is None or sum(other.variant == stack.variant for other in among) > 1
    name = stack.url.rpartition(":")[2] if is_ambiguous and stack.url else shlex.quote(stack.variant)
    which = "" if among == [stack] else f" {name}"
    if stack.rollback_to:
        step = f"`club rollback{which}` starts {' and '.join(stack.rollback_to)}."
    else:
        step = "There is nothing to roll back to: switch again."
    return f"{_TROUBLES[stack.state].format(which)} {step}"
