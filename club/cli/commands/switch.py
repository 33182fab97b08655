"""club switch, which is also the `switch` command."""

import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from club.cli import completing, output
from club.cli.options import (
    json_option,
    kube_option,
    now_option,
    queue_option,
    running_club,
    settings_options,
    variant_argument,
)
from club.errors import BadInput

if TYPE_CHECKING:
    from club.backend.options import GatewayTerms
    from club.results import SwitchResult

_ACTIONS = {
    "variant": "A variant",
    "list": "--list",
    "down": "--down",
    "explain": "--explain",
    "defaults": "--defaults",
    "set_default": "--set-default",
    "clear_default": "--clear-default",
}


@click.command("switch")
@variant_argument(required=False)
@click.option("--dry-run", is_flag=True, help="Run the checks and say what would happen.")
@click.option("--no-wait", is_flag=True, help="Return once the container has started: no gates, no rollback.")
@click.option("--force", is_flag=True, help="Restart what already runs, and ignore the VRAM and CUDA checks.")
@click.option("--no-rollback", is_flag=True, help="Leave a failed stack in place, for debugging.")
@click.option("--keep", is_flag=True, help="Run beside the other stacks, if there is room.")
@click.option("--pull", is_flag=True, help="First download the image and the weights, if they are missing.")
@click.option("--save", is_flag=True, help="If the switch succeeds, keep its --set values for this variant.")
@now_option
@queue_option
@kube_option
@click.option(
    "--replicas", type=int, metavar="N", help="With --kube: how many pods. The default is as many as run now."
)
@settings_options
@click.option("--list", "--list-all", "--all", "list", is_flag=True, help="List the variants.")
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
@click.option("--gateway-terms", is_flag=True, hidden=True)  # they come on stdin
@json_option
@click.pass_context
def command(
    ctx: click.Context, /, settings: tuple[str, ...], env_file: Path | None, as_json: bool, **given: Any
) -> None:
    """Switch to VARIANT. Everything is checked first, and a failed boot or gate brings the old stack back.

    In place of VARIANT, give any source of `club add`, or club-3090:SLUG for one of club-3090's recipes.
    """
    actions = {name: value for name in _ACTIONS if (value := given.pop(name)) not in (None, False)}
    if len(actions) > 1:
        message = f"{' and '.join(_ACTIONS[name] for name in actions)} cannot be combined."
        raise BadInput("usage", message, "Give one of them.")
    if not actions and (as_json or settings or any(given.values())):
        raise BadInput("usage", "No variant was given.", "`club list` shows them.")
    if not actions:
        output.stdout(ctx.get_help())
    elif "variant" in actions:
        _switch(actions["variant"], settings, env_file, as_json, **given)
    else:
        from club.cli.commands.club3090_flags import run_action

        [(action, value)] = actions.items()
        _refuse_other_flags(action, [name for name, is_on in given.items() if is_on], bool(settings))
        run_action(ctx, action, value)


def _refuse_other_flags(action: str, flags: list[str], has_settings: bool) -> None:
    unused = [flag for flag in flags if not (action == "down" and flag in ("now", "queue", "force", "kube"))]
    if unused:
        message = f"--{unused[0].replace('_', '-')} does not go with {_ACTIONS[action]}."
        raise BadInput("usage", message, "Leave it out.")
    if has_settings and action not in ("list", "explain"):
        hint = "Settings are saved in config.yaml or .env."
        raise BadInput("usage", f"--set does not go with {_ACTIONS[action]}.", hint)


def _switch(variant: str, settings: tuple[str, ...], env_file: Path | None, as_json: bool, **flags: Any) -> None:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # a closed terminal stops neither the download nor the switch
    if flags.pop("owui"):
        output.warn("--owui has no effect. Add the address of `club gateway` in Open WebUI once: it outlasts switches.")
    flags["wait"] = not flags.pop("no_wait")
    flags["rollback"] = not flags.pop("no_rollback")
    flags["gateway_terms"] = _read_gateway_terms() if flags["gateway_terms"] else None
    with running_club(env_file, may_ask=not as_json) as club:
        result = club.switch(variant, settings=settings, **flags)
    output.result(as_json, result, lambda: _print_dry_run(result) if result.dry_run else _print(result))
    output.gate_warnings(result.gates)


def _read_gateway_terms() -> "GatewayTerms":
    import msgspec

    from club.backend.options import GatewayTerms

    try:
        return msgspec.json.decode(sys.stdin.read(), type=GatewayTerms)
    except msgspec.DecodeError:
        raise BadInput("usage", "--gateway-terms is for `club gateway` alone.", "Leave it out.") from None


def _print(result: "SwitchResult") -> None:
    if not result.changed:
        tested = " It has now passed its gates." if result.gates else ""
        output.stdout(
            f"{result.variant} already serves at {_where(result)}.{tested} Nothing changed; --force restarts it."
        )
    elif result.downtime_s is None:
        output.stdout(
            f"{result.variant} is starting at {_where(result)}, untested. See `club status` and `club verify`."
        )
    else:
        print_serving(result)
    for note in result.notes:
        output.stdout(note)


def print_serving(result: "SwitchResult") -> None:
    if len(result.stacks) > 1:
        sentences = [f"{stack.variant} serves at {stack.url}/v1." for stack in result.stacks]
    else:
        sentences = [f"{result.variant} serves at {_where(result)}."]
    if result.woke:
        sentences.append("It woke from sleep.")
    if result.downtime_s:
        sentences.append(f"Downtime was {result.downtime_s:.1f} s.")
    output.stdout(" ".join(sentences), bold=True)


def _where(result: "SwitchResult") -> str:
    return f"{result.url}/v1 as {result.model}" if result.model else f"{result.url}/v1"


def _print_dry_run(result: "SwitchResult") -> None:
    if not result.changed:
        output.stdout(f"{result.variant} already serves at {result.url}/v1, so a switch would change nothing.")
        return
    stop = f"stop {' and '.join(result.replaced)}, then " if result.replaced else ""
    verb = "wake" if result.woke else "start"
    output.stdout(f"A switch would {stop}{verb} {result.variant} at {result.url}/v1. Nothing was changed.")
    for note in result.notes:
        output.stdout(note)
