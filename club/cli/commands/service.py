"""club service."""

import shlex
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from club.base.paths import Home
from club.base.progress import Progress
from club.cli import output
from club.cli.commands import gateway
from club.cli.live import Live
from club.cli.options import json_option, running_club
from club.commands.context import Context
from club.errors import missing_extra
from club.stacks.gateways import KEY_VARIABLE

if TYPE_CHECKING:
    from club.results import Service


@click.group("service", no_args_is_help=False, invoke_without_command=True)
@click.pass_context
def command(ctx: click.Context) -> None:
    """Run the gateway as a systemd user service, which starts at boot."""
    if ctx.invoked_subcommand is None:
        output.stdout(ctx.get_help())


@command.command("install", params=[option for option in gateway.command.params if option.name != "print_unit"])
@click.option("--force", is_flag=True, help="Replace a unit that club did not install.")
@click.pass_context
def install(
    ctx: click.Context, /, settings: tuple[str, ...], env_file: Path | None, as_json: bool, force: bool, **options: Any
) -> None:
    """Start the gateway with these options, now and at every boot. Run it again to change them.

    A key goes into a file that only you can read. For an address that others can reach, club makes one.
    """
    config = gateway.read_config(Context(Home.locate(), env_file, Progress(Live())), settings, options)
    try:
        import_module("club.gateway.proxy.serve")
    except ImportError as error:
        raise missing_extra("gateway", error) from None
    with running_club(env_file) as club:
        service = club.service_install(
            port=config.address.number,
            bind=config.address.address,
            api_key=config.api_key,
            options=gateway.other_flags(ctx, config),
            force=force,
        )
    output.result(as_json, service, lambda: _print(service))


@command.command("remove")
@json_option
def remove(as_json: bool) -> None:
    """Stop the service, and delete its unit and its key. The stacks keep running."""
    with running_club() as club:
        service = club.service_remove()
    output.result(as_json, service, lambda: output.stdout("\n".join(service.notes)))


@command.command("status")
@json_option
def status(as_json: bool) -> None:
    """Show whether the service is installed, runs, and starts at boot."""
    with running_club() as club:
        service = club.service_status()
    output.result(as_json, service, lambda: _print(service))


def _print(service: "Service") -> None:
    if not service.installed:
        output.stdout("The service is not installed. `club service install` does that.")
        return
    state = f"serves{f' at {service.url}' if service.url else ''}" if service.active else "is not running"
    output.stdout(
        f"The gateway {state}. It {'starts' if service.starts_at_boot else 'does not start'} at boot.", bold=True
    )
    for note in service.notes:
        output.stdout(note)
    output.stdout(f"Unit: {service.unit}")
    output.stdout(f"Log:  journalctl --user -u {service.unit.stem}")
    if service.key_file:
        output.stdout(f"Key:  grep {KEY_VARIABLE} {shlex.quote(str(service.key_file))}")
