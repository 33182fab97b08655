"""Nodes without a kubelet, with one card each: a pod on one is at once ready, and at once gone when it is deleted.

Usage: simulated_nodes.py COUNT NAMESPACE. It prints a line when they are ready, and removes them when its input ends.
"""

import sys
import threading
from contextlib import suppress
from datetime import datetime, timezone

from kubernetes import client, config, watch

config.load_kube_config()
api = client.CoreV1Api()
NAMES = [f"simulated{number:02}" for number in range(int(sys.argv[1]))]
NAMESPACE = sys.argv[2]
has_ended = threading.Event()


def report(name):
    resources = {"cpu": "8", "memory": "32Gi", "pods": "10", "nvidia.com/gpu": "1"}
    ready = {"type": "Ready", "status": "True", "lastHeartbeatTime": datetime.now(timezone.utc).isoformat()}
    api.patch_node_status(name, {"status": {"capacity": resources, "allocatable": resources, "conditions": [ready]}})


def keep_reporting():
    while not has_ended.wait(5):
        for name in NAMES:
            with suppress(client.ApiException):
                report(name)


def run_pods():
    for change in watch.Watch().stream(api.list_namespaced_pod, NAMESPACE):
        pod = change["object"]
        if change["type"] == "DELETED" or pod.spec.node_name not in NAMES:
            continue
        with suppress(client.ApiException):
            if pod.metadata.deletion_timestamp:
                api.delete_namespaced_pod(pod.metadata.name, NAMESPACE, grace_period_seconds=0)
            elif pod.status.phase != "Running":
                status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
                api.patch_namespaced_pod_status(pod.metadata.name, NAMESPACE, {"status": status})


for name in NAMES:
    taint = {"key": "simulated", "effect": "PreferNoSchedule"}  # the gates need a pod on a real node
    api.create_node(
        {"metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}}, "spec": {"taints": [taint]}}
    )
    report(name)
threading.Thread(target=keep_reporting, daemon=True).start()
threading.Thread(target=run_pods, daemon=True).start()
print("ready", flush=True)
sys.stdin.read()
has_ended.set()
for name in NAMES:
    api.delete_node(name)
