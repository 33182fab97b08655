"""club's own copy of somebody's compose file: one service, with the port, cards and labels that club manages."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import yaml

from club import __version__
from club.engines.settings import Settings
from club.rig.containers import Port
from club.variants.card_variables import device_ids
from club.variants.compose.flatten import Document
from club.variants.compose.service import CARD_VARIABLES, ComposeService, cdi_name
from club.variants.resolved import ResolvedVariant

_REPLACED = ("container_name", "build", "depends_on", "links", "profiles", "pull_policy", "networks", "gpus", "scale")
_MAY_HOLD_SECRETS = ("environment", "command", "entrypoint", "healthcheck", "labels")


@dataclass(frozen=True)
class Rewritten:
    text: str
    secrets: Mapping[str, str]  # the variables that Compose needs for it


def rewrite(
    resolved: ResolvedVariant, cards: Sequence[str], labels: Mapping[str, str], variables: Mapping[str, str]
) -> Rewritten:
    service = resolved.service
    assert service is not None
    settings = resolved.settings
    definition = {key: value for key, value in service.definition.items() if key not in _REPLACED and value is not None}
    networks = _external_networks(service)
    definition |= {
        "image": settings.image,
        "restart": settings.restart,
        "ports": [f"{port}:{target}" for port, target in published_ports(service, settings).items()],
        "volumes": list(map(_volume, service.definition["volumes"])),
        "environment": {name: value for name, value in service.variables.items() if name not in CARD_VARIABLES},
        **({"networks": networks} if networks else {"network_mode": "bridge"}),
    }
    definition["environment"] |= dict(settings.env)
    secrets = list(service.secrets)
    if settings.api_key:
        definition["environment"][resolved.engine.key_variable] = settings.api_key.value
        secrets = sorted([*secrets, settings.api_key.value], key=len, reverse=True)
    if settings.extra_args:
        definition["command"] = [*definition.get("command", ()), *settings.extra_args]
    _hand_over_cards(definition, device_ids(resolved, cards), settings.gpu_driver)
    escaper = _Escaper(secrets)
    definition = {key: escaper.escape(value, key in _MAY_HOLD_SECRETS) for key, value in definition.items()}
    definition["environment"] = escaper.escape(dict(variables), False) | definition["environment"]
    definition["labels"] = definition.get("labels", {}) | escaper.escape(dict(labels), False)
    document = {"services": {service.name: definition}, **escaper.escape(_used_top_level(service, networks), False)}
    origin = "".join(char if char.isprintable() else " " for char in str(service.path))
    comment = f"# From {origin}\n# Rendered by club {__version__}. Edit that file, not this one.\n"
    return Rewritten(comment + yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=10**6), escaper.used)


def published_ports(service: ComposeService, settings: Settings) -> dict[Port, str]:
    """The port in the container for each one on the host, the engine's first."""
    ports = {Port(settings.bind, settings.port): str(service.port["target"])}
    for port in service.definition["ports"]:
        if port != service.port:
            address = settings.bind if Port(port["host_ip"], 0).is_everywhere else port["host_ip"]
            ports.setdefault(Port(address, port["published"]), f"{port['target']}/{port['protocol']}")
    return ports


def changes(resolved: ResolvedVariant) -> list[str]:
    """How the container differs from what `docker compose up` would make."""
    service, settings = resolved.service, resolved.settings
    if service is None:
        return []
    definition = service.definition
    found = []
    before, after = Port(service.port["host_ip"], service.port["published"]), Port(settings.bind, settings.port)
    if before != after:
        undo = f" (--set bind={before.address} undoes that)" if before.address != after.address else ""
        found.append(f"it is published on {after}, not {before}{undo}")
    if settings.on_cpu and service.gpu_requests:
        found.append("it gets no card")
    elif not settings.on_cpu:
        among = "" if settings.gpu == ("auto",) else f" among {', '.join(settings.gpu)}"
        found.append(f"it sees only the {settings.cards} card(s) that club chooses{among}")
    if definition.get("restart", "no") != settings.restart:
        found.append(f"its restart policy is {settings.restart}, not {definition.get('restart', 'no')}")
    if definition.get("container_name"):
        found.append(f"its container is not named {definition['container_name']}")
    if others := [name for name in service.document["services"] if name != service.name]:
        found.append(f"{', '.join(others[:10])} will not be started, nor reach it by its service's name")
    return [f"Unlike in {service.path.name}, {'; '.join(found)}."] if found else []


def _volume(volume: Document) -> Document | str:
    """Only the short form makes a missing folder under every Compose."""
    options = volume.get("bind")
    if options is None or options.get("create_host_path") is False or ":" in volume["source"] + volume["target"]:
        return volume
    modes = ["ro" if volume.get("read_only") else "rw", options.get("selinux"), options.get("propagation")]
    return f"{volume['source']}:{volume['target']}:{','.join(filter(None, modes))}"


def _external_networks(service: ComposeService) -> Document:
    """A network of the file's own would be made anew for every boot, and never removed."""
    defined = service.document.get("networks") or {}
    joined = service.definition.get("networks") or {"default": None}
    return {name: joined[name] or {} for name in joined if (defined.get(name) or {}).get("external")}


def _used_top_level(service: ComposeService, networks: Document) -> Document:
    used: dict[str, set[Any]] = {"networks": set(networks)}
    for section in ("volumes", "secrets", "configs"):
        entries = service.definition.get(section) or ()
        used[section] = {entry.get("source") if isinstance(entry, dict) else entry for entry in entries}
    sections = {
        section: {name: value for name, value in (service.document.get(section) or {}).items() if name in names}
        for section, names in used.items()
    }
    return {section: entries for section, entries in sections.items() if entries}


def _hand_over_cards(definition: Document, devices: Sequence[str], driver: str) -> None:
    if definition.get("runtime") == "nvidia":
        del definition["runtime"]
    if "devices" in definition:
        definition["devices"] = [device for device in definition["devices"] if not cdi_name(device)]
    resources = dict((definition.pop("deploy", None) or {}).get("resources") or {})
    reservations = {key: value for key, value in resources.pop("reservations", {}).items() if key != "devices"}
    if devices:
        reservations["devices"] = [{"driver": driver, "capabilities": ["gpu"], "device_ids": list(devices)}]
    if resources := resources | ({"reservations": reservations} if reservations else {}):
        definition["deploy"] = {"resources": resources}


class _Escaper:
    """Keeps Compose from expanding a `$` again, and puts a variable in the place of each secret."""

    def __init__(self, secrets: Sequence[str]) -> None:
        self._pattern = re.compile("|".join([*(rf"(?<![^\W_]){re.escape(secret)}" for secret in secrets), r"\$"]))
        self._names: dict[str, str] = {}

    @property
    def used(self) -> dict[str, str]:
        return {name: secret for secret, name in self._names.items()}

    def escape(self, value: Any, hides_secrets: bool) -> Any:
        if isinstance(value, dict):
            return {key: self.escape(inner, hides_secrets) for key, inner in value.items()}
        if isinstance(value, list):
            return [self.escape(inner, hides_secrets) for inner in value]
        if not isinstance(value, str):
            return value
        return self._pattern.sub(self._replacement, value) if hides_secrets else value.replace("$", "$$")

    def _replacement(self, found: re.Match[str]) -> str:
        if found[0] == "$":
            return "$$"
        name = self._names.setdefault(found[0], f"CLUB_SECRET_{len(self._names) + 1}")
        return f"${{{name}:?set it to the secret from the original file}}"


class _Dumper(yaml.SafeDumper):
    """Quotes whatever another YAML reader might take for a number."""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = None if re.fullmatch(r"[A-Za-z_/][\w./-]*", text) else "|" if "\n" in text else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)
