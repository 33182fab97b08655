"""One change to a namespace at a time. The lock is a Lease, which expires soon after its holder dies."""

import getpass
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timezone

from club.base.progress import Progress
from club.cluster.api import ApiError, Cluster
from club.cluster.names import LOCK, OURS
from club.cluster.pods import parse_time
from club.engines.base import Json
from club.errors import ClubError, Refused

LEASE_S = 15
_RENEW_S = 3
_CONFLICT = 409


class LockLost(ClubError):
    def __init__(self) -> None:
        message = "This command was cut off from the cluster for so long that another one took over."
        super().__init__("lock_lost", message, "See `club status --kube` for what runs now.")


@contextmanager
def locked(cluster: Cluster, purpose: str, progress: Progress, queue: bool) -> Iterator[Callable[[], None]]:
    """Yields a check that raises LockLost, to call before each change."""
    who = f"`{purpose}` ({getpass.getuser()}@{socket.gethostname()}, pid {os.getpid()})"
    lease = _HeldLease(cluster, _acquire(cluster, who, progress, queue))
    has_ended = threading.Event()

    def keep_renewing() -> None:
        while not has_ended.wait(_RENEW_S / 3):
            with suppress(ClubError):  # the next change reports it
                lease.renew_if_due()

    renewer = threading.Thread(target=keep_renewing, daemon=True)
    renewer.start()
    try:
        yield lease.renew_if_due
    finally:
        has_ended.set()
        renewer.join()
        with suppress(ClubError):  # it then expires
            lease.release()


def holder(cluster: Cluster) -> str | None:
    return _live_holder(cluster, cluster.get_ours("leases", LOCK))


def _live_holder(cluster: Cluster, lease: Json | None) -> str | None:
    spec = lease.get("spec", {}) if lease else {}
    is_live = cluster.now() < parse_time(spec.get("renewTime")) + LEASE_S
    return spec.get("holderIdentity") if is_live else None


def _acquire(cluster: Cluster, who: str, progress: Progress, queue: bool) -> Json:
    """A holder that does not renew its lease may have been killed, so it is waited for."""
    first_seen = None
    while True:
        lease = cluster.get_ours("leases", LOCK)
        other = _live_holder(cluster, lease)
        if lease and other:
            first_seen = first_seen or lease
            if lease != first_seen and not queue:
                raise Refused("locked", f"{other} is changing the cluster.", "Let it finish, or add --queue to wait.")
            progress.working(f"Waiting for {other}")
            time.sleep(1)
        elif taken := _take(cluster, lease, who):
            return taken


def _take(cluster: Cluster, expired: Json | None, who: str) -> Json | None:
    """None if another command was quicker."""
    spec = {"holderIdentity": who, "leaseDurationSeconds": LEASE_S, "renewTime": _now(cluster)}
    try:
        if expired is None:
            return cluster.create("leases", {"metadata": {"name": LOCK, "labels": dict(OURS)}, "spec": spec})
        return cluster.patch("leases", LOCK, {"metadata": _version(expired), "spec": spec})
    except ApiError as error:
        if error.status != _CONFLICT:
            raise
    return None


class _HeldLease:
    def __init__(self, cluster: Cluster, lease: Json) -> None:
        self._cluster = cluster
        self._lease = lease
        self._renewed_at = time.time()  # the wall clock also counts a laptop's sleep
        self._renewing = threading.Lock()

    def renew_if_due(self) -> None:
        with self._renewing:
            began = time.time()
            if abs(began - self._renewed_at) < _RENEW_S:
                return
            found = self._cluster.get("leases", LOCK)
            who = self._lease["spec"]["holderIdentity"]
            renewed = found and found["spec"].get("holderIdentity") == who and _take(self._cluster, found, who)
            if not renewed:
                raise LockLost
            self._lease = renewed
            self._renewed_at = began

    def release(self) -> None:
        self._cluster.delete("leases", LOCK, {"preconditions": _version(self._lease)})


def _version(lease: Json) -> Json:
    return {"resourceVersion": lease["metadata"]["resourceVersion"]}


def _now(cluster: Cluster) -> str:
    return datetime.fromtimestamp(cluster.now(), timezone.utc).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
