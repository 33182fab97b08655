"""switch and rollback."""

import signal
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from club.cli import completing, output
from club.cli.live import Live
from club.cli.options import (
    json_option,
    now_option,
    queue_option,
    resolve,
    resolver,
    settings_options,
    stack_argument,
    variant_argument,
)
from club.errors import BadInput, ClubError

if TYPE_CHECKING:
    from club.switching.transaction import SwitchResult
    from club.variants.resolved import ResolvedVariant

_ACTIONS = {
    "variant": "A variant",
    "list_instead": "--list",
    **{name: f"--{name.replace('_', '-')}" for name in ("down", "explain", "defaults", "set_default", "clear_default")},
}


@click.command()
@variant_argument(required=False)
@click.option("--dry-run", is_flag=True, help="Run the checks and say what would happen.")
@click.option("--no-wait", is_flag=True, help="Return once it has started: no gates, no rollback.")
@click.option("--force", is_flag=True, help="Restart what already runs, and override a refusal over VRAM or CUDA.")
@click.option("--no-rollback", is_flag=True, help="Leave a failed stack in place to look at.")
@click.option("--keep", is_flag=True, help="Spare the stacks that share no card and no port with this one.")
@click.option("--pull", is_flag=True, help="First download the image and the weights, if they are missing.")
@now_option
@queue_option
@settings_options
@click.option("--list", "--list-all", "--all", "list_instead", is_flag=True, help="List the variants.")
@click.option("--down", is_flag=True, help="Stop the stack.")
@click.option(
    "--explain", metavar="VARIANT", shell_complete=completing.variants, help="Describe a variant, and how it fits."
)
@click.option("--defaults", is_flag=True, help="Show what each NAME/default means.")
@click.option(
    "--set-default", metavar="VARIANT", shell_complete=completing.variants, help="Make this its model's default."
)
@click.option("--clear-default", metavar="MODEL", help="Undo --set-default.")
@click.option("--owui", is_flag=True, help="No effect; see `club gateway`.")
@json_option
@click.pass_context
def switch(
    ctx: click.Context, /, assignments: tuple[str, ...], env_file: Path | None, as_json: bool, **given: Any
) -> None:
    """Switch to VARIANT. All that can fail is tried first, and a failed boot or gate brings the old stack back."""
    asked = {name: value for name in _ACTIONS if (value := given.pop(name)) not in (None, False)}
    if len(asked) > 1:
        raise BadInput(
            "usage", f"{' and '.join(_ACTIONS[name] for name in asked)} cannot be combined.", "Give one of them."
        )
    if not asked and (as_json or assignments or any(given.values())):
        raise BadInput("usage", "No variant was given.", "`club list` shows them.")
    if not asked:
        output.stdout(ctx.get_help())
        return
    [(action, value)] = asked.items()
    if action == "variant":
        _switch(value, assignments, env_file, as_json, **given)
        return
    for flag in (
        name for name, on in given.items() if on and not (action == "down" and name in ("now", "queue", "force"))
    ):
        raise BadInput("usage", f"--{flag.replace('_', '-')} does not go with {_ACTIONS[action]}.", "Leave it out.")
    if assignments and action not in ("list_instead", "explain"):
        raise BadInput(
            "usage", f"--set does not go with {_ACTIONS[action]}.", "Settings are saved in config.yaml or .env."
        )
    if action == "list_instead":
        from club.cli.commands.list import list_variants

        ctx.invoke(list_variants, assignments=assignments, env_file=env_file, as_json=as_json)
    elif action == "down":
        from club.cli.commands.status import down

        ctx.invoke(down, now=given["now"], queue=given["queue"], as_json=as_json)
    else:
        from club.cli.commands.club3090_flags import ACTIONS

        ACTIONS[action](resolver(assignments, env_file), value, as_json)


def _switch(variant: str, assignments: tuple[str, ...], env_file: Path | None, as_json: bool, **flags: bool) -> None:
    from club.cli.supply import switch_with_supply
    from club.settings.schema import format_value
    from club.switching.switch import Request
    from club.switching.transaction import SwitchOptions

    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # a closed terminal stops neither the download nor the switch
    among = resolver(assignments, env_file)
    resolved, environment = resolve(among, variant), among.environment
    pull, owui = flags.pop("pull"), flags.pop("owui")
    flags["force"] |= environment.is_on("FORCE")
    options = SwitchOptions(wait=not flags.pop("no_wait"), rollback=not flags.pop("no_rollback"), **flags)
    if owui:
        output.warn("--owui has no effect. Add the address of `club gateway` in Open WebUI once: it outlasts switches.")
    with Live(may_ask=not (as_json or options.dry_run)) as live:
        for key in resolved.overridden:
            live.note(f"{key} = {format_value(getattr(resolved.settings, key), key)} (from {resolved.sources[key]})")
        request = Request(resolved, options, environment.get("COMPOSE_BIN"), assignments)
        outcome = switch_with_supply(among, request, live, pull)
    if options.dry_run:
        output.result(as_json, {**asdict(outcome), "dry_run": True}, lambda: _print_dry_run(outcome))
        return
    _finish(outcome, as_json, resolved)
    if not as_json and (lan := environment.get("LANIP")) and resolved.settings.bind in ("0.0.0.0", "::"):
        output.stdout(f"From your network: http://{lan}:{resolved.settings.port}/v1")


@click.command()
@stack_argument
@click.option("--force", is_flag=True, help="Override a VRAM refusal.")
@now_option
@queue_option
@json_option
def rollback(stack: str | None, as_json: bool, **flags: bool) -> None:
    """Go back to what the latest stack, or STACK (a variant or a port), replaced."""
    from club.base.paths import Home
    from club.rig.docker import DockerRuntime
    from club.stacks.session import Session
    from club.switching.rollback import rollback as roll_back
    from club.switching.transaction import SwitchOptions

    with Live(may_ask=not as_json) as live:
        outcome = roll_back(Session(Home.locate(), DockerRuntime(), live), stack, SwitchOptions(**flags))
    _finish(outcome, as_json, None)


def _finish(outcome: "SwitchResult", as_json: bool, resolved: "ResolvedVariant | None") -> None:
    for gate in outcome.gates:
        if gate.status == "inconclusive":
            message = f"The gate {gate.name} was inconclusive. {gate.detail}"
            left = f"{outcome.variant} stays up at {outcome.url}, unproved."
            raise ClubError("inconclusive", message, gate.hint, outcome=left, **asdict(outcome))
    output.result(as_json, asdict(outcome), lambda: _print_outcome(outcome, resolved))
    output.gate_warnings(outcome.gates)


def _print_outcome(outcome: "SwitchResult", resolved: "ResolvedVariant | None") -> None:
    where = f"{outcome.url}/v1" + (f" as {resolved.settings.served_names[0]}" if resolved else "")
    if not outcome.changed:
        tested = " It has now passed its gates." if outcome.gates else ""
        output.stdout(f"{outcome.variant} already serves at {where}.{tested} Nothing changed; --force restarts it.")
        return
    if resolved and outcome.downtime_s is None:
        output.stdout(
            f"{outcome.variant} is starting at {where}, unproved. Follow it with `club status`, then `club verify`."
        )
        return
    gap = f" The rig was without a server for {outcome.downtime_s:.1f} s." if outcome.downtime_s else ""
    if len(outcome.stacks) > 1:
        output.stdout(
            " ".join(f"{stack.variant} serves at {stack.url}/v1." for stack in outcome.stacks) + gap, bold=True
        )
    else:
        output.stdout(f"{outcome.variant} serves at {where}.{gap}", bold=True)
    if resolved and resolved.variant.notice:
        output.stdout(resolved.variant.notice)
    if resolved and not resolved.settings.on_cpu and resolved.sources["bind"] == "default":
        output.stdout("Only this machine can reach it. To open the port to your network, add --set bind=0.0.0.0.")


def _print_dry_run(outcome: "SwitchResult") -> None:
    if not outcome.changed:
        output.stdout(f"{outcome.variant} already serves at {outcome.url}/v1, so a switch would change nothing.")
        return
    stop = f"stop {' and '.join(outcome.replaced)}, then " if outcome.replaced else ""
    output.stdout(f"A switch would {stop}start {outcome.variant} at {outcome.url}/v1. Nothing was changed.")
