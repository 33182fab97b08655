"""The Kubernetes objects of a workload. Pure."""

import hashlib
import json
import math
from collections.abc import Mapping, Sequence

from club import __version__
from club.base import yamlfile
from club.cluster.names import CARD_RESOURCE, ENGINE_CONTAINER, SERVICE
from club.cluster.workload import Workload
from club.engines import engine_named
from club.engines.base import Json

KEY_ENTRY = "api-key"
PREPARE_S = 4 * 3600  # for the image and the weights to download
_PORT_NAME = "http"  # a name lets one Service reach both engines
_LEAVE_S = 3  # every node takes a deleted pod out of the Service within this time
_PROBE_S = 2
_SERVICE_TYPES = {name.lower(): name for name in ("ClusterIP", "NodePort", "LoadBalancer")}
_RENDERED_BY = "# Rendered by club "


def deployment(workload: Workload, name: str, selector: Mapping[str, str], replicas: int) -> Json:
    """Its ConfigMap and its Secret have the same name."""
    metadata: Json = {"labels": dict(selector)}
    if workload.files:  # so that `kubectl apply` replaces the pods when only a file has changed
        metadata["annotations"] = {"club/files": checksum(workload.files)}
    spec = {
        "replicas": replicas,
        "selector": {"matchLabels": dict(selector)},
        # A further pod would wait for ever for the card of the one that it replaces.
        "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}},
        "progressDeadlineSeconds": PREPARE_S + workload.spec.boot_timeout,
        "template": {"metadata": metadata, "spec": pod_spec(workload, name)},
    }
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}


def pod_spec(workload: Workload, name: str) -> Json:
    volumes = []
    mounts: list[Json] = []
    for index, volume in enumerate(workload.volumes):
        volumes.append({"name": f"volume-{index}", **volume.source})
        mounts.append({"name": f"volume-{index}", "mountPath": volume.target, "readOnly": volume.is_read_only})
    writable = [mount | {"readOnly": False} for mount in mounts]
    if workload.files:
        volumes.append({"name": "files", "configMap": {"name": name}})
        mounts += [{"name": "files", "mountPath": path, "subPath": _file_key(path)} for path in workload.files]
    return _without_empty(
        runtimeClassName=workload.runtime_class,
        enableServiceLinks=False,  # a Service named vllm would set VLLM_PORT to a URL, which vLLM refuses
        automountServiceAccountToken=False,
        terminationGracePeriodSeconds=_LEAVE_S + engine_named(workload.spec.engine).stop_grace_s,
        **workload.needs.scheduling(),
        initContainers=[workload.fetch | {"volumeMounts": writable}] if workload.fetch else None,
        containers=[_engine_container(workload, name, mounts)],
        volumes=volumes,
    )


def _engine_container(workload: Workload, secret: str, mounts: list[Json]) -> Json:
    engine = engine_named(workload.spec.engine)
    # CUDA images ask for every card by default. The device plugin overrides that only for a pod that has cards.
    hidden_cards = {} if workload.needs.cards else {"NVIDIA_VISIBLE_DEVICES": "void"}
    variables: list[Json] = [
        {"name": name, "value": value} for name, value in (hidden_cards | workload.variables).items()
    ]
    if workload.has_key:
        variables.append(
            {"name": engine.key_variable, "valueFrom": {"secretKeyRef": {"name": secret, "key": KEY_ENTRY}}}
        )
    health = {"httpGet": {"path": engine.health_path, "port": _PORT_NAME}, "timeoutSeconds": 10}
    boot_probes = math.ceil(workload.spec.boot_timeout / _PROBE_S)
    return _without_empty(
        name=ENGINE_CONTAINER,
        image=workload.image,
        command=list(workload.entrypoint),
        args=list(workload.arguments),
        env=variables,
        ports=[{"name": _PORT_NAME, "containerPort": engine.container_port}],
        resources={"limits": {CARD_RESOURCE: workload.needs.cards}} if workload.needs.cards else None,
        volumeMounts=mounts,
        # A few more than the boot needs, so that a switch reports a slow boot before the kubelet restarts it.
        startupProbe=health | {"periodSeconds": _PROBE_S, "failureThreshold": boot_probes + 5},
        readinessProbe=health | {"periodSeconds": _PROBE_S},
        lifecycle={"preStop": {"sleep": {"seconds": _LEAVE_S}}},
    )


def service(port: int, service_type: str, selector: Mapping[str, str]) -> Json:
    spec = {
        "type": _SERVICE_TYPES[service_type],
        "selector": dict(selector),
        "ports": [{"name": _PORT_NAME, "port": port, "targetPort": _PORT_NAME}],
    }
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": SERVICE}, "spec": spec}


def config_maps(workload: Workload, name: str) -> list[Json]:
    data = {_file_key(path): text for path, text in workload.files.items()}
    return [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}] if data else []


def checksum(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def _file_key(path: str) -> str:
    return path.rpartition("/")[2]


def _without_empty(**fields: object) -> Json:
    return {key: value for key, value in fields.items() if value not in (None, [])}


def as_yaml(variant: str, objects: Sequence[Json]) -> str:
    header = f"# {variant!a}\n{_RENDERED_BY}{__version__}. By hand: kubectl apply -f FILE\n"
    return header + yamlfile.dump(*objects)
