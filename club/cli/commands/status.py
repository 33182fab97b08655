"""club status."""

import shlex
import time
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from club.base.progress import amount
from club.cli import layout, output
from club.cli.options import json_option, kube_option, running_club, stack_argument
from club.errors import BadInput

if TYPE_CHECKING:
    from club.results import CardStatus, RigStatus, StackStatus, TenantStatus

_WATCH_S = 2
_TROUBLES = {
    "failed": "it failed, and was left in place. See `club logs{0}`.",
    "missing": "its container was removed.",
    "restarting": "it keeps crashing. See `club logs{0}`.",
    "sleeping": "it is asleep.",
    "stopped": "it is stopped.",
    "unhealthy": "it runs but does not answer. See `club logs{0}`.",
}


@click.command("status")
@stack_argument
@click.option("-w", "--watch", is_flag=True, help="Keep it up to date until Ctrl-C.")
@kube_option
@json_option
def command(stack: str | None, watch: bool, kube: str | None, as_json: bool) -> None:
    """Show what is running, how fast, and what the cards hold. STACK is a variant or a port."""
    if watch and as_json:
        raise BadInput("usage", "--watch never ends, and --json prints one object.", "Give one of them.")
    with running_club() as club:
        status = club.status(stack, kube=kube)
        output.result(as_json, status, lambda: _print(status, stack is None, kube))
        with suppress(KeyboardInterrupt):
            while watch:
                time.sleep(_WATCH_S)
                status = club.status(stack, kube=kube)
                click.clear()
                click.echo()  # it ends the command once a pipe has closed
                _print(status, stack is None, kube)


def print_club3090_containers(names: list[str]) -> None:
    for name in names:
        output.stdout(f"club-3090's {name} is running. A switch stops it if needed; or run `docker stop {name}`.")


def _print(status: "RigStatus", shows_all: bool, kube: str | None) -> None:
    if status.stacks:
        layout.table([["VARIANT", "STATE", "URL", "STARTED", "PREVIOUS"], *map(_row, status.stacks)])
    elif not status.originals:
        output.stdout("Nothing is running. `club list` shows what you can switch to.")
    for stack in status.stacks:
        _print_details(stack)
    if kube is not None:
        _print_cluster(status, f"--kube {shlex.quote(kube)}")
    else:
        _print_rig(status, shows_all)


def _print_cluster(status: "RigStatus", flag: str) -> None:
    if pods := [pod for stack in status.stacks for pod in stack.pods]:
        output.stdout()
        rows = ([pod.name, pod.node or "-", pod.state, str(pod.restarts)] for pod in pods)
        layout.table([["POD", "NODE", "STATE", "RESTARTS"], *rows])
    for node in status.lost_nodes:
        output.stdout(f"The node {node} is cut off or down.")
    if status.switching:
        output.stdout(f"In progress: {status.switching}.")
    elif status.interrupted:
        undo = f"`club rollback {flag}` undoes it"
        output.stdout(f"The switch to {status.interrupted} is unfinished. The same switch finishes it; {undo}.")
    else:
        for stack in (stack for stack in status.stacks if stack.state != "serving"):
            serving = sum(pod.state == "serving" for pod in stack.pods)
            output.stdout(f"{stack.variant}: {serving} of {stack.replicas} pod(s) serve. See `club logs {flag}`.")


def _print_rig(status: "RigStatus", shows_all: bool) -> None:
    if status.cards:
        output.stdout()
        rows = [row for card in status.cards for row in (_card_row(card), *map(_tenant_row, card.tenants))]
        layout.table([["CARD", "NAME", "VRAM", "POWER", "TEMP"], *rows])
    if status.stacks or status.gateways:
        gateways = ", ".join(f"{url}/v1 (dashboard: {url}/club/)" for url in status.gateways)
        output.stdout(f"\nGateway: {gateways or 'not running'}")
    print_club3090_containers(status.originals)
    if status.switching:
        output.stdout(f"In progress: {status.switching}.")
    elif status.interrupted:
        output.stdout(f"The switch to {status.interrupted} was interrupted. Run `club rollback`, or switch again.")
    else:
        for stack in status.stacks:
            if stack.state in _TROUBLES:
                advice = _advice(stack, status.stacks if shows_all else None, has_gateway=bool(status.gateways))
                output.stdout(f"{stack.variant}: {advice}")


def _print_details(stack: "StackStatus") -> None:
    def known(value: float | None, form: str) -> str:
        return "" if value is None else form.format(value)

    speed = [
        known(stack.tokens_per_s, "{:,.1f} tokens a second"),
        known(stack.draft_acceptance, "{:.0%} of drafts accepted"),
        known(stack.cache_share, "{:.0%} of prompts from the cache"),
    ]
    details = {
        "model": [stack.model or "", known(stack.context, "{:,} tokens of context")],
        "requests": [known(stack.requests_running, "{} running"), known(stack.requests_waiting, "{} waiting")],
        "speed": speed,
        "memory": [f"{amount(stack.ram_bytes)} of RAM" if stack.ram_bytes else ""],
        "gates": [f"{name} {status}" for name, status in (stack.gates or {}).items()],
        "settings": [f"{key}={value}" for key, value in stack.overrides.items()],
    }
    output.stdout(f"\n{stack.variant}", bold=True)
    for title, parts in details.items():
        if any(parts):
            output.stdout(", ".join(filter(None, parts)), f"  {title:<10}")


def _card_row(card: "CardStatus") -> list[str]:
    power = "-" if card.power_w is None else f"{card.power_w:.0f} W"
    temperature = "-" if card.temperature_c is None else f"{card.temperature_c} C"
    return [str(card.index), card.name, f"{card.used_mib:,} of {card.total_mib:,} MiB", power, temperature]


def _tenant_row(tenant: "TenantStatus") -> list[str]:
    role = f"{tenant.task}, pinned" if tenant.pinned else tenant.task
    return ["", f"  {tenant.variant} ({role})", "-" if tenant.used_mib is None else f"{tenant.used_mib:,} MiB", "", ""]


def _row(stack: "StackStatus") -> list[str]:
    started = time.strftime("%b %d %H:%M", time.localtime(stack.started_at)) if stack.started_at else "-"
    url = f"{stack.url}/v1" if stack.url else "-"
    state = f"{stack.state}, pinned" if stack.pinned else stack.state
    return [stack.variant, state, url, started, ", ".join(stack.previous) or "-"]


def _advice(stack: "StackStatus", among: "list[StackStatus] | None", has_gateway: bool) -> str:
    """`among` is every stack, where that is known."""
    among = among and [other for other in among if other.state != "sleeping" or other.stopped_by]
    is_ambiguous = among is None or sum(other.variant == stack.variant for other in among) > 1
    name = stack.port if is_ambiguous and stack.port else shlex.quote(stack.variant)
    which = "" if among == [stack] else f" {name}"
    if stack.stopped_by == "idle":
        wakes = "The gateway's next request starts it, or" if has_gateway else "No gateway runs to wake it, so"
        state = "is asleep" if stack.state == "sleeping" else "was stopped"
        return f"it {state} for being idle. {wakes} run `club start{which}`."
    if stack.state == "sleeping":
        variant = shlex.quote(stack.variant)
        return f"it is asleep. A switch with the same settings wakes it, and `club stop {variant}` frees its RAM."
    if stack.stopped_by:
        step = f"To bring it back, run `club start{which}`."
    elif stack.rollback_to:
        step = f"`club rollback{which}` starts {' and '.join(stack.rollback_to)}."
    else:
        step = "There is nothing to roll back to: switch again."
    return f"{_TROUBLES[stack.state].format(which)} {step}"
