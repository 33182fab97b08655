"""The gates, on one pod."""

from collections.abc import Sequence

from club.cluster.diagnosis import read_log
from club.cluster.forward import pod_client
from club.cluster.pods import Pod
from club.cluster.revision import Revision
from club.cluster.session import ClusterSession
from club.gates.context import GateContext, PodFacts
from club.gates.run import run_gates
from club.gates.verdicts import GateResult
from club.thinking.grammars import DEFAULT_GRAMMAR, GrammarFile, load_built_in

_BOOT_LOG_BYTES = 1 << 20


def run_pod_gates(
    session: ClusterSession, revision: Revision, pod: Pod, names: Sequence[str], grammar: GrammarFile | None = None
) -> list[GateResult]:
    cluster = session.cluster
    api_key = revision.api_key(cluster)
    facts = PodFacts(
        command=pod.raw["spec"]["containers"][0]["args"],
        has_cards=revision.needs.cards > 0,
        boot_log=lambda: "\n".join(read_log(cluster, pod, api_key, limitBytes=str(_BOOT_LOG_BYTES))),
    )
    file = grammar or load_built_in(DEFAULT_GRAMMAR)

    def attempt() -> tuple[list[GateResult], bool]:
        with pod_client(session, pod, revision.engine, api_key) as client:
            client.think_probe.given_format = revision.spec.think_format
            context = GateContext(client, revision.spec, file, grammar is not None, facts)
            return run_gates(context, names, session.progress), bool(client.forward_failures)

    results, was_cut_off = attempt()
    if was_cut_off:  # as when the API server restarts
        cluster.wait_for_server()
        results, _ = attempt()
    return results
