"""Gives each boot of a compose file the anonymous volumes of the last one, as `docker compose up` does.

Compose takes them over from the container that it replaces. It cannot here, since every boot is a project of its own.
A volume that Docker named is recorded, since only its containers tell whose it is, and they may all be removed.
"""

import hashlib
import posixpath
import re
from dataclasses import replace
from pathlib import Path

import msgspec

from club.base import stored
from club.base.paths import Home
from club.local.plan import NewStack
from club.rig.compose import PROJECT_LABEL, SERVICE_LABEL
from club.rig.containers import Container
from club.stacks.session import Session
from club.stacks.spec import HOME_LABEL, LABEL_PREFIX, StackSpec
from club.variants.compose.flatten import Document
from club.variants.compose.service import ComposeService

_ORIGIN_LABEL = LABEL_PREFIX + "project"  # the project that the container would be in without club
_DOCKERS_OWN_NAME = re.compile("[0-9a-f]{64}")


class _TakenOver(msgspec.Struct):
    format: int = stored.FORMAT
    volumes: dict[str, str] = {}  # Docker's name for each, by PROJECT/SERVICE:TARGET


def with_lasting_volumes(session: Session, new: NewStack) -> NewStack:
    """Names every volume that the file or its image leaves anonymous."""
    service = new.resolved.service
    if service is None:
        return new
    mounts = [*service.definition["volumes"], *_image_volumes(service, new)]
    if not any(map(_is_anonymous, mounts)):
        return new
    earlier = _earlier_containers(session, service, new.resolved.variant.name)
    declared = dict(service.document["volumes"])
    for index, mount in enumerate(mounts):
        if _is_anonymous(mount):
            key, declaration = _lasting_volume(session, service, posixpath.normpath(mount["target"]), earlier)
            declared[key] = declaration
            mounts[index] = mount | {"source": key}
    labels = (service.definition.get("labels") or {}) | {_ORIGIN_LABEL: service.document["name"]}
    definition = service.definition | {"volumes": mounts, "labels": labels}
    services = service.document["services"] | {service.name: definition}
    service = replace(service, document=service.document | {"services": services, "volumes": declared})
    return replace(new, resolved=replace(new.resolved, service=service))


def remember_volumes(home: Home, new: NewStack) -> None:
    """`new` is from `with_lasting_volumes`. Call it under the lock."""
    service = new.resolved.service
    if service is None or _ORIGIN_LABEL not in (service.definition.get("labels") or {}):
        return
    before = _load(home)
    volumes = dict(before)
    for mount in service.definition["volumes"]:
        target = posixpath.normpath(mount["target"])
        if mount.get("source") == _key(service, target):
            declaration = service.document["volumes"][mount["source"]]
            if declaration.get("external"):
                volumes[_place(service, target)] = declaration["name"]
            else:
                volumes.pop(_place(service, target), None)
    if volumes != before:
        stored.save(_path(home), _TakenOver(volumes=volumes))


def _path(home: Home) -> Path:
    return home.state / "volumes.json"


def _load(home: Home) -> dict[str, str]:
    path = _path(home)
    return (stored.decode(stored.read(path), _TakenOver, path) or _TakenOver()).volumes


def _place(service: ComposeService, target: str) -> str:
    return f"{service.document['name']}/{service.name}:{target}"


def _key(service: ComposeService, target: str) -> str:
    return f"{service.name}-{hashlib.sha256(target.encode()).hexdigest()[:8]}"


def _is_anonymous(mount: Document) -> bool:
    return mount.get("type") == "volume" and not mount.get("source")


def _image_volumes(service: ComposeService, new: NewStack) -> list[Document]:
    """Those that the file puts nothing in the place of."""
    in_memory = service.definition.get("tmpfs") or []
    taken = [entry.partition(":")[0] for entry in ([in_memory] if isinstance(in_memory, str) else in_memory)]
    taken += [mount["target"] for mount in service.definition["volumes"]]
    free = set(map(posixpath.normpath, new.image.volumes if new.image else ())) - set(map(posixpath.normpath, taken))
    return [{"type": "volume", "target": target} for target in sorted(free)]


def _earlier_containers(session: Session, service: ComposeService, variant: str) -> list[Container]:
    """Of this service, whether club or the user's own Compose made them. The one that ran last comes first."""
    project: str = service.document["name"]

    def is_same_service(container: Container) -> bool:
        labels = container.labels
        if HOME_LABEL not in labels:
            return labels.get(PROJECT_LABEL) == project and labels.get("com.docker.compose.oneoff") != "True"
        if labels[HOME_LABEL] != session.home.label:
            return False
        if _ORIGIN_LABEL in labels:
            return labels[_ORIGIN_LABEL] == project
        return StackSpec.from_labels(labels).variant == variant  # release 0.1.0 made it

    containers = filter(is_same_service, session.runtime.containers(f"{SERVICE_LABEL}={service.name}"))
    return sorted(containers, key=lambda container: container.started_at, reverse=True)


def _lasting_volume(
    session: Session, service: ComposeService, target: str, earlier: list[Container]
) -> tuple[str, Document]:
    """Its key in the file, and its declaration."""
    key = _key(service, target)
    own_name = f"{service.document['name']}_{key}"
    remembered = _load(session.home).get(_place(service, target))
    for name in (container.volumes.get(target, "") for container in earlier):
        if name == own_name:
            return key, {"name": own_name}
        if _DOCKERS_OWN_NAME.fullmatch(name):
            return key, {"name": name, "external": True}
    if remembered and session.runtime.has_volume(remembered):
        return key, {"name": remembered, "external": True}
    if remembered:
        session.progress.warn(f"The volume {remembered[:12]} is gone, so {service.name} gets a new one at {target}.")
    return key, {"name": own_name}
