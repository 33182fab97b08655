"""`club connect`."""

from dataclasses import dataclass

from club.commands.connect.clients import CLIENTS, ClientKind, Endpoint, TaskModel
from club.commands.connect.config_files import ConfigFile, Written, differing
from club.commands.connect.preset import NO_PRESET, USUAL_BUDGET_PRESET, PresetChooser
from club.commands.context import Context
from club.commands.presets import can_think, usable_presets
from club.engines.base import Json
from club.engines.client import Client, base_url
from club.errors import BadInput, ClubError, shorten, suggest
from club.gbnf.think import split
from club.rig.containers import Port
from club.settings.schema import POOLING_TASKS
from club.stacks.gateways import DEFAULT_PORT, KEY_VARIABLE, RunningGateway, running_gateways
from club.stacks.spec import StackSpec
from club.thinking import presets
from club.thinking.grammars import DEFAULT_GRAMMAR, grammar_paths, load_grammar
from club.variants.tasks import does_not_chat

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
    replaced: list[str]  # the keys in the file that had another value


def connect(
    context: Context, client: str, preset: str | None, stack: str | None, url: str | None, write: bool
) -> Connection:
    name = client.strip().lower()
    if name not in CLIENTS:
        raise BadInput("usage", f"club does not know the client {shorten(client)}.", suggest(name, CLIENTS))
    kind = CLIENTS[name]
    if write and not kind.files:
        raise BadInput("usage", f"{name} has no config file to write.", "Leave out --write.")
    preset = preset.strip().lower() if preset else None
    endpoint = _at_url(context, url, preset) if url else _on_this_rig(context, stack, preset)
    if endpoint.context < _SMALLEST_AGENT_CONTEXT and kind.is_agent:
        context.progress.warn(
            f"A context of {endpoint.context:,} tokens is short for {name}, whose own prompt takes over 10,000."
        )
    file = ConfigFile.first_of(kind.files, kind.syntax) if kind.files else None
    saved = file.peek() if file else {}
    setup = kind.setup(endpoint, saved)
    written = file.write(setup.keys) if file and write else Written()
    for warning in (*setup.warnings, *_outranking_files(kind, setup.keys)):
        context.progress.warn(warning)
    if file and not write and setup.env_is_enough and (in_the_way := ", ".join(differing(saved, setup.keys))):
        context.progress.warn(f"{file.name} sets {in_the_way}, and outranks these variables. Add --write to change it.")
    return Connection(
        client=name,
        url=endpoint.url,
        model=endpoint.model,
        context=endpoint.context,
        env=setup.env,
        files={file.name: file.snippet(setup.keys)} if file else {},
        env_is_enough=setup.env_is_enough,
        notes=setup.notes,
        written=[file.name] if file and write else [],
        backups=[str(written.backup)] if written.backup else [],
        replaced=list(written.replaced),
    )


def _outranking_files(kind: ClientKind, keys: Json) -> list[str]:
    """A warning for each file that the client would obey instead, when it is run in this folder."""
    own = ConfigFile.first_of(kind.files, kind.syntax).path if kind.files else None
    files = [ConfigFile(name, kind.syntax) for name in kind.outranked_by]
    return [
        f"{file.path} sets {in_the_way}, and outranks this set-up. To use club, delete that from it."
        for file in files
        if file.path != own and (in_the_way := ", ".join(differing(file.peek(), keys)))
    ]


def _on_this_rig(context: Context, stack_name: str | None, preset: str | None) -> Endpoint:
    grammars = grammar_paths(context.home)
    _ensure_known(preset, [*grammars, *presets.LISTED], "There is no preset")
    snapshot = context.session().read_stacks()
    stack = snapshot.select_chat(stack_name)
    client = stack.client()
    tokens = _context_tokens(client)
    passed = [gate for gate, status in (snapshot.state.current[stack.key].gates or {}).items() if status == "pass"]
    thinks = "fire" in passed or can_think(client, stack.spec)
    possible = usable_presets(stack.spec, grammars, thinks=thinks, fires=True)
    chooser = PresetChooser(client, stack.spec, possible, passed, context.progress)
    if preset and not (preset in grammars and _binds_only_the_answer(context, preset)):
        chooser.check(preset)
    gateway = next(iter(running_gateways(context.home)), None)
    if gateway is None:
        context.progress.warn("No gateway is running. Start one with `club gateway`, and leave it running.")
        has_key = bool(context.environment().get(KEY_VARIABLE))
        gateway = RunningGateway(address="127.0.0.1", port=DEFAULT_PORT, has_key=has_key)
    beside = [each for each in reversed(snapshot.existing(snapshot.state.current)) if each.spec.task in POOLING_TASKS]
    beside = [each for each in beside if each in snapshot.usable or snapshot.state_of(each.key).is_idle]
    has_stack_key = any(each.api_key for each in (stack, *beside))
    return Endpoint(
        url=Port(gateway.address, gateway.port).url,
        model=_model_name(client, preset or chooser.best()),
        context=tokens,
        key_variable=KEY_VARIABLE if gateway.has_key else "CLUB_API_KEY" if has_stack_key else None,
        is_local_only=gateway.address in ("127.0.0.1", "::1"),
        has_vision=bool(stack.spec.vision),
        task_models=tuple(
            TaskModel(each.spec.task, each.spec.model or each.variant, each.spec.context) for each in beside
        ),
    )


def _at_url(context: Context, url: str, preset: str | None) -> Endpoint:
    key = context.environment().get(KEY_VARIABLE)
    client = Client(base_url(url), key)
    if not client.is_gateway:
        raise ClubError(
            "not_a_gateway", f"{client.url} is not a club gateway with a stack behind it.", "Check the address."
        )
    if (task := client.models[0].get("task", "chat")) != "chat":  # it lists those that chat first
        raise does_not_chat(client.model_names[0], str(task))
    tokens = _context_tokens(client)
    prefix = f"{client.model_names[0]}:"
    listed = [model["id"].removeprefix(prefix) for model in client.models if model["id"].startswith(prefix)]
    # A gateway lists grammars once the stack has passed `fire`, which it may not have been asked yet.
    possible = [*listed, DEFAULT_GRAMMAR] if USUAL_BUDGET_PRESET in listed else listed
    _ensure_known(preset, [*listed, DEFAULT_GRAMMAR, *presets.LISTED], "That gateway has no preset")
    passed = ["fire"] if DEFAULT_GRAMMAR in listed else []
    chooser = PresetChooser(client, StackSpec(), possible, passed, context.progress)
    if preset:
        chooser.check(preset)
    return Endpoint(
        url=client.url,
        model=_model_name(client, preset or chooser.best()),
        context=tokens,
        key_variable=KEY_VARIABLE if key else None,
        is_local_only=not key,
        has_vision=client.models[0].get("vision") is True,
        task_models=tuple(
            TaskModel(model["task"], model["id"], model.get("max_model_len"))
            for model in client.models
            if model.get("task") in POOLING_TASKS
        ),
    )


def _ensure_known(preset: str | None, known: list[str], complaint: str) -> None:
    if preset and preset not in (*known, NO_PRESET) and not presets.without_grammar(preset):
        raise BadInput("usage", f"{complaint} {shorten(preset)}.", suggest(preset, [*known, NO_PRESET]))


def _binds_only_the_answer(context: Context, grammar: str) -> bool:
    """Such a grammar needs no thinking."""
    return split(load_grammar(context.home, grammar).source.grammar) is None


def _context_tokens(client: Client) -> int:
    if client.context is None:
        raise ClubError("unknown_context", "The server does not tell its context length.", "See `club status`.")
    return client.context


def _model_name(client: Client, preset: str) -> str:
    model = client.model_names[0]
    return model if preset == NO_PRESET else f"{model}:{preset}"
