"""Each client's set-up, for the machine that the dashboard is open on. No file of any client is read or written."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from club.commands.connect.clients import CLIENTS, Endpoint, TaskModel, export_lines
from club.commands.connect.config_files import ConfigFile
from club.commands.connect.preset import NO_PRESET
from club.engines.base import Json
from club.gateway.config import GatewayConfig
from club.gateway.guard import is_loopback
from club.gateway.refusal import Refusal
from club.settings.schema import POOLING_TASKS
from club.stacks.gateways import KEY_VARIABLE
from club.stacks.stack import Stack


@dataclass(frozen=True)
class ShownSetup:
    client: str
    env: str  # lines for a shell
    notes: list[str]
    files: dict[str, str] = field(default_factory=dict)  # by path: what to add to each
    command: str | None = None  # with which `club` does the same


def client_setups(
    models: Mapping[str, Json], model: str, url: str, config: GatewayConfig, stacks: Sequence[Stack]
) -> list[ShownSetup]:
    """`models` are the entries of /v1/models, and `url` is the gateway's as the browser knows it. Raises Refusal."""
    entry = models.get(model)
    if entry is None or entry.get("task", "chat") != "chat":
        raise Refusal(404, "model_not_found", "Name a `model` that chats. /v1/models lists them.", "model")
    contexts = {stack.spec.model: stack.spec.context for stack in stacks}  # an idle stack is listed without its own
    context = entry.get("max_model_len") or contexts.get(model) or contexts.get(model.rpartition(":")[0])
    if not context:
        raise Refusal(409, "unknown_context", f"A set-up needs the context of {model}, so start it first.", "model")
    has_stack_key = any(stack.api_key for stack in stacks)
    endpoint = Endpoint(
        url=url,
        model=model,
        context=context,
        key_variable=KEY_VARIABLE if config.api_key else "CLUB_API_KEY" if has_stack_key else None,
        is_local_only=is_loopback(config.address.address),
        has_vision=entry.get("vision") is True,
        task_models=tuple(
            TaskModel(each["task"], name, each.get("max_model_len") or contexts.get(name))
            for name, each in models.items()
            if each.get("task") in POOLING_TASKS and "engine" in each  # not a variant that could only be started
        ),
    )
    first = next(iter(models))  # the model that `club connect --url` takes
    name, _, preset = (first, "", "") if model == first else model.rpartition(":")
    flags = ["--url", url, "--preset", preset or NO_PRESET] if name == first else None
    return [*(_setup(client, endpoint, flags) for client in CLIENTS), _ollama(endpoint)]


def _setup(client: str, endpoint: Endpoint, connect_flags: list[str] | None) -> ShownSetup:
    kind = CLIENTS[client]
    setup = kind.setup(endpoint, {})
    files = {}
    if kind.files and not setup.env_is_enough:
        files[kind.files[-1]] = ConfigFile(kind.files[-1], kind.syntax).snippet(setup.keys)
    key_note = [f"Put the key in the variable {endpoint.key_variable} first."] if endpoint.key_variable else []
    return ShownSetup(
        client,
        env="\n".join(export_lines(setup.env)),
        notes=[*key_note, *setup.notes],
        files=files,
        command=shlex.join(["club", "connect", client, *connect_flags, "--write"])
        if kind.files and connect_flags
        else None,
    )


def _ollama(endpoint: Endpoint) -> ShownSetup:
    note = f"Then run: ollama run {shlex.quote(endpoint.model)}"
    if endpoint.key_variable:
        note = "The `ollama` command sends no key. Use an app that can send `Authorization: Bearer KEY`."
    return ShownSetup("ollama", "\n".join(export_lines({"OLLAMA_HOST": endpoint.url})), [note])
