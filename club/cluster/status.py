"""`club status` on a cluster, and the choice of pods for `logs` and `verify`."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace

from club.cluster import lock
from club.cluster.api import ApiError
from club.cluster.forward import pod_client
from club.cluster.nodes import is_ready
from club.cluster.pods import Pod
from club.cluster.revision import Revision
from club.cluster.session import ClusterSession
from club.cluster.state import Release
from club.cluster.watch import list_pods
from club.engines.activity import Activity, combined
from club.errors import BadInput, ClubError, shorten, suggest
from club.stacks.status import PodStatus, RigStatus, StackStatus

_AT_ONCE = 8


def read_status(session: ClusterSession, name: str | None) -> RigStatus:
    session.read()
    state = session.state
    pods = list_pods(session.cluster)
    lost = {node["metadata"]["name"] for node in session.cluster.list_if_allowed("nodes") or () if not is_ready(node)}
    holder = lock.holder(session.cluster)
    entries = {entry.revision: entry for entry in (state.current, state.incoming) if entry}
    stacks = [_describe(session, entry, pods, lost) for entry in entries.values()]
    if name is not None and name not in (stack.variant for stack in stacks):
        raise BadInput("unknown_stack", f"{shorten(name)} does not run there.", f"See `{session.command('status')}`.")
    return RigStatus(
        stacks=[stack for stack in stacks if name in (None, stack.variant)],
        switching=holder,
        interrupted=session.revision(state.incoming).variant if state.incoming and not holder else None,
        originals=[],
        lost_nodes=sorted(lost),
    )


def select_pods(session: ClusterSession, name: str | None) -> list[tuple[Revision, Pod]]:
    """`name` is a variant, a node or a pod. Without it, all pods; those of an unfinished switch come first."""
    session.read()
    pods = [pod for pod in list_pods(session.cluster) if pod.is_live and pod.node and pod.revision in session.revisions]
    found = [(session.revisions[pod.revision], pod) for pod in sorted(pods, key=lambda pod: pod.node)]
    if not found:
        message = f"No pod of club's runs in the namespace {session.cluster.namespace}."
        raise ClubError("nothing_running", message, f"See `{session.command('status')}`.")
    if name is None:
        incoming = session.state.incoming
        return sorted(found, key=lambda each: not (incoming and each[0].name == incoming.revision))
    if chosen := [(revision, pod) for revision, pod in found if name in (revision.variant, pod.node, pod.name)]:
        return chosen
    names = {word for revision, pod in found for word in (revision.variant, pod.node, pod.name)}
    raise BadInput(
        "unknown_stack", f"{shorten(name)} is no variant, node or pod that runs there.", suggest(name, names)
    )


def _describe(session: ClusterSession, entry: Release, all_pods: Sequence[Pod], lost: set[str]) -> StackStatus:
    revision = session.revision(entry)
    pods = sorted((pod for pod in all_pods if pod.revision == revision.name and pod.is_live), key=lambda pod: pod.node)
    ready = [pod for pod in pods if pod.is_ready and pod.node not in lost]
    described = [
        PodStatus(pod.name, pod.node or None, "node lost" if pod.node in lost else pod.state, pod.restarts)
        for pod in pods
    ]
    if entry.gates is None:
        described = [replace(pod, state="untested") if pod.state == "serving" else pod for pod in described]
    earlier = session.state.previous if entry is session.state.current else session.state.current
    previous = [session.revision(earlier).variant] if earlier and earlier.revision != entry.revision else []
    activity = _activity(session, revision, ready)
    return StackStatus(
        variant=revision.variant,
        url=session.url(entry),
        state=overall_state([pod.state for pod in described], entry.replicas),
        previous=previous,
        engine=revision.spec.engine,
        started_at=min((pod.started_at for pod in pods if pod.started_at), default=None),
        gates=entry.gates,
        rollback_to=tuple(previous),
        overrides=entry.overrides,
        model=revision.spec.model,
        context=revision.spec.context,
        task=revision.spec.task,
        tokens_per_s=activity.tokens_per_s,
        **asdict(activity),
        replicas=entry.replicas,
        pods=described,
    )


def overall_state(pod_states: Sequence[str], replicas: int) -> str:
    if serving := pod_states.count("serving"):
        return "serving" if serving >= replicas else "degraded"
    if "restarting" in pod_states:
        return "restarting"
    if {"starting", "downloading", "untested"} & set(pod_states):
        return "starting"
    return "unhealthy" if pod_states else "stopped"


def _activity(session: ClusterSession, revision: Revision, pods: Sequence[Pod]) -> Activity:
    def read(pod: Pod) -> Activity:
        with pod_client(session, pod, revision.engine, api_key) as client:
            return client.activity()

    try:
        api_key = revision.api_key(session.cluster)
    except ApiError:  # a user who may only look
        return Activity()
    with ThreadPoolExecutor(_AT_ONCE) as threads:
        return combined(list(threads.map(read, pods)))
