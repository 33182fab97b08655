"""Which pods the Service sends requests to. Its selector is what keeps clients from an untested revision."""

import time

from club.cluster import manifests
from club.cluster.api import Cluster
from club.cluster.names import OURS, REVISION_LABEL, SERVICE, TRAFFIC_LABEL
from club.cluster.pods import Pod
from club.cluster.state import Release
from club.engines.base import Json

_SPREAD_S = 2  # until every node's kube-proxy has a change
_DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"


def service_for(entry: Release, is_shared: bool = False) -> Json:
    selector = {**OURS, TRAFFIC_LABEL: "on"} | ({} if is_shared else {REVISION_LABEL: entry.revision})
    service = manifests.service(entry.port, entry.service_type, selector)
    service["metadata"]["labels"] = dict(OURS)
    return service


def is_routed_to(cluster: Cluster, entry: Release) -> bool:
    service = cluster.get("services", SERVICE)
    return service is not None and service["spec"].get("selector") == service_for(entry)["spec"]["selector"]


def serve_only(cluster: Cluster, entry: Release) -> None:
    cluster.apply("services", service_for(entry))


def serve_all(cluster: Cluster, entry: Release) -> None:
    """Every revision that has pods, at the port of `entry`."""
    cluster.apply("services", service_for(entry, is_shared=True))
    wait_for_nodes()


def take_out(cluster: Cluster, pod: Pod) -> None:
    """It finishes its requests but gets no new ones, and is the first ready pod to go when its Deployment shrinks."""
    changes = {"labels": {TRAFFIC_LABEL: "off"}, "annotations": {_DELETION_COST: "-1"}}
    cluster.patch("pods", pod.name, {"metadata": changes})


def wait_for_nodes() -> None:
    time.sleep(_SPREAD_S)


def put_back(cluster: Cluster, pod: Pod) -> None:
    changes = {"labels": {TRAFFIC_LABEL: "on"}, "annotations": {_DELETION_COST: None}}
    cluster.patch("pods", pod.name, {"metadata": changes})
