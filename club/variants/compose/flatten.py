"""Lets Compose resolve a project, and picks the one service to run. The originals are only read."""

import shlex
from pathlib import Path
from typing import Any

from club.errors import BadInput, shorten, suggest
from club.rig.compose import Compose
from club.rig.compose_project import Project

Document = dict[str, Any]

_BIND_OPTIONS = {
    **dict.fromkeys(("z", "Z"), "selinux"),
    **dict.fromkeys(("shared", "rshared", "slave", "rslave", "private", "rprivate"), "propagation"),
}


def flatten(compose: Compose, project: Project, name: str | None) -> tuple[str, Document]:
    """The service's name, and the files as one: with every variable filled in, in one spelling for every Compose."""
    path = project.files[0]
    document = replace_in_values(compose.config(project), "$$", "$")
    services = document.get("services") or {}
    name = _chosen(path, list(services), name or _chosen_by_profile(project, services))
    service = services[name]
    _refuse_unsupported(path, service)
    service["ports"] = [_port(path, port) for port in service.get("ports") or ()]
    service["volumes"] = [_volume(volume) for volume in service.get("volumes") or ()]
    for key in ("command", "entrypoint"):
        if isinstance(service.get(key), str):
            service[key] = _words(path, service[key])
    document["volumes"] = {
        key: {"name": f"{document['name']}_{key}", **(volume or {})}
        for key, volume in (document.get("volumes") or {}).items()
    }
    return name, document


def replace_in_values(value: Any, old: str, new: str) -> Any:
    if isinstance(value, dict):
        return {key: replace_in_values(inner, old, new) for key, inner in value.items()}
    if isinstance(value, list):
        return [replace_in_values(inner, old, new) for inner in value]
    return value.replace(old, new) if isinstance(value, str) else value


def _chosen_by_profile(project: Project, services: Document) -> str | None:
    """The one service that Compose would start, if COMPOSE_PROFILES leaves only one."""
    active = {profile.strip() for profile in project.variables.get("COMPOSE_PROFILES", "").split(",")} - {""}
    started = [name for name, service in services.items() if active & set(service.get("profiles") or active)]
    return started[0] if len(started) == 1 else None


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
        what = "`build` without `image`"
        hint = "Add `image: NAME`, and run `docker compose build` first."
    elif mode != "bridge":
        what = f"`network_mode: {mode}`"
        hint = "Remove it, and publish the engine's port under `ports`."
    elif replicas != 1:
        what = "several replicas"
        hint = "Run one, and use `club switch --keep` for another beside it."
    elif service.get("volumes_from"):
        what = "`volumes_from`"
        hint = "List the mounts under `volumes`."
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
        return long_form | ({"volume": {"nocopy": True}} if "nocopy" in modes else {})
    bind = {_BIND_OPTIONS[mode]: mode for mode in modes if mode in _BIND_OPTIONS}
    return long_form | {"type": "bind", "bind": bind}


def _words(path: Path, line: str) -> list[str]:
    try:
        return shlex.split(line)
    except ValueError:
        raise BadInput("bad_compose_file", f"{path}: the command has an unclosed quote.", "Close it.") from None
