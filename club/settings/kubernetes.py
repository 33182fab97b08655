"""The settings that apply only on a Kubernetes cluster."""

import re
from dataclasses import dataclass

from club.settings import values as read
from club.settings.schema import setting
from club.settings.values import Raw

MAX_REPLICAS = 1000
_LABEL_VALUE = r"[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?"


def object_name(raw: Raw) -> str:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9.-]{0,61}[a-z0-9])?", read.text(raw).strip()):
        raise ValueError("Give a Kubernetes name: up to 63 lower-case letters, digits, hyphens and dots.")
    return read.text(raw).strip()


def _nodes(raw: Raw) -> tuple[str, ...]:
    found = read.names(raw)
    if not all(re.fullmatch(rf"(([a-z0-9.-]+/)?{_LABEL_VALUE}=)?{_LABEL_VALUE}", each, re.ASCII) for each in found):
        raise ValueError("Give node names, or labels as KEY=VALUE, separated by commas.")
    return found


@dataclass(frozen=True, repr=False, eq=False)
class KubernetesSettings:
    namespace: str | None = setting(None, read.optional(object_name), "The namespace of rendered manifests.")
    replicas: int = setting(1, read.whole(1, MAX_REPLICAS), "How many pods serve the model.")
    nodes: tuple[str, ...] | None = setting(
        None, read.optional(_nodes), "The nodes that may run it: names, or labels as KEY=VALUE."
    )
    runtime_class: str | None = setting(
        "auto", read.optional(object_name), "The pods' RuntimeClass; auto is nvidia, where the cluster has it."
    )
    service_type: str = setting(
        "clusterip",
        read.one_of("clusterip", "nodeport", "loadbalancer"),
        "Who can reach the Service: ClusterIP (the cluster only), NodePort or LoadBalancer.",
    )
    weights_claim: str | None = setting(
        None, read.optional(object_name), "A PersistentVolumeClaim that takes the place of model_dir."
    )
    fetch_weights: bool = setting(False, read.on_off, "Let each pod download the weights that it lacks.")
    fetch_image: str = setting(
        "curlimages/curl:8.11.1", read.image, "The image for that, with sh, curl, flock and sha256sum."
    )
