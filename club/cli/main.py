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
from club.cli import output
from club.errors import BadInput, ClubError, Interrupted, suggest

_GC_EVERY = 50_000  # objects; imports make that many, and none of them is garbage
# Each command's module is imported only when it runs, so the help is kept here.
_COMMANDS = {
    "list": ("list:list_variants", "List the variants."),
    "show": ("show:show", "Show a variant's settings and where each came from."),
    "render": ("show:render", "Write a variant's compose file."),
    "fit": ("fit:fit", "Tell whether a variant fits your cards, and with how much context."),
    "doctor": ("doctor:doctor", "Check that the rig is set up."),
    "pull": ("pull:pull", "Download a variant's image and weights."),
    "switch": ("switch:switch", "Switch to a variant; a failure brings the old one back."),
    "rollback": ("switch:rollback", "Go back to the previous stack."),
    "status": ("status:status", "Show what runs."),
    "logs": ("status:logs", "Print the engine's log."),
    "down": ("status:down", "Stop the stack and remove its containers."),
    "verify": ("verify:verify", "Run the gates, on our stack or on any vLLM or llama.cpp."),
    "ask": ("ask:ask", "Ask one question, with a grammar, a budget or a schema."),
    "grammar": ("grammar:grammar", "List, show, check and convert thinking grammars."),
    "bench": ("bench:bench", "Measure what each way of thinking buys on this rig."),
    "gateway": ("gateway:gateway", "Serve one address for every client, across switches."),
    "demo": ("demo:demo", "Take a tour that needs no GPU."),
    "completion": ("completion:completion", "Print a completion script for bash, zsh or fish."),
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _COMMANDS:
            return _load(_COMMANDS[cmd_name][0])
        if ctx.resilient_parsing:
            return None
        hint = f"Did you mean `club switch {cmd_name}`?" if "/" in cmd_name else suggest(cmd_name, _COMMANDS)
        raise BadInput("usage", f"There is no command {cmd_name!r}.", hint)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in _COMMANDS.items()])


@click.group(cls=_Commands, invoke_without_command=True)
@click.version_option(__version__, message="club %(version)s")
@click.pass_context
def _club(ctx: click.Context) -> None:
    """Switch a GPU rig between vLLM and llama.cpp stacks without leaving it dark."""
    if ctx.invoked_subcommand is None:
        output.stdout(ctx.get_help())


def club() -> NoReturn:
    gc.set_threshold(_GC_EVERY)
    arguments = sys.argv[1:]
    if arguments[:1] == ["--json"] and arguments[1:]:  # it belongs to the command, but means the same in front
        arguments = [*arguments[1:], "--json"]
    _run(_club, "club", arguments)


def switch() -> NoReturn:
    gc.set_threshold(_GC_EVERY)
    _run(_load("switch:switch"), "switch", sys.argv[1:])


def _load(target: str) -> click.Command:
    module, _, name = target.partition(":")
    command: click.Command = getattr(import_module(f"club.cli.commands.{module}"), name)
    return command


def _run(command: click.Command, name: str, arguments: Sequence[str]) -> NoReturn:
    atexit.register(gc.freeze)  # or Python spends a tenth of a short command collecting garbage on its way out
    try:
        code = command.main(arguments, name, standalone_mode=False, help_option_names=["-h", "--help"])
        sys.exit(code if isinstance(code, int) else 0)
    except click.UsageError as usage:
        error: ClubError = BadInput(
            "usage", usage.format_message(), f"See `{usage.ctx.command_path if usage.ctx else name} --help`."
        )
    except (click.Abort, KeyboardInterrupt):
        error = Interrupted("interrupted", "Interrupted.", "")
    except ClubError as known:
        error = known
    except OSError as failure:
        message = f"{failure.filename or 'A file'}: {failure.strerror or failure}."
        error = ClubError("system_error", message, "Check the path, its permissions and the disk space.")
    except Exception as bug:
        if os.environ.get("CLUB_DEBUG"):
            raise
        error = ClubError(
            "internal_error", f"club itself failed: {bug!r}", "Please report it. CLUB_DEBUG=1 shows where."
        )
    output.failure(error, as_json="--json" in arguments)
    sys.exit(error.exit_code)
