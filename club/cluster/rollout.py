"""Moves replicas from one revision to another. The scheduler says whether a card is spare; club only makes room."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from club.base.waiting import wait_until
from club.cluster import routing
from club.cluster.diagnosis import PodFailure, boot_problem, read_events, setup_problem
from club.cluster.forward import pod_client
from club.cluster.nodes import condition
from club.cluster.pods import Pod
from club.cluster.revision import Revision
from club.cluster.session import ClusterSession
from club.cluster.watch import PodWatch
from club.engines.base import Json
from club.errors import Problem

_TICK_S = 0.1
_ASK_EVERY_S = 5  # for what the watch does not tell
_SCHEDULE_S = 30  # with room, a pod is on a node within this time
_RETRY_S = 12  # the scheduler tries a pod again within this time
_EXIT_S = 10  # after its grace period. A pod on a lost node never goes.
_LACK_OF_ROOM = ("Insufficient", "Too many pods", "exceeded quota")


@dataclass
class Rollout:
    session: ClusterSession
    pods: PodWatch
    cuts_requests: bool
    went_dark_at: float | None = None  # when the last serving pod was taken out

    def scale(self, revision: Revision, replicas: int) -> None:
        self.session.cluster.patch("deployments", revision.name, {"spec": {"replicas": replicas}})

    def replace(self, old: Revision | None, new: Revision, replicas: int, keeps_serving: bool) -> None:
        """One pod at a time. The Service must be open to both."""
        while old and self.pods.live(old.name) and (count := len(self.pods.ready(new.name))) < replicas:
            self.shrink(old, replicas - count, for_successor=new)
            self.grow(new, count + 1, old, keeps_serving)
        self.shrink(new, replicas)
        self.grow(new, replicas, None)
        if old:
            self.shrink(old, 0)

    def grow(self, revision: Revision, replicas: int, old: Revision | None, keeps_serving: bool = False) -> None:
        """Until that many pods are ready. Pods of `old` give way where there is no room. Raises PodFailure."""
        restarts = {pod.name: pod.restarts for pod in self.pods.live(revision.name)}
        known = {pod.name for pod in self.pods.all()}
        self.scale(revision, replicas)
        began = moved_at = asked_at = time.monotonic()
        may_retire_at = began
        while len(self.pods.ready(revision.name)) < replicas:
            now = time.monotonic()
            may_ask = now - asked_at > _ASK_EVERY_S
            asked_at = now if may_ask else asked_at
            self._require_admitted(revision, known)
            booting = [pod for pod in self.pods.live(revision.name) if pod.node and not pod.is_ready]
            self._raise_if_pod_cannot_boot(revision, booting, restarts, may_ask)
            self._report(revision, booting, replicas, now - began)
            if booting or self._is_any_leaving():
                moved_at = now
            elif now >= may_retire_at and self._make_room(old, revision, keeps_serving, may_ask):
                moved_at = time.monotonic()
                may_retire_at = moved_at + _RETRY_S
            if time.monotonic() - moved_at > _SCHEDULE_S:
                reason = self._why_unplaced(revision, may_ask=True) or "the cluster made no pod."
                hint = "See the setting nodes, and what else holds the nodes' cards and memory."
                raise PodFailure(Problem("unschedulable", f"Its pod cannot be scheduled: {reason}", hint))
            time.sleep(_TICK_S)

    def shrink(self, revision: Revision, replicas: int, for_successor: Revision | None = None) -> None:
        """Pods that are not ready go first, since Kubernetes chooses them first. The others are drained."""
        live = self.pods.live(revision.name)
        if len(live) <= replicas:
            return
        useless = self._nodes_unfit_for(for_successor) if for_successor else set()
        ready = sorted(self.pods.ready(revision.name), key=lambda pod: pod.node in useless)
        leaving = ready[: max(0, len(ready) - replicas)]
        if leaving:
            self._drain(revision, leaving)
        self.session.progress.step("stop")
        self.session.progress.working(f"Stopping {len(live) - replicas} pod(s) of {revision.variant}")
        self.scale(revision, replicas)
        wait_until(lambda: len(self.pods.live(revision.name)) <= replicas, _SCHEDULE_S)
        self.put_back(self.pods.all())  # a pod that crashed meanwhile has gone in its place
        while self._is_any_leaving():
            time.sleep(_TICK_S)
        if leaving:
            self.session.progress.done(f"Stopped {revision.variant} on {', '.join(pod.node for pod in leaving)}")

    def wait_for_boots(self, revision: Revision) -> None:
        """Until each pod that is starting is ready, or has failed."""
        limit_s = revision.spec.boot_timeout
        wait_until(lambda: all(pod.state != "starting" for pod in self.pods.live(revision.name)), limit_s)

    def put_back(self, pods: Sequence[Pod]) -> None:
        """Those of them that were taken out of the Service."""
        for pod in pods:
            if pod.is_live and not pod.takes_traffic:
                routing.put_back(self.session.cluster, pod)

    def _nodes_unfit_for(self, revision: Revision) -> set[str]:
        return {node["metadata"]["name"] for node in self._nodes if revision.needs.objection(node)}

    @cached_property
    def _nodes(self) -> list[Json]:
        return self.session.cluster.list_if_allowed("nodes") or []

    def _is_any_leaving(self) -> bool:
        now = self.session.cluster.now()
        return any(pod.gone_by + _EXIT_S > now for pod in self.pods.all())

    def _drain(self, revision: Revision, leaving: Sequence[Pod]) -> None:
        cluster = self.session.cluster
        self.session.progress.step("drain")
        if len(leaving) == sum(pod.is_ready for pod in self.pods.all()):
            self.went_dark_at = time.monotonic()
        for pod in leaving:
            routing.take_out(cluster, pod)
        if self.cuts_requests:
            return
        routing.wait_for_nodes()
        deadline = time.monotonic() + revision.spec.drain_timeout
        api_key = revision.api_key(cluster)
        for pod in leaving:
            with pod_client(self.session, pod, revision.engine, api_key) as client:
                while (count := client.in_flight()) and time.monotonic() < deadline:
                    text = f"Waiting for {count} request(s) in flight on {pod.node}; --now skips this"
                    self.session.progress.working(text, f"{deadline - time.monotonic():.0f} s left")
                    time.sleep(1)
            if count:
                self.session.progress.warn(f"Cutting off {count} request(s) in flight on {pod.node}.")

    def _make_room(self, old: Revision | None, new: Revision, keeps_serving: bool, may_ask: bool) -> bool:
        if old is None:
            return False
        reason = self._why_unplaced(new, may_ask)
        if not any(words in reason for words in _LACK_OF_ROOM):
            return False
        live = len(self.pods.live(old.name))
        ready = len(self.pods.ready(old.name))
        is_last = live == ready == 1 and not self.pods.ready(new.name)
        if not live or (is_last and keeps_serving):
            return False
        self.shrink(old, min(ready, live - 1), for_successor=new)
        return True

    def _why_unplaced(self, revision: Revision, may_ask: bool) -> str:
        """What the scheduler says, or why the pod was not even made."""
        reason = next((pod.why_unscheduled for pod in self.pods.live(revision.name) if not pod.node), "")
        if reason or not may_ask:
            return reason
        deployment = self.session.cluster.get("deployments", revision.name) or {}
        return str(condition(deployment, "ReplicaFailure").get("message", ""))

    def _require_admitted(self, revision: Revision, known: set[str]) -> None:
        """Kubernetes would replace for ever a pod that its node rejects or evicts."""
        for pod in self.pods.all():
            if pod.revision == revision.name and pod.name not in known and (said := pod.raw["status"].get("message")):
                raise PodFailure(Problem("pod_failed", f"{pod.node} rejected its pod: {said}", "Check that node."))

    def _raise_if_pod_cannot_boot(
        self, revision: Revision, booting: Sequence[Pod], restarts: dict[str, int], may_ask: bool
    ) -> None:
        cluster = self.session.cluster
        for pod in booting:
            if problem := boot_problem(pod, restarts.get(pod.name, 0), revision.spec.boot_timeout, cluster.now()):
                raise PodFailure(problem, pod)
        waiting = next((pod for pod in booting if not pod.started_at), None)
        if may_ask and waiting and (problem := setup_problem(waiting, read_events(cluster, waiting), cluster.now())):
            raise PodFailure(problem, waiting)

    def _report(self, revision: Revision, booting: Sequence[Pod], replicas: int, waited_s: float) -> None:
        if not booting:
            doing = f"Waiting for a node for {revision.variant}"
        elif booting[0].is_fetching:
            doing = f"Downloading the weights on {booting[0].node}"
        elif booting[0].started_at:
            doing = f"Booting {revision.variant} on {booting[0].node}"
        else:
            doing = f"Preparing the image and the pod on {booting[0].node}"
        self.session.progress.working(doing, f"pod {replicas}, {waited_s:.0f} s")
