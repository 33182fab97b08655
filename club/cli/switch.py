"""switch and rollback."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from club.cli import output
from club.cli.live import Live
from club.cli.options import (
    json_option,
    now_option,
    queue_option,
    resolved,
    resolver,
    settings_options,
    stack_argument,
)
from club.errors import BadInput, ClubError

if TYPE_CHECKING:
    from club.blueprint import Blueprint
    from club.switching.transaction import Outcome


@click.command()
@click.argument("variant", required=False)
@click.option("--dry-run", is_flag=True, help="Run the checks and say what would happen.")
@click.option("--no-wait", is_flag=True, help="Return once it has started: no gates, no rollback.")
@click.option("--force", is_flag=True, help="Restart what already runs, and override a VRAM refusal.")
@click.option("--no-rollback", is_flag=True, help="Leave a failed stack in place to look at.")
@click.option("--keep", is_flag=True, help="Spare the stacks that share no card and no port with this one.")
@now_option
@queue_option
@settings_options
@click.option("--list", "list_instead", is_flag=True, help="List the variants.")
@click.option("--down", "down_instead", is_flag=True, help="Stop the stack.")
@json_option
@click.pass_context
def switch(
    ctx: click.Context,
    /,
    variant: str | None,
    assignments: tuple[str, ...],
    env_file: Path | None,
    list_instead: bool,
    down_instead: bool,
    as_json: bool,
    no_wait: bool,
    no_rollback: bool,
    **flags: bool,
) -> None:
    """Switch to VARIANT. All that can fail is tried first, and a failed boot or gate brings the old stack back."""
    if (variant is not None) + list_instead + down_instead > 1:
        raise BadInput("usage", "A variant, --list and --down cannot be combined.", "Give one of them.")
    if list_instead:
        from club.cli.catalog import list_variants

        ctx.invoke(list_variants, assignments=assignments, env_file=env_file, as_json=as_json)
    elif down_instead:
        from club.cli.stacks import down

        ctx.invoke(down, now=flags["now"], queue=flags["queue"], as_json=as_json)
    elif variant is not None:
        _switch(variant, assignments, env_file, as_json, wait=not no_wait, rollback=not no_rollback, **flags)
    elif as_json or assignments or no_wait or no_rollback or any(flags.values()):
        raise BadInput("usage", "No variant was given.", "`club list` shows them.")
    else:
        output.say(ctx.get_help())


def _switch(variant: str, assignments: tuple[str, ...], env_file: Path | None, as_json: bool, **flags: bool) -> None:
    from club.cli.supply import Supply
    from club.settings.schema import spelled
    from club.switching.switch import Request
    from club.switching.switch import switch as run_switch
    from club.switching.transaction import Options

    among = resolver(assignments, env_file)
    blueprint, options = resolved(among, variant), Options(**flags)
    with Live() as live:
        for key in blueprint.overridden:
            live.note(f"{key} = {spelled(getattr(blueprint.settings, key))} (from {blueprint.sources[key]})")
        supply = Supply(blueprint, among.home, live, options.dry_run)
        outcome = run_switch(
            among.home, Request(blueprint, options, among.environment.get("COMPOSE_BIN"), supply), live
        )
    if options.dry_run:
        output.result(as_json, {**asdict(outcome), "dry_run": True}, lambda: _print_dry_run(outcome))
    else:
        _finish(outcome, as_json, blueprint)


@click.command()
@stack_argument
@click.option("--force", is_flag=True, help="Override a VRAM refusal.")
@now_option
@queue_option
@json_option
def rollback(stack: str | None, as_json: bool, **flags: bool) -> None:
    """Go back to what the latest stack, or STACK (a variant or a port), replaced."""
    from club.paths import Home
    from club.rig.daemon import Daemon
    from club.switching.rig import Rig
    from club.switching.rollback import rollback as roll_back
    from club.switching.transaction import Options

    with Live() as live:
        outcome = roll_back(Rig(Home.locate(), Daemon(), live), stack, Options(**flags))
    _finish(outcome, as_json, None)


def _finish(outcome: "Outcome", as_json: bool, blueprint: "Blueprint | None") -> None:
    for gate in outcome.gates:
        if gate.status == "inconclusive":
            message = f"The gate {gate.name} was inconclusive. {gate.detail}"
            left = f"{outcome.variant} stays up at {outcome.url}, unproved."
            raise ClubError("inconclusive", message, gate.hint, outcome=left, **asdict(outcome))
    output.result(as_json, asdict(outcome), lambda: _print_outcome(outcome, blueprint))


def _print_outcome(outcome: "Outcome", blueprint: "Blueprint | None") -> None:
    where = f"{outcome.url}/v1" + (f" as {blueprint.settings.served_names[0]}" if blueprint else "")
    if not outcome.changed:
        output.say(f"{outcome.variant} already serves at {where}. Nothing changed; --force restarts it.")
        return
    if blueprint and outcome.downtime_s is None:
        output.say(
            f"{outcome.variant} is starting at {where}, unproved. Follow it with `club status`, then `club verify`."
        )
        return
    gap = f" The rig was without a server for {outcome.downtime_s:.1f} s." if outcome.downtime_s else ""
    output.say(f"{outcome.variant} serves at {where}.{gap}", bold=True)
    if blueprint and blueprint.variant.notice:
        output.say(blueprint.variant.notice)
    if blueprint and not blueprint.settings.on_cpu and blueprint.sources["bind"] == "default":
        output.say("Only this machine can reach it. To open the port to your network, add --set bind=0.0.0.0.")


def _print_dry_run(outcome: "Outcome") -> None:
    if not outcome.changed:
        output.say(f"{outcome.variant} already serves at {outcome.url}/v1, so a switch would change nothing.")
        return
    stop = f"stop {' and '.join(outcome.replaced)}, then " if outcome.replaced else ""
    output.say(f"A switch would {stop}start {outcome.variant} at {outcome.url}/v1. Nothing was changed.")
