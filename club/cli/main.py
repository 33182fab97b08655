"""The two entry points, and the one place where an error becomes output and an exit code."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

import click

from club import __version__
from club.base.secrets import Secrets, environment_secrets, find_secrets
from club.cli import output
from club.errors import BadInput, ClubError, Interrupted, suggest, system_error

_GC_EVERY = 50_000  # objects; imports make that many, and none of them is garbage
# Each command's module is imported only when it runs, so the help is kept here.
_COMMANDS = {
    "list": "List the variants, and which of them fit your cards.",
    "find": "List the models of Ollama, LM Studio and other tools.",
    "add": "Write a variant for any model or compose file.",
    "show": "Show a variant's settings and where each came from.",
    "render": "Write a variant's compose file or Kubernetes manifests.",
    "fit": "Estimate a variant's VRAM use and largest context.",
    "doctor": "Check that the rig is set up.",
    "pull": "Download a variant's image and weights.",
    "switch": "Switch to a variant; a failure brings the old one back.",
    "rollback": "Go back to the previous stack.",
    "stop": "Free the cards, and keep the stack.",
    "start": "Bring a stopped stack back.",
    "status": "Show what is running.",
    "logs": "Print the engine's log.",
    "history": "Show past switches, and token totals.",
    "disk": "Show what weights, images and caches take.",
    "rm": "Delete a variant's downloads.",
    "down": "Stop the stack and remove its containers.",
    "verify": "Test the running stack, or any vLLM or llama.cpp server.",
    "ask": "Ask one question, with a grammar, a budget or a schema.",
    "chat": "Talk with the model in the terminal.",
    "grammar": "List, show, check and convert thinking grammars.",
    "speed": "Measure tokens a second, also deep in the context.",
    "tune": "Find a variant's fastest settings that pass its gates.",
    "bench": "Compare ways of thinking on coding problems.",
    "gateway": "Serve one address for every client, across switches.",
    "service": "Make the gateway start at boot.",
    "connect": "Set up a client, such as Claude Code or Codex.",
    "demo": "Take a tour that needs no GPU.",
    "completion": "Print a completion script for bash, zsh or fish.",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _COMMANDS:
            return _load(cmd_name)
        if ctx.resilient_parsing:
            return None
        hint = f"Did you mean `club switch {cmd_name}`?" if "/" in cmd_name else suggest(cmd_name, _COMMANDS)
        raise BadInput("usage", f"There is no command {cmd_name!r}.", hint)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))


@click.group(cls=_Commands, invoke_without_command=True)
@click.version_option(__version__, message="club %(version)s")
@click.option("--host", metavar="[USER@]RIG", expose_value=False, help="Run the command on that rig, over ssh.")
@click.pass_context
def _club(ctx: click.Context) -> None:
    """Switch a GPU rig between vLLM and llama.cpp stacks safely. A failed switch is rolled back."""
    if ctx.invoked_subcommand is None:
        output.stdout(ctx.get_help())


def club() -> NoReturn:
    _main("club")


def switch() -> NoReturn:
    _main("switch")


def _main(program: str) -> NoReturn:
    gc.set_threshold(_GC_EVERY)
    atexit.register(gc.freeze)  # or Python spends a tenth of a short command collecting garbage on its way out
    sys.exit(run(program, sys.argv[1:]))


def run(program: str, arguments: Sequence[str]) -> int:
    """Runs `club` or `switch`, and returns the exit code."""
    try:
        if len(arguments) == 2 and arguments[0] == "--over-ssh":
            from club.cli.remote.rig import accept

            program, arguments = accept(arguments[1])
        else:
            hosts, arguments = _leading_options(arguments)
            if hosts:
                from club.cli.remote.hosts import run_on

                return run_on(hosts, program, arguments)
        command = _club if program == "club" else _load(program)
        code = command.main(arguments, program, standalone_mode=False, help_option_names=["-h", "--help"])
    except (Exception, KeyboardInterrupt) as failure:  # noqa: BLE001 - no traceback reaches the user
        error = _as_club_error(failure, program)
        Secrets([*environment_secrets(os.environ), *find_secrets(list(arguments))]).hide_in_error(error)
        output.failure(error, as_json="--json" in arguments)
        return error.exit_code
    if lost := output.take_write_error():
        output.failure(lost, as_json=False)
        return lost.exit_code
    return code if isinstance(code, int) else 0


def _leading_options(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """The hosts to run on, and the other arguments. --json means the same in front of the command."""
    rest = list(arguments)
    moved = []
    given: list[str] = []
    while rest:
        if rest[0] == "--host" and rest[1:]:
            given.append(rest[1])
            del rest[:2]
        elif rest[0].startswith("--host="):
            given.append(rest.pop(0).removeprefix("--host="))
        elif rest[0] == "--json" and rest[1:]:
            moved.append(rest.pop(0))
        else:
            break
    is_local = not rest or rest[0] in ("completion", "-h", "--help", "--version")
    if not given and not is_local and (named := os.environ.get("CLUB_HOST", "").strip()):
        given = [named]
    end = rest.index("--") if "--" in rest else len(rest)
    return [host.strip() for hosts in given for host in hosts.split(",")], [*rest[:end], *moved, *rest[end:]]


def _load(name: str) -> click.Command:
    command: click.Command = import_module(f"club.cli.commands.{name}").command
    return command


def _as_club_error(failure: BaseException, program: str) -> ClubError:
    if isinstance(failure, ClubError):
        return failure
    if isinstance(failure, click.UsageError):
        command = failure.ctx.command_path if failure.ctx else program
        return BadInput("usage", failure.format_message(), f"See `{command} --help`.")
    if isinstance(failure, click.Abort | KeyboardInterrupt):
        return Interrupted("interrupted", "Interrupted.", "")
    if isinstance(failure, OSError):
        return system_error(failure)
    if os.environ.get("CLUB_DEBUG"):
        raise failure
    return ClubError(
        "internal_error", f"club itself failed: {failure!r}", "Please report it. CLUB_DEBUG=1 shows where."
    )
