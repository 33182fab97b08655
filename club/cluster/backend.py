"""The `Backend` for a Kubernetes namespace."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec

from club.backend.failures import failures_as_refusals
from club.backend.interface import DownResult, Log
from club.backend.options import SwitchOptions, SwitchResult
from club.backend.verification import GateRequest, Verification
from club.cluster import switch as switching
from club.cluster.diagnosis import read_log
from club.cluster.gates import run_pod_gates
from club.cluster.preflight import default_runtime_class, require_access
from club.cluster.render import workload_for
from club.cluster.revision import Draft
from club.cluster.session import ClusterSession
from club.cluster.state import Release
from club.cluster.status import read_status, select_pods
from club.errors import BadInput, ClubError
from club.gates.verdicts import GateResult
from club.stacks.overrides import overrides_of
from club.stacks.status import RigStatus
from club.variants.overrides import Override
from club.variants.resolve import Resolver
from club.variants.resolved import ResolvedVariant

_WORST_FIRST = ("fail", "inconclusive", "pass", "skip")


@dataclass(frozen=True)
class ClusterBackend:
    session: ClusterSession

    def adapt(self, resolver: Resolver, resolved: ResolvedVariant, options: SwitchOptions) -> ResolvedVariant:
        _refuse({"--keep": options.keep, "--no-wait": not options.wait})
        cluster = self.session.cluster
        namespace = resolved.settings.namespace
        if namespace not in (None, cluster.namespace):
            message = f"{resolved.sources['namespace']}: namespace is {namespace}, which --kube does not name."
            raise BadInput("bad_setting", message, f"Use --kube {cluster.context}/{namespace}.")
        if not options.pull or resolved.service:
            return resolved
        resolver.add_flag(Override("fetch_weights", "on", "--pull"))
        return resolver.resolve(resolved.asked_as)

    def switch(self, resolver: Resolver, resolved: ResolvedVariant, options: SwitchOptions) -> SwitchResult:
        session = self.session
        given = resolved.settings
        with failures_as_refusals():
            made = workload_for(resolved, session.home, resolver.environment, session.progress)
            require_access(session.cluster)
            if made.needs.cards and given.runtime_class == "auto":
                made = replace(made, runtime_class=default_runtime_class(session.cluster))
        if options.force:
            made = replace(made, needs=msgspec.structs.replace(made.needs, vram_mib=0))
        draft = Draft.of(made, given.api_key.value if given.api_key else None)
        overrides = overrides_of(resolved)
        entry = Release(draft.revision.name, given.replicas, given.port, given.service_type, overrides=overrides)
        unset = {key for key, source in resolved.sources.items() if source == "default"}
        unset |= {"port"}.difference(resolved.overridden)  # each variant has a port of its own
        return switching.switch(session, draft, entry, unset, options)

    def rollback(self, stack: str | None, options: SwitchOptions) -> SwitchResult:
        self._require_whole_namespace(stack)
        return switching.rollback(self.session, options)

    def down(self, stack: str | None, options: SwitchOptions) -> DownResult:
        self._require_whole_namespace(stack)
        stopped = switching.down(self.session, options)
        return DownResult(stopped, [], stopped)

    def status(self, stack: str | None) -> RigStatus:
        return read_status(self.session, stack)

    def logs(self, stack: str | None, tail: int | None, follow: bool) -> Log:
        """Of one pod: one that crashed, or else one that is ready."""
        cluster = self.session.cluster
        pods = select_pods(self.session, stack)
        revision, pod = min(pods, key=lambda found: (not found[1].has_exited, not found[1].is_ready))
        if len(pods) > 1:
            self.session.progress.note(f"This is {pod.name} on {pod.node}. For another, name its node or its pod.")
        query = ({} if tail is None else {"tailLines": str(tail)}) | ({"follow": "true"} if follow else {})
        return Log(revision.variant, read_log(cluster, pod, revision.api_key(cluster), **query))

    def verify(self, stack: str | None, request: GateRequest) -> Verification:
        """On every pod that is ready. Each gate's worst result counts."""
        _refuse({"--api-key": request.api_key is not None})
        session = self.session
        chosen = select_pods(session, stack)
        for pod in (pod for _, pod in chosen if not pod.is_ready):
            session.progress.warn(f"The pod on {pod.node} is not ready ({pod.state}), so it is not tested.")
        pods = [(revision, pod) for revision, pod in chosen if pod.is_ready]
        entry = session.state.current or session.state.incoming
        if not (pods and entry):
            raise ClubError("unreachable", "No pod is ready.", f"See `{session.command('status')}`.")
        results: dict[str, list[GateResult]] = {}
        for revision, pod in pods:
            session.progress.note(f"{pod.name} on {pod.node}:")
            tested = msgspec.structs.replace(revision, spec=request.applied_to(revision.spec))
            for gate in run_pod_gates(session, tested, pod, request.gates_for(revision.spec), request.grammar):
                results.setdefault(gate.name, []).append(replace(gate, detail=f"{pod.node}: {gate.detail}"))
        worst = [min(each, key=lambda gate: _WORST_FIRST.index(gate.status)) for each in results.values()]
        return Verification(session.url(entry), pods[0][0].variant, worst)

    def history_settings(self, variants: Sequence[str]) -> dict[str, str]:
        return {"kube": self.session.cluster.typed}

    def _require_whole_namespace(self, stack: str | None) -> None:
        _refuse({"A stack": stack is not None})
        with failures_as_refusals():
            require_access(self.session.cluster)


def _refuse(given: dict[str, bool]) -> None:
    for name, is_given in given.items():
        if is_given:
            raise BadInput("usage", f"{name} does not go with --kube.", "Leave it out.")
