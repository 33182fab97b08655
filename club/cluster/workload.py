"""What a variant's pod runs. It is read from the rendered compose file, so both have the same arguments."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import yaml

from club.backend.labels import spec_of
from club.base.files import read_text
from club.base.paths import Home
from club.cluster.nodes import NodeNeeds
from club.engines.base import Json
from club.errors import BadInput
from club.stacks.spec import StackSpec
from club.variants.render import render, secret_variables
from club.variants.resolved import ResolvedVariant

_ON_THE_CLAIM = Path("/weights-claim")  # stands in for model_dir, whose links on this machine then do not count
_NODE_CACHES = "/var/cache/club"
# Compose's keys that a pod has its own way to say.
_SAID_OTHERWISE = ("init", "restart", "stop_grace_period", "network_mode", "ports", "deploy", "logging", "labels")
_COMPOSE_ONLY_SETTINGS = ("bind", "gpu_driver", "restart", "read_ahead", "release_timeout", "sleep", "sleep_timeout")
_VARIABLE = re.compile(r"\$[{A-Za-z_]")


class _Mount(msgspec.Struct):
    type: str
    source: str
    target: str
    read_only: bool = False


class _Service(msgspec.Struct):
    image: str
    command: list[str | int]
    entrypoint: list[str] = []
    environment: dict[str, str | int] = {}
    volumes: list[_Mount] = []
    ipc: str | None = None
    shm_size: str | int | None = None


@dataclass(frozen=True)
class Volume:
    target: str
    source: Json  # as a pod's `volumes` has it, without the name
    is_read_only: bool = False


@dataclass(frozen=True)
class Workload:
    """Arguments and variables keep Compose's `$$` for `$`, which Kubernetes reads the same way."""

    spec: StackSpec
    needs: NodeNeeds
    image: str
    entrypoint: Sequence[str]
    arguments: Sequence[str]
    variables: dict[str, str]
    volumes: Sequence[Volume]
    files: dict[str, str]  # the text for each path in the container
    has_key: bool
    runtime_class: str | None
    fetch: Json | None = None  # the container that downloads weights


def workload_of(resolved: ResolvedVariant, home: Home) -> tuple[Workload, list[str]]:
    """With warnings about what has no effect on a cluster."""
    _require_template(resolved)
    settings = replace(resolved.settings, sleep=False)
    resolved = replace(resolved, settings=settings)
    if settings.weights_claim:
        resolved = replace(resolved, settings=replace(settings, model_dir=_ON_THE_CLAIM))
    cards = 0 if settings.on_cpu else settings.cards
    service, unknown_keys = _read_service(resolved, render(resolved, home, [str(index) for index in range(cards)]))
    template = resolved.files.get("chat_template")
    files = {template.in_container: read_text(template.path)} if template else {}
    volumes = [_volume(mount, resolved) for mount in service.volumes if mount.target not in files]
    if service.ipc == "host" or service.shm_size:  # a pod's own is only 64 MB
        volumes.append(Volume("/dev/shm", {"emptyDir": {"medium": "Memory"}}))
    spec = spec_of(resolved)
    workload = Workload(
        spec=spec,
        needs=NodeNeeds.of(cards, spec.vram_mib, settings.nodes or ()),
        image=service.image,
        entrypoint=service.entrypoint,
        arguments=[str(argument) for argument in service.command],
        variables={name: str(value) for name, value in service.environment.items()},
        volumes=volumes,
        files=files,
        has_key=settings.api_key is not None,
        runtime_class=None if settings.runtime_class == "auto" else settings.runtime_class,
    )
    warnings = [f"The template's `{key}` has no place in a pod, and is left out." for key in unknown_keys]
    return workload, warnings + _unused_settings(resolved)


def _require_template(resolved: ResolvedVariant) -> None:
    name = resolved.variant.name
    if resolved.service:
        hint = "Use a variant from `club list`, or `club add` its model."
        raise BadInput("not_supported", f"{name} is a compose file, which club runs only under Docker.", hint)
    if secret_variables(resolved).keys() - {resolved.engine.key_variable}:
        message = "env or extra_args holds a password or a token, which a Deployment would show to all who can read it."
        raise BadInput("bad_setting", message, "Leave it out. On a cluster, club keeps only api_key in a Secret.")
    if resolved.auto_settings:
        key = resolved.auto_settings[0]
        hint = f"Add --set {key}=N. `{resolved.command('fit')} --card CARDS` shows what fits."
        raise BadInput("bad_setting", f"{key}=auto needs to read the cards, which club cannot do on a cluster.", hint)


def _read_service(resolved: ResolvedVariant, compose: str) -> tuple[_Service, list[str]]:
    try:
        [written] = yaml.safe_load(compose)["services"].values()
        service = msgspec.convert(written, _Service)
    except (yaml.YAMLError, msgspec.ValidationError, ValueError, LookupError, TypeError, AttributeError) as error:
        message = f"The template of {resolved.variant.name} cannot become a pod: {' '.join(str(error).split())}"
        raise BadInput(
            "bad_template", message, "Keep to one service, in the forms of the built-in templates."
        ) from None
    if resolved.settings.api_key:
        service.environment.pop(resolved.engine.key_variable, None)
    for text in map(str, (*service.command, *service.environment.values())):
        if _VARIABLE.search(text.replace("$$", "")):
            message = f"The template of {resolved.variant.name} has {text}, which only Compose can fill in."
            raise BadInput("bad_template", message, "Write the value itself, or use the setting env.")
    return service, [key for key in written if key not in (*_Service.__struct_fields__, *_SAID_OTHERWISE)]


def _volume(mount: _Mount, resolved: ResolvedVariant) -> Volume:
    settings = resolved.settings
    path = mount.source.replace("$$", "$")
    source: Json
    if mount.type != "bind":  # a cache. Where weights are on a claim, host paths may well be forbidden.
        on_node = {"hostPath": {"path": f"{_NODE_CACHES}/{path}", "type": "DirectoryOrCreate"}}
        source = {"emptyDir": {}} if settings.weights_claim else on_node
    elif Path(path) == _ON_THE_CLAIM:
        source = {"persistentVolumeClaim": {"claimName": settings.weights_claim}}
    elif any(Path(path) == file.mount for file in resolved.files.values()):
        source = {"hostPath": {"path": path, "type": "DirectoryOrCreate" if settings.fetch_weights else "Directory"}}
    else:
        source = {"hostPath": {"path": path}}
    return Volume(mount.target.replace("$$", "$"), source, mount.read_only)


def _unused_settings(resolved: ResolvedVariant) -> list[str]:
    unused = [key for key in _COMPOSE_ONLY_SETTINGS if key in resolved.overridden]
    unused += [key for key in ("keep_cache", "pin", "idle") if getattr(resolved.settings, key)]
    if resolved.settings.gpu[0] not in ("auto", "none"):
        unused.append("gpu")  # the device plugin cannot be asked for a certain card
    return [f"{resolved.sources[key]}: {key} does not apply to Kubernetes, so it is unused." for key in unused]
