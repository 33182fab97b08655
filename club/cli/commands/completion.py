"""club completion."""

import os
import sys

import click
from click.shell_completion import get_completion_class

from club.cli import output
from club.errors import BadInput

_SHELLS = ("bash", "zsh", "fish")


@click.command("completion")
@click.argument("shell", required=False, type=click.Choice(_SHELLS, case_sensitive=False))
@click.pass_context
def command(ctx: click.Context, shell: str | None) -> None:
    """Print the completion script for your shell.

    \b
    ~/.bashrc:    eval "$(club completion bash)"
    ~/.zshrc:     eval "$(club completion zsh)"      (after compinit)
    config.fish:  club completion fish | source
    """
    shell = shell or os.environ.get("SHELL", "").rpartition("/")[2]
    script = get_completion_class(shell) if shell in _SHELLS else None
    if script is None:
        raise BadInput("usage", "club cannot tell which shell this is for.", f"Name one of: {', '.join(_SHELLS)}.")
    for program in ("club",) if shell == "fish" else ("club", "switch"):  # fish reserves the word switch
        output.write(sys.stdout, script(ctx.command, {}, program, f"_{program.upper()}_COMPLETE").source() + "\n")
