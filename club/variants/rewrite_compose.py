"""club's own copy of somebody's compose file: one service, with the port, cards and labels that club manages."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from club import __version__
from club.base import yamlfile
from club.engines.settings import Settings
from club.rig.containers import Port
from club.variants.card_variables import device_ids
from club.variants.compose.cards import CUDA_MASK, HOOK_MASK, cdi_name
from club.variants.compose.flatten import Document, replace_in_values
from club.variants.compose.service import ComposeService
from club.variants.references import References, secrets_of
from club.variants.resolved import ResolvedVariant

_REPLACED = ("container_name", "build", "depends_on", "links", "profiles", "pull_policy", "networks", "gpus", "scale")
_HOLD_NO_SECRET = ("image", "restart", "ports", "network_mode", "deploy")  # club writes these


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
        "environment": _environment(service, cards, variables),
        **({"networks": networks} if networks else {"network_mode": "bridge"}),
    }
    definition["environment"] |= dict(settings.env)
    if settings.api_key:
        definition["environment"][resolved.engine.key_variable] = settings.api_key.value
    if service.key_in_config:  # it outranks the variable, which is where the gates and the gateway look
        definition["environment"][resolved.engine.key_variable] = service.key_in_config
    if settings.extra_args:
        definition["command"] = [*definition.get("command", ()), *settings.extra_args]
    _hand_over_cards(definition, device_ids(resolved, cards), settings.gpu_driver)
    references = References(secrets_of(resolved), "the original file")
    definition = {key: value if key in _HOLD_NO_SECRET else references.mark(value) for key, value in definition.items()}
    definition["environment"] = dict(variables) | definition["environment"]
    definition["labels"] = definition.get("labels", {}) | dict(labels)
    document = {"services": {service.name: definition}, **references.mark(_used_top_level(service, networks))}
    origin = "".join(char if char.isprintable() else " " for char in " and ".join(map(str, service.paths)))
    comment = f"# From {origin}\n# Rendered by club {__version__}. Edit that file, not this one.\n"
    escaped = replace_in_values(document, "$", "$$")  # or Compose would expand it again
    return Rewritten(comment + references.fill(yamlfile.dump(escaped)), references.variables)


def _environment(service: ComposeService, cards: Sequence[str], variables: Mapping[str, str]) -> dict[str, str]:
    """The file's variables, with those that choose cards made to agree with `cards`. `variables` may hold a mask."""
    asked = service.cards
    if not (cards or asked.requests):
        return service.variables
    replaced = (HOOK_MASK, CUDA_MASK, *(variables if CUDA_MASK in variables else ()))
    kept = {name: value for name, value in service.variables.items() if name not in replaced}
    is_by_uuid = cards and asked.mask and all(card.startswith(tuple(asked.mask)) for card in cards)
    if is_by_uuid and len(cards) == len(asked.mask) and not asked.mask[0].isdigit():
        return kept | {CUDA_MASK: ",".join(asked.mask)}
    if CUDA_MASK not in variables and (asked.is_privileged or (asked.device_files and not cards)):
        return kept | {CUDA_MASK: ",".join(cards)}  # there is no card, or their indices are unknown
    return kept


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
    service = resolved.service
    settings = resolved.settings
    if service is None:
        return []
    definition = service.definition
    found = []
    before = Port(service.port["host_ip"], service.port["published"])
    after = Port(settings.bind, settings.port)
    if before != after:
        undo = f" (--set bind={before.address} undoes that)" if before.address != after.address else ""
        found.append(f"it is published on {after}, not {before}{undo}")
    if settings.on_cpu and service.cards.requests:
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
    files = " and ".join(path.name for path in service.paths)
    if found:
        return [f"Unlike in {files}, {'; '.join(found)}."]
    return [f"It runs {files}."] if len(service.paths) > 1 else []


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
