"""One variant with one set of settings on a cluster: a Deployment, which owns a ConfigMap and a Secret."""

import base64
import re
import secrets
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from club.base import stored
from club.cluster import manifests
from club.cluster.api import OUR_LABELS, Cluster
from club.cluster.names import OURS, REVISION_ANNOTATION, REVISION_LABEL, TRAFFIC_LABEL
from club.cluster.nodes import NodeNeeds
from club.cluster.workload import Workload
from club.engines import Engine, engine_named
from club.engines.base import Json
from club.stacks.spec import StackSpec

_SLUG_CHARS = 30  # a pod's name adds 28 more, and must stay within 63


class Revision(msgspec.Struct, frozen=True):
    """Stored in an annotation of its Deployment."""

    name: str
    spec: StackSpec
    needs: NodeNeeds
    checksum: str  # of all that its pods run with, except for the API key
    has_key: bool = False
    replicas: int = 0  # when it was read
    format: int = stored.FORMAT

    @property
    def variant(self) -> str:
        return self.spec.variant

    @property
    def engine(self) -> Engine:
        return engine_named(self.spec.engine)

    def api_key(self, cluster: Cluster) -> str | None:
        secret = cluster.get("secrets", self.name) if self.has_key else None
        return base64.b64decode(secret["data"][manifests.KEY_ENTRY]).decode() if secret else None


def read_revisions(cluster: Cluster) -> dict[str, Revision]:
    found = {}
    for item in cluster.read_list("deployments", labelSelector=OUR_LABELS)["items"]:
        name = item["metadata"]["name"]
        record = item["metadata"].get("annotations", {}).get(REVISION_ANNOTATION, "")
        if revision := stored.decode(record.encode(), Revision, Path("deployment", name)):
            found[name] = msgspec.structs.replace(revision, name=name, replicas=item["spec"]["replicas"])
    return found


@dataclass(frozen=True)
class Draft:
    """A revision that is not in the cluster yet."""

    revision: Revision
    workload: Workload
    api_key: str | None = field(repr=False)

    @classmethod
    def of(cls, workload: Workload, api_key: str | None) -> "Draft":
        slug = re.sub("[^a-z0-9]+", "-", workload.spec.variant.lower())[:_SLUG_CHARS].strip("-")
        content = [manifests.pod_spec(workload, ""), workload.files, workload.spec.labels()]
        name = f"club-{slug}-{secrets.token_hex(3)}"
        revision = Revision(name, workload.spec, workload.needs, manifests.checksum(content), workload.has_key)
        return cls(revision, workload, api_key)

    def is_same_as(self, other: Revision, cluster: Cluster) -> bool:
        return other.checksum == self.revision.checksum and other.api_key(cluster) == self.api_key

    def pod(self) -> Json:
        """For a dry run: admission rules judge pods, not Deployments."""
        return {"metadata": {"name": self.revision.name}, "spec": manifests.pod_spec(self.workload, self.revision.name)}

    def create(self, cluster: Cluster, dry_run: bool = False) -> None:
        """With no replicas yet."""
        name = self.revision.name
        labels = {**OURS, REVISION_LABEL: name}
        deployment = manifests.deployment(self.workload, name, labels, replicas=0)
        record = msgspec.json.encode(self.revision).decode()
        deployment["metadata"] |= {"labels": labels, "annotations": {REVISION_ANNOTATION: record}}
        deployment["spec"]["template"]["metadata"]["labels"][TRAFFIC_LABEL] = "on"
        uid = cluster.create("deployments", deployment, dry_run)["metadata"]["uid"]
        owner = {"apiVersion": "apps/v1", "kind": "Deployment", "name": name, "uid": uid}
        metadata = {"name": name, "labels": labels, "ownerReferences": [owner]}
        for config_map in manifests.config_maps(self.workload, name):
            cluster.create("configmaps", config_map | {"metadata": metadata}, dry_run)
        if self.api_key:
            cluster.create(
                "secrets", {"metadata": metadata, "stringData": {manifests.KEY_ENTRY: self.api_key}}, dry_run
            )
