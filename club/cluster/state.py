"""What a namespace runs, what it ran before, and the switch under way. It is kept in a ConfigMap there."""

from pathlib import Path

import msgspec

from club.base import stored
from club.cluster.api import Cluster
from club.cluster.names import OURS, REVISION_LABEL, SERVICE, STATE
from club.cluster.revision import Revision

_ENTRY = "state.json"


class Release(msgspec.Struct, frozen=True):
    """A revision, and how it is served."""

    revision: str
    replicas: int
    port: int
    service_type: str
    gates: dict[str, str] | None = None  # None until it has passed them
    overrides: dict[str, str] = {}


class State(msgspec.Struct):
    format: int = stored.FORMAT
    current: Release | None = None
    previous: Release | None = None
    incoming: Release | None = None  # set from the first change of a switch to its commit or its undo

    @classmethod
    def load(cls, cluster: Cluster, revisions: dict[str, Revision]) -> "State":
        """Without entries whose Deployment is gone. `kubectl scale` counts as a change of the current one."""
        found = cluster.get_ours("configmaps", STATE) or {}
        text = found.get("data", {}).get(_ENTRY, "")
        state = stored.decode(text.encode(), cls, Path("configmap", STATE)) or cls._rebuild(cluster, revisions)
        current, previous, incoming = (
            entry if entry and entry.revision in revisions else None
            for entry in (state.current, state.previous, state.incoming)
        )
        if current and not state.incoming and revisions[current.revision].replicas:
            current = msgspec.structs.replace(current, replicas=revisions[current.revision].replicas)
        return cls(current=current, previous=previous, incoming=incoming)

    @classmethod
    def _rebuild(cls, cluster: Cluster, revisions: dict[str, Revision]) -> "State":
        """What the Service sends requests to has passed its gates."""
        service = cluster.get_ours("services", SERVICE)
        if not (service and revisions):
            return cls()
        spec = service["spec"]
        largest = max(revisions.values(), key=lambda revision: revision.replicas)
        serving = revisions.get(spec["selector"].get(REVISION_LABEL), largest)
        return cls(
            current=Release(serving.name, serving.replicas or 1, spec["ports"][0]["port"], spec["type"].lower(), {})
        )

    def save(self, cluster: Cluster) -> None:
        metadata = {"name": STATE, "labels": dict(OURS)}
        data = {_ENTRY: msgspec.json.encode(self).decode()}
        cluster.apply("configmaps", {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
