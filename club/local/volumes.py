"""Gives each boot of a compose file the anonymous volumes of the last one, as `docker compose up` does.

Compose takes them over from the container that it replaces. It cannot here, since every boot is a project of its own.
"""

import hashlib
import posixpath
import re
from dataclasses import replace

from club.local.plan import NewStack
from club.rig.compose import PROJECT_LABEL, SERVICE_LABEL
from club.rig.containers import Container
from club.stacks.session import Session
from club.stacks.spec import HOME_LABEL, LABEL_PREFIX, StackSpec
from club.variants.compose.flatten import Document
from club.variants.compose.service import ComposeService

_ORIGIN_LABEL = LABEL_PREFIX + "project"  # the project that the container would be in without club
_DOCKERS_OWN_NAME = re.compile("[0-9a-f]{64}")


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
            key, declaration = _lasting_volume(service, posixpath.normpath(mount["target"]), earlier)
            declared[key] = declaration
            mounts[index] = mount | {"source": key}
    labels = (service.definition.get("labels") or {}) | {_ORIGIN_LABEL: service.document["name"]}
    definition = service.definition | {"volumes": mounts, "labels": labels}
    services = service.document["services"] | {service.name: definition}
    service = replace(service, document=service.document | {"services": services, "volumes": declared})
    return replace(new, resolved=replace(new.resolved, service=service))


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


def _lasting_volume(service: ComposeService, target: str, earlier: list[Container]) -> tuple[str, Document]:
    """Its key in the file, and its declaration."""
    key = f"{service.name}-{hashlib.sha256(target.encode()).hexdigest()[:8]}"
    own_name = f"{service.document['name']}_{key}"
    for name in (container.volumes.get(target, "") for container in earlier):
        if name == own_name:
            break
        if _DOCKERS_OWN_NAME.fullmatch(name):
            return key, {"name": name, "external": True}
    return key, {"name": own_name}
