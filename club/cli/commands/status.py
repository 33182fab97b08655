"""status, logs and down."""

import shlex
import time
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from club.base.paths import Home
from club.base.progress import Progress
from club.cli import output
from club.cli.live import Live
from club.cli.options import json_option, now_option, queue_option, stack_argument
from club.errors import BadInput
from club.rig.docker import DockerRuntime
from club.stacks import club3090
from club.stacks.session import Session

if TYPE_CHECKING:
    from club.stacks.status import RigStatus, StackStatus

_TROUBLES = {
    "failed": "it failed, and was left in place. See `club logs{0}`.",
    "missing": "its container was removed.",
    "restarting": "it keeps crashing. See `club logs{0}`.",
    "stopped": "it is stopped.",
    "unhealthy": "it runs but does not answer. See `club logs{0}`.",
}


@click.command()
@stack_argument
@json_option
def status(stack: str | None, as_json: bool) -> None:
    """Show what runs. STACK is a variant or a port."""
    from club.stacks.status import status as read_status

    found = read_status(Session(Home.locate(), DockerRuntime(), Progress()), stack)
    output.result(as_json, asdict(found), lambda: _print_status(found, stack))


def _print_originals(names: list[str]) -> None:
    for name in names:
        output.stdout(
            f"club-3090's {name} is running. A switch stops it if it is in the way; or run `docker stop {name}`."
        )


def _print_status(found: "RigStatus", only: str | None) -> None:
    rows = [
        [
            stack.variant,
            stack.state,
            f"{stack.url}/v1" if stack.url else "-",
            time.strftime("%b %d %H:%M", time.localtime(stack.started_at)) if stack.started_at else "-",
            ", ".join(stack.previous) or "-",
        ]
        for stack in found.stacks
    ]
    if rows:
        output.columns([["VARIANT", "STATE", "URL", "STARTED", "PREVIOUS"], *rows])
    elif not found.originals:
        output.stdout("Nothing is running. `club list` shows what you can switch to.")
    _print_originals(found.originals)
    if found.switching:
        output.stdout(f"In progress: {found.switching}.")
    elif found.interrupted:
        output.stdout(
            f"The switch to {found.interrupted} was cut short. `club rollback` or another switch puts that right."
        )
    else:
        for stack in found.stacks:
            if stack.state in _TROUBLES:
                output.stdout(f"{stack.variant}: {_advice(stack, found.stacks if only is None else None)}")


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


@click.command()
@stack_argument
@click.option("-n", "--tail", type=click.IntRange(0, 10**9), metavar="N", help="Only the last N lines.")
@click.option("-f", "--follow", is_flag=True, help="Keep printing.")
@json_option
def logs(stack: str | None, tail: int | None, follow: bool, as_json: bool) -> None:
    """Print the log of the engine's latest boot. STACK is a variant or a port."""
    from club.stacks.logs import log_lines
    from club.stacks.status import one_stack

    if follow and as_json:
        raise BadInput("usage", "--follow never ends, and --json prints one object.", "Give one of them.")
    session = Session(Home.locate(), DockerRuntime(), Progress())
    found = one_stack(session, stack, must_run=False)
    lines = log_lines(session.runtime.log(found.container, tail, follow), found.api_key)
    if as_json:
        output.result(True, {"variant": found.variant, "lines": list(lines)}, lambda: None)
        return
    for line in lines:
        click.echo(output.printable(click.unstyle(line)))  # click ends quietly when a pipe closes, as `| head` needs


@click.command()
@stack_argument
@now_option
@queue_option
@json_option
def down(stack: str | None, now: bool, queue: bool, as_json: bool) -> None:
    """Stop every stack, or STACK (a variant or a port), and remove its containers, the previous one too."""
    from club.switching.down import down as take_down
    from club.switching.transaction import SwitchOptions

    with Live() as live:
        session = Session(Home.locate(), DockerRuntime(), live)
        stopped, originals = (
            take_down(session, stack, SwitchOptions(now=now, queue=queue)),
            club3090.names(session.runtime),
        )

    def for_people() -> None:
        output.stdout(f"Stopped {' and '.join(stopped)}." if stopped else "No stack of club's was running.")
        _print_originals(originals)

    output.result(as_json, {"stopped": stopped, "originals": originals}, for_people)
