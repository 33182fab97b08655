"""The steps of a switch on a cluster. Each can be repeated, so any club can finish or undo one from the state."""

import time
from dataclasses import dataclass, field

import msgspec

from club.cluster import routing
from club.cluster.diagnosis import PodFailure
from club.cluster.gates import run_pod_gates
from club.cluster.names import SERVICE
from club.cluster.rollout import Rollout
from club.cluster.session import ClusterSession
from club.cluster.state import Release, State
from club.cluster.watch import list_pods
from club.errors import Problem
from club.gates.of_stack import gate_failure, inconclusive_message
from club.gates.verdicts import GateResult


@dataclass
class Transaction:
    session: ClusterSession
    rollout: Rollout
    incoming: Release
    gates: list[GateResult] = field(default_factory=list)
    downtime_s: float = 0.0

    def __post_init__(self) -> None:
        self.outgoing = self.session.state.current
        self.new = self.session.revision(self.incoming)
        is_replaced = self.outgoing and self.outgoing.revision != self.new.name  # if not, it is only resized
        self.old = self.session.revision(self.outgoing) if self.outgoing and is_replaced else None
        self._keeps_serving = bool(self.outgoing and min(self.outgoing.replicas, self.incoming.replicas) > 1)

    def begin(self) -> None:
        self._save_incoming()
        self.rollout.put_back(list_pods(self.session.cluster))
        if self.incoming.gates is None:
            self._route_to_outgoing()

    def test_first_pod(self) -> None:
        """It is Ready, but the Service does not select it."""
        if self.incoming.gates is not None:
            return
        progress = self.session.progress
        progress.step("boot")
        self.rollout.grow(self.new, 1, self.old, self._keeps_serving)
        pod = self.rollout.pods.ready(self.new.name)[0]
        progress.done(f"{self.new.variant} is ready on {pod.node}, without traffic")
        progress.step("gates")
        self.gates = run_pod_gates(self.session, self.new, pod, self.new.spec.gates.split())
        for gate in sorted(self.gates, key=lambda gate: gate.status != "fail"):
            if gate.status == "fail":
                raise PodFailure(gate_failure(gate).problem, pod)
            if gate.status == "inconclusive":
                raise PodFailure(Problem("inconclusive", inconclusive_message(gate), "Switch again."), pod)
        self.incoming = msgspec.structs.replace(self.incoming, gates={gate.name: gate.status for gate in self.gates})
        self._save_incoming()

    def replace_the_rest(self) -> None:
        self.session.progress.step("start")
        if self.rollout.went_dark_at is not None:
            self.downtime_s = round(time.monotonic() - self.rollout.went_dark_at, 1)
        if self.outgoing and self.old:
            routing.serve_all(self.session.cluster, self.outgoing)
        else:
            routing.serve_only(self.session.cluster, self.incoming)
            routing.wait_for_nodes()
        self.rollout.replace(self.old, self.new, self.incoming.replicas, self._keeps_serving)

    def commit(self) -> None:
        self.session.interrupts.ignore_from_now()
        self.session.progress.step("commit")
        routing.serve_only(self.session.cluster, self.incoming)
        state = State(current=self.incoming, previous=self.outgoing if self.old else self.session.state.previous)
        state.save(self.session.cluster)
        self.session.state = state

    def undo(self) -> int:
        """Returns how many pods of the outgoing revision serve."""
        self.session.progress.step("undo")
        self.rollout.put_back(list_pods(self.session.cluster))
        serving = self._restore(self.outgoing) if self.outgoing else 0
        if self.old and not serving and self.incoming.gates is not None and self.rollout.pods.ready(self.new.name):
            self.session.progress.warn(f"{self.new.variant} stays, since only it can serve.")
            self.rollout.shrink(self.old, 0)
            self.rollout.scale(self.new, self.incoming.replicas)
            self.commit()
            return 0
        self._route_to_outgoing()
        if self.old or not self.outgoing:
            self.rollout.scale(self.new, 0)
        self.session.state.incoming = None
        self.session.state.save(self.session.cluster)
        return serving

    def _restore(self, outgoing: Release) -> int:
        wanted = self.session.revision(outgoing)
        serving = self.new if self.old and self.incoming.gates is not None else None
        if serving:
            routing.serve_all(self.session.cluster, outgoing)
            self.rollout.shrink(serving, len(self.rollout.pods.ready(serving.name)))  # the others would take the cards
        elif self.old:  # no client has reached the new pod
            self.rollout.scale(self.new, 0)
        try:
            self.rollout.replace(serving, wanted, outgoing.replicas, self._keeps_serving)
        except PodFailure as failure:
            self.session.progress.warn(f"{wanted.variant} did not come back in full. {failure}")
            self.rollout.scale(wanted, outgoing.replicas)
            self.rollout.wait_for_boots(wanted)
        return len(self.rollout.pods.ready(wanted.name))

    def _route_to_outgoing(self) -> None:
        if self.outgoing:
            routing.serve_only(self.session.cluster, self.outgoing)
        else:
            self.session.cluster.delete("services", SERVICE)

    def _save_incoming(self) -> None:
        self.session.state.incoming = self.incoming
        self.session.state.save(self.session.cluster)


def remove_unused(session: ClusterSession) -> None:
    """Only the current revision keeps pods, and only it and the previous one are kept."""
    state = session.state
    for revision in session.revisions.values():
        if state.previous and revision.name == state.previous.revision:
            session.cluster.patch("deployments", revision.name, {"spec": {"replicas": 0}})
        elif not (state.current and revision.name == state.current.revision):
            session.cluster.delete("deployments", revision.name)
