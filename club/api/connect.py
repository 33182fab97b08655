"""`club connect`."""

from dataclasses import dataclass

from club.api.context import Context
from club.connect import config_files
from club.connect.clients import CLIENTS, Endpoint
from club.engines.client import Client, base_url
from club.errors import BadInput, ClubError, shorten, suggest
from club.rig.containers import Port
from club.stacks.gateways import DEFAULT_PORT, KEY_VARIABLE, RunningGateway, running_gateways
from club.thinking import presets
from club.thinking.grammars import DEFAULT_GRAMMAR, grammar_paths

_SMALLEST_AGENT_CONTEXT = 32768


@dataclass(frozen=True)
class Connection:
    client: str
    url: str
    model: str
    context: int
    env: dict[str, str]  # a value that starts with $ names the variable that holds the key
    files: dict[str, str]  # by path: what to add to each
    env_is_enough: bool  # the files then only make it last
    notes: list[str]
    written: list[str]
    backups: list[str]


def connect(
    context: Context, client: str, preset: str | None, stack: str | None, url: str | None, write: bool
) -> Connection:
    name = client.strip().lower()
    if name not in CLIENTS:
        raise BadInput("usage", f"club does not know the client {shorten(client)}.", suggest(name, CLIENTS))
    preset = (preset or DEFAULT_GRAMMAR).strip().lower()
    endpoint = _at_url(context, url, preset) if url else _on_this_rig(context, stack, preset)
    if endpoint.context < _SMALLEST_AGENT_CONTEXT and name in ("claude-code", "codex", "opencode"):
        context.progress.warn(
            f"A context of {endpoint.context:,} tokens is short for {name}, whose own prompt takes over 10,000."
        )
    setup = CLIENTS[name](endpoint)
    files = {config_files.located(path): keys for path, keys in setup.files.items()}
    if write and not files:
        raise BadInput("usage", f"{name} has no config file to write.", "Leave out --write.")
    backups = [config_files.write(path, keys) for path, keys in files.items()] if write else []
    return Connection(
        client=name,
        url=endpoint.url,
        model=endpoint.model,
        context=endpoint.context,
        env=setup.env,
        files={path: config_files.merged(path, keys) for path, keys in files.items()},
        env_is_enough=setup.env_is_enough,
        notes=setup.notes,
        written=list(files) if write else [],
        backups=[str(path) for path in backups if path],
    )


def _on_this_rig(context: Context, stack_name: str | None, preset: str) -> Endpoint:
    known = [*grammar_paths(context.home), *presets.LISTED, "none"]
    if preset not in known and not presets.without_grammar(preset):
        raise BadInput("usage", f"There is no preset {shorten(preset)}.", suggest(preset, known))
    stack = context.session().read_stacks().select_one(stack_name)
    gateway = next(iter(running_gateways(context.home)), None)
    if gateway is None:
        context.progress.warn("No gateway is running. Start one with `club gateway`, and leave it running.")
        has_key = bool(context.environment().get(KEY_VARIABLE))
        gateway = RunningGateway(address="127.0.0.1", port=DEFAULT_PORT, has_key=has_key)
    address = Port(gateway.address, gateway.port)
    key_variable = KEY_VARIABLE if gateway.has_key else "CLUB_API_KEY" if stack.api_key else None
    return _endpoint(address.url, stack.client(), preset, key_variable, gateway.address in ("127.0.0.1", "::1"))


def _at_url(context: Context, url: str, preset: str) -> Endpoint:
    key = context.environment().get(KEY_VARIABLE)
    server = Client(base_url(url), key)
    if not server.is_gateway:
        raise ClubError(
            "not_a_gateway", f"{server.url} is not a club gateway with a stack behind it.", "Check the address."
        )
    known = [name.partition(":")[2] for name in server.model_names if ":" in name]
    if preset not in (*known, "none") and not presets.without_grammar(preset):
        raise BadInput("usage", f"That gateway has no preset {shorten(preset)}.", suggest(preset, known))
    return _endpoint(server.url, server, preset, KEY_VARIABLE if key else None, is_local_only=not key)


def _endpoint(url: str, server: Client, preset: str, key_variable: str | None, is_local_only: bool) -> Endpoint:
    if server.context is None:
        raise ClubError("unknown_context", "The server does not tell its context length.", "See `club status`.")
    model = server.model_names[0]
    return Endpoint(
        url, model if preset == "none" else f"{model}:{preset}", server.context, key_variable, is_local_only
    )
