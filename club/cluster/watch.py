"""club's pods in a namespace, kept up to date by one watch. Polling would fetch every pod again and again."""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from club.cluster.api import OUR_LABELS, OUTAGE_S, ApiError, Cluster
from club.cluster.pods import Pod

_WATCH_S = 25  # the server ends each watch before a silent link would count as broken


def list_pods(cluster: Cluster) -> list[Pod]:
    return [Pod(item) for item in cluster.read_list("pods", labelSelector=OUR_LABELS)["items"]]


class PodWatch:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._pods: dict[str, Pod] = {}
        self._outage: tuple[float, ApiError] | None = None
        self._version = self._read_all()
        self.has_ended = threading.Event()

    def all(self) -> list[Pod]:
        outage = self._outage
        if outage and time.monotonic() - outage[0] > OUTAGE_S:
            raise outage[1]
        return sorted(self._pods.copy().values(), key=lambda pod: (pod.node, pod.name))

    def live(self, revision: str) -> list[Pod]:
        return [pod for pod in self.all() if pod.revision == revision and pod.is_live]

    def ready(self, revision: str) -> list[Pod]:
        return [pod for pod in self.live(revision) if pod.is_ready]

    def follow(self) -> None:
        while not self.has_ended.is_set():
            try:
                self._version = self._version or self._read_all()
                self._read_changes()
            except ApiError as error:
                self._outage = self._outage or (time.monotonic(), error)
                self._version = ""
                self.has_ended.wait(1)

    def _read_all(self) -> str:
        listed = self._cluster.read_list("pods", labelSelector=OUR_LABELS)
        self._pods = {pod.name: pod for pod in map(Pod, listed["items"])}
        self._outage = None
        return str(listed["metadata"]["resourceVersion"])

    def _read_changes(self) -> None:
        query = {"labelSelector": OUR_LABELS, "resourceVersion": self._version, "timeoutSeconds": str(_WATCH_S)}
        rest = b""
        for piece in self._cluster.stream("pods", "", may_idle=False, watch="true", **query):
            *lines, rest = (rest + piece).split(b"\n")
            for change in map(json.loads, lines):
                if change["type"] == "ERROR":  # the server no longer has that version
                    self._version = ""
                    return
                pod = Pod(change["object"])
                self._version = pod.raw["metadata"]["resourceVersion"]
                if change["type"] == "DELETED":
                    self._pods.pop(pod.name, None)
                else:
                    self._pods[pod.name] = pod


@contextmanager
def watching(cluster: Cluster) -> Iterator[PodWatch]:
    watch = PodWatch(cluster)
    threading.Thread(target=watch.follow, daemon=True).start()
    try:
        yield watch
    finally:
        watch.has_ended.set()
