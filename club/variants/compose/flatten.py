"""Lets Compose resolve a file, and picks the one service to run. The original is only read."""

import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from club.errors import BadInput, shorten, suggest
from club.rig.compose import Compose

Document = dict[str, Any]


def flatten(compose: Compose, path: Path, name: str | None, variables: Mapping[str, str]) -> tuple[str, Document]:
    """The service's name, and the whole file: with every variable filled in, and in one spelling for every Compose."""
    document = _unescaped(compose.config(path, variables))
    services = document.get("services") or {}
    name = _chosen(path, list(services), name)
    service = services[name]
    _refuse_unsupported(path, service)
    service["ports"] = [_port(path, port) for port in service.get("ports") or ()]
    service["volumes"] = [_volume(volume) for volume in service.get("volumes") or ()]
    for key in ("command", "entrypoint"):
        if isinstance(service.get(key), str):
            service[key] = _words(path, service[key])
    project = re.sub("[^a-z0-9_-]", "", path.parent.name.lower())
    volumes = document.get("volumes") or {}
    document["volumes"] = {key: {"name": f"{project}_{key}", **(volume or {})} for key, volume in volumes.items()}
    return name, document


def _unescaped(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _unescaped(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_unescaped(inner) for inner in value]
    return value.replace("$$", "$") if isinstance(value, str) else value


def _chosen(path: Path, services: list[str], name: str | None) -> str:
    if not services:
        raise BadInput("bad_compose_file", f"{path} has no service.", "Is it the right file?")
    if name is None and len(services) > 1:
        message = f"{path} has several services, and club runs one: {', '.join(services[:10])}."
        raise BadInput("which_service", message, "Name the engine's with --set service=NAME.")
    if name is not None and name not in services:
        raise BadInput("which_service", f"{path} has no service {shorten(name)}.", suggest(name, services))
    return name or services[0]


def _refuse_unsupported(path: Path, service: Document) -> None:
    mode = str(service.get("network_mode", "bridge"))
    replicas = (service.get("deploy") or {}).get("replicas", service.get("scale", 1))
    if not service.get("image"):
        what, hint = "`build` without `image`", "Add `image: NAME`, and run `docker compose build` first."
    elif mode != "bridge":
        what, hint = f"`network_mode: {mode}`", "Remove it, and publish the engine's port under `ports`."
    elif replicas != 1:
        what, hint = "several replicas", "Run one, and use `club switch --keep` for another beside it."
    elif service.get("volumes_from"):
        what, hint = "`volumes_from`", "List the mounts under `volumes`."
    else:
        return
    raise BadInput("unsupported_compose_file", f"{path}: club does not support {what}.", hint)


def _port(path: Path, port: Any) -> Document:
    if not isinstance(port, dict):  # Compose 1.29 keeps the short form for a port with an address
        published, _, target = str(port).rpartition(":")
        address, _, published = published.rpartition(":")
        target, _, protocol = target.partition("/")
        port = {"host_ip": address.strip("[]"), "published": published, "target": target, "protocol": protocol}
    published = str(port.get("published") or port["target"])
    if not (published.isdigit() and str(port["target"]).isdigit()):
        raise BadInput("unsupported_compose_file", f"{path}: club does not support a range of ports.", "Give one.")
    return {
        "host_ip": port.get("host_ip") or "0.0.0.0",
        "published": int(published),
        "target": int(port["target"]),
        "protocol": port.get("protocol") or "tcp",
    }


def _volume(volume: Any) -> Document:
    if isinstance(volume, dict):
        return volume
    if ":" not in volume:
        return {"type": "volume", "target": volume}
    source, target, *options = volume.split(":")
    modes = ",".join(options).split(",")
    long_form = {"type": "volume", "source": source, "target": target, "read_only": "ro" in modes}
    if not source.startswith("/"):
        return long_form
    label = next(({"selinux": mode} for mode in modes if mode in ("z", "Z")), {})
    return long_form | {"type": "bind", "bind": label}


def _words(path: Path, line: str) -> list[str]:
    try:
        return shlex.split(line)
    except ValueError:
        raise BadInput("bad_compose_file", f"{path}: the command has an unclosed quote.", "Close it.") from None
