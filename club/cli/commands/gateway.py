"""club gateway."""

import os
import re
import time
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from club.base.paths import Home, own_command
from club.base.progress import Progress
from club.cli import output
from club.cli.live import Live
from club.cli.options import json_option, settings_options
from club.commands.context import Context
from club.commands.service.systemd import notify_ready
from club.commands.service.unit import printed_unit
from club.engines.client import base_url
from club.errors import BadInput, missing_extra, shorten, suggest
from club.gateway.apis.chat import THINKING_NAMES
from club.gateway.config import GatewayConfig, PeerAddress
from club.gateway.guard import is_loopback
from club.gateway.proxy.models import Presets
from club.rig.containers import Port
from club.settings.club3090 import model_variable
from club.settings.environment import Environment
from club.stacks.gateways import DEFAULT_PORT, KEY_VARIABLE
from club.thinking import effort
from club.variants.overrides import Override, from_flags


@click.command("gateway")
@click.option(
    "--port",
    type=click.IntRange(1, 65535),
    default=DEFAULT_PORT,
    show_default=True,
    metavar="N",
    help="Port to listen on.",
)
@click.option(
    "--bind",
    default="127.0.0.1",
    show_default=True,
    metavar="ADDRESS",
    help="Address to listen on. Any but loopback needs --api-key.",
)
@click.option(
    "--api-key", metavar="KEY", help=f"What clients must send; {KEY_VARIABLE} keeps it out of your shell's history."
)
@click.option("--on-demand", is_flag=True, help="Start the variant that a request names, and evict others if need be.")
@click.option(
    "--default",
    "defaults",
    multiple=True,
    metavar="NAME",
    help="The model or variant that answers names that nobody owns; once for each task.",
)
@click.option(
    "--min-stay",
    type=click.IntRange(0, 86400),
    default=30,
    show_default=True,
    metavar="S",
    help="Seconds that a variant stays after an on-demand switch.",
)
@click.option(
    "--effort",
    multiple=True,
    metavar="LEVEL=PRESET",
    help="What an effort level means. Default: low=budget-1000, medium=budget-4000, high=think.",
)
@click.option(
    "--thinking-field",
    type=click.Choice(["both", *THINKING_NAMES]),
    default="both",
    show_default=True,
    help="Where a chat reply holds the thinking.",
)
@click.option(
    "--idle",
    type=click.IntRange(1, 31_536_000),
    metavar="SECONDS",
    help="Stop a stack that nobody has used for so long, unless it is pinned or sets its own `idle`.",
)
@click.option(
    "--peer",
    multiple=True,
    metavar="NAME=URL",
    help="Also serve the models of this gateway or engine. Its key goes in CLUB_PEER_NAME_KEY.",
)
@click.option("--allow-actions", is_flag=True, help="Let the dashboard at /club/ change the rig, and download.")
@click.option("--allow-origin", multiple=True, metavar="URL", help="Let this web page use the gateway.")
@click.option(
    "--max-wait",
    type=click.IntRange(0, 86400),
    default=600,
    show_default=True,
    metavar="S",
    help="Seconds a request may wait for a switch.",
)
@click.option(
    "--max-waiting",
    type=click.IntRange(1, 900),
    default=64,
    show_default=True,
    metavar="N",
    help="Most requests that may wait.",
)
@click.option(
    "--max-body",
    type=click.IntRange(1, 1024),
    default=32,
    show_default=True,
    metavar="MIB",
    help="Largest request, in MiB.",
)
@click.option("--print-unit", is_flag=True, help="Print a systemd user unit with these options, and exit.")
@settings_options
@json_option
@click.pass_context
def command(
    ctx: click.Context, /, settings: tuple[str, ...], env_file: Path | None, as_json: bool, **options: Any
) -> None:
    """Serve one address that outlasts switches. Clients choose the thinking by model name."""
    context = Context(Home.locate(), env_file, Progress(Live()))
    config = read_config(context, settings, options)
    needs_key = bool(config.api_key) or not is_loopback(config.address.address)
    if options["print_unit"]:
        flags = ["--port", str(config.address.number), "--bind", config.address.address, *other_flags(ctx, config)]
        text = printed_unit([*own_command(), "gateway", *flags], os.environ, context.home.config, needs_key)
        output.result(as_json, {"unit": text}, lambda: output.document(text))
        return
    if needs_key and not config.api_key:
        hint = f"Set one, and give it to your clients: export {KEY_VARIABLE}=$(openssl rand -hex 16)"
        raise BadInput(
            "needs_key", f"On {config.address.address}, others could use the gateway, and it has no key.", hint
        )
    try:
        from club.gateway.proxy.serve import serve
    except ImportError as error:
        raise missing_extra("gateway", error) from None
    url = config.address.url
    ready = f"The gateway serves at {url}/v1. Choose the thinking by model name, from {url}/v1/models."
    ready += f" Its dashboard is at {url}/club/."

    def on_ready() -> None:
        output.result(as_json, {"url": url}, lambda: output.stdout(ready))
        notify_ready()

    serve(context, config, on_ready, log=lambda line: output.stderr(line, time.strftime("%X "), dim=True))


def read_config(context: Context, settings: tuple[str, ...], options: dict[str, Any]) -> GatewayConfig:
    environment = context.resolver(settings).environment
    for override in from_flags(settings):
        override.value()
        if override.key == "api_key" or not options["on_demand"]:
            message = "--set is for the switches that --on-demand starts, and takes no api_key."
            raise BadInput(
                "usage", message, "The gateway has its own --port and --bind; a stack's key goes in CLUB_API_KEY."
            )
    key, source = (
        (options["api_key"], "--api-key")
        if options["api_key"] is not None
        else (environment.get(KEY_VARIABLE), KEY_VARIABLE)
    )
    secret = None if key is None else Override("api_key", key, source).value()
    if key is not None and secret is None:
        raise BadInput("bad_setting", f"{source} holds no key.", "Give one, or leave it out.")
    origins = frozenset(origin.strip().lower().rstrip("/") for origin in options["allow_origin"])
    for origin in origins:
        if not re.fullmatch(r"[a-z][a-z0-9+.-]*://[^/\s*]+", origin):
            raise BadInput(
                "usage", f"--allow-origin {shorten(origin)} is not an origin.", "Write it as http://localhost:3000."
            )
    return GatewayConfig(
        address=Port(Override("bind", options["bind"], "--bind").value(), options["port"]),
        api_key=secret and secret.value,
        origins=origins,
        on_demand=options["on_demand"],
        settings=settings,
        min_stay_s=options["min_stay"],
        effort_presets=_effort_presets(options["effort"], Presets(context.home)),
        thinking_names=THINKING_NAMES if options["thinking_field"] == "both" else (options["thinking_field"],),
        max_wait_s=options["max_wait"],
        max_waiting=options["max_waiting"],
        max_body_mib=options["max_body"],
        idle_s=options["idle"],
        peers=_peers(options["peer"], environment),
        allows_actions=options["allow_actions"],
        defaults=tuple(name.strip().lower() for name in options["defaults"]),
    )


def _peers(assignments: tuple[str, ...], environment: Environment) -> tuple[PeerAddress, ...]:
    peers: dict[str, PeerAddress] = {}
    for assignment in assignments:
        name, _, url = assignment.partition("=")
        try:
            address = base_url(url)
        except BadInput:
            address = ""
        if not (address and re.fullmatch(r"[\w.-]{1,63}", name, re.ASCII)) or name in peers:
            hint = "Write --peer attic=http://attic:8008, each name once, and put any key in CLUB_PEER_ATTIC_KEY."
            raise BadInput("usage", "--peer needs a name and an address.", hint)
        variable = model_variable("CLUB_PEER_", name) + "_KEY"
        secret = Override("api_key", environment.get(variable) or "", variable).value()
        peers[name] = PeerAddress(name, address, secret and secret.value)
    return tuple(peers.values())


def _effort_presets(assignments: tuple[str, ...], presets: Presets) -> dict[str, str]:
    chosen = dict(effort.DEFAULT_PRESETS)
    for assignment in assignments:
        level, _, preset = assignment.strip().lower().partition("=")
        if level not in effort.LEVELS:
            raise BadInput("usage", f"There is no effort level {shorten(level)}.", suggest(level, effort.LEVELS))
        if preset not in presets:
            raise BadInput(
                "usage", f"--effort {level}: there is no preset {shorten(preset)}.", suggest(preset, presets.names)
            )
        chosen[level] = preset
    return chosen


def other_flags(ctx: click.Context, config: GatewayConfig) -> list[str]:
    """Those that start the same gateway again, except for its address and its key."""
    limits = [
        name
        for name in ("idle", "min_stay", "thinking_field", "max_wait", "max_waiting", "max_body")
        if ctx.get_parameter_source(name) is not ParameterSource.DEFAULT
    ]
    return [
        *(["--on-demand"] if config.on_demand else []),
        *(word for peer in config.peers for word in ("--peer", f"{peer.name}={peer.url}")),
        *(word for name in config.defaults for word in ("--default", name)),
        *(["--allow-actions"] if config.allows_actions else []),
        *(word for origin in sorted(config.origins) for word in ("--allow-origin", origin)),
        *(word for name in limits for word in (f"--{name.replace('_', '-')}", str(ctx.params[name]))),
        *(word for assignment in ctx.params["effort"] for word in ("--effort", assignment)),
        *(word for setting in config.settings for word in ("--set", setting)),
        *(("--env-file", str(ctx.params["env_file"].absolute())) if ctx.params["env_file"] else ()),
    ]
