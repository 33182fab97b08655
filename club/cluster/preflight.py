"""The checks before anything on a cluster is changed."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from club.cluster.api import FORBIDDEN, ApiError, Cluster, group_of, is_ours
from club.cluster.names import CARD_RESOURCE
from club.cluster.nodes import NodeNeeds
from club.cluster.revision import Draft
from club.cluster.routing import service_for
from club.cluster.session import ClusterSession
from club.cluster.state import Release
from club.engines.base import Json
from club.errors import Problem, Refused

RIGHTS = {
    "configmaps": ("get", "create", "patch", "delete"),
    "deployments": ("get", "list", "create", "patch", "delete"),
    "events": ("list",),
    "leases": ("get", "create", "patch", "delete"),
    "persistentvolumeclaims": ("get",),
    "pods": ("list", "watch", "create", "patch"),
    "pods/log": ("get",),
    "pods/portforward": ("get", "create"),
    "secrets": ("get", "create"),
    "services": ("get", "create", "patch", "delete"),
}
_NAMED_NODES = 3


def require_access(cluster: Cluster) -> None:
    """A right that turned out to be missing halfway would leave a switch that cannot be undone."""
    denied = {
        resource: [verb for verb in verbs if not _may(cluster, verb, resource)] for resource, verbs in RIGHTS.items()
    }
    if listed := "; ".join(f"{', '.join(verbs)} on {resource}" for resource, verbs in denied.items() if verbs):
        message = f"In the namespace {cluster.namespace}, you lack these rights: {listed}."
        raise Refused("no_access", message, "Ask the cluster's administrator for the role `edit` there.")
    if _is_missing(cluster, "namespaces", cluster.namespace):
        hint = f"Run `kubectl --context {cluster.context} create namespace {cluster.namespace}`."
        raise Refused("no_namespace", f"The cluster has no namespace {cluster.namespace}.", hint)


def _may(cluster: Cluster, verb: str, resource: str) -> bool:
    kind, _, part = resource.partition("/")
    asked = {
        "namespace": cluster.namespace,
        "verb": verb,
        "group": group_of(kind),
        "resource": kind,
        "subresource": part,
    }
    return bool(
        cluster.create("selfsubjectaccessreviews", {"spec": {"resourceAttributes": asked}})["status"]["allowed"]
    )


def _is_missing(cluster: Cluster, resource: str, name: str) -> bool:
    with suppress(ApiError):  # a user of one namespace may not look
        return cluster.get(resource, name) is None
    return False


def default_runtime_class(cluster: Cluster) -> str | None:
    """k3s and the GPU Operator define this one. Without it, a pod on k3s gets no card."""
    try:
        return "nvidia" if cluster.get("runtimeclasses", "nvidia") else None
    except ApiError as error:
        if error.status != FORBIDDEN:
            raise
    hint = "Add --set runtime_class=nvidia, as k3s needs, or --set runtime_class=none."
    raise Refused("no_access", "You may not read the cluster's runtime classes, so club cannot choose one.", hint)


def preflight(session: ClusterSession, entry: Release, needs: NodeNeeds, draft: Draft | None, force: bool) -> None:
    """`draft` is None for a revision that is in the cluster already."""
    cluster = session.cluster
    session.progress.step("check")
    session.progress.working("Checking the cluster")
    problems = [] if force else _room_problems(session, needs, entry.replicas)
    problems += _claim_problems(cluster, draft) if draft else []
    try:
        cluster.apply("services", service_for(entry), dry_run=True)
        if draft:
            draft.create(cluster, dry_run=True)
            cluster.create("pods", draft.pod(), dry_run=True)
    except ApiError as error:
        if not (session.state.current and "exceeded quota" in str(error) and "pods " in str(error)):
            problems.append(error.problem)  # the running pods will give their share of a quota back
    if problems:
        raise Refused.because(problems)
    session.progress.done(f"Checked the rights, the nodes and a dry run, in {cluster.context}/{cluster.namespace}")


def _claim_problems(cluster: Cluster, draft: Draft) -> list[Problem]:
    claims = [volume.source.get("persistentVolumeClaim") for volume in draft.workload.volumes]
    hint = "Create it, or correct the setting weights_claim."
    return [
        Problem("no_weights", f"The namespace {cluster.namespace} has no claim {claim['claimName']}.", hint)
        for claim in claims
        if claim and cluster.get("persistentvolumeclaims", claim["claimName"]) is None
    ]


def _room_problems(session: ClusterSession, needs: NodeNeeds, replicas: int) -> list[Problem]:
    """The cards of club's own pods in this namespace count as free."""
    cluster = session.cluster
    nodes = cluster.list_if_allowed("nodes")
    holding = "status.phase!=Succeeded,status.phase!=Failed"
    pods = cluster.list_if_allowed("pods", fieldSelector=holding) if needs.cards else []
    if nodes is None or pods is None:
        session.progress.warn("You may not list the cluster's nodes and pods, so its cards were not counted.")
        return []
    others = [pod for pod in pods if not (is_ours(pod) and pod["metadata"]["namespace"] == cluster.namespace)]
    return room_problems(needs, replicas, nodes, others)


def room_problems(needs: NodeNeeds, replicas: int, nodes: Sequence[Json], other_pods: Sequence[Json]) -> list[Problem]:
    objections = defaultdict(list)
    for node in nodes:
        objections[needs.objection(node)].append(node["metadata"]["name"])
    usable = objections.pop(None, [])
    left_out = "".join(f" Left out, {reason}: {_some(names)}." for reason, names in objections.items())
    if not usable:
        has_no_cards = needs.cards and "no card" in objections
        plugin = f"Install the NVIDIA device plugin, which offers {CARD_RESOURCE}."
        hint = plugin if has_no_cards else "See `kubectl get nodes`, and the setting nodes."
        return [Problem("no_node", f"No node can run it.{left_out}", hint)]
    if needs.cards and (room := needs.room(nodes, other_pods)) < replicas:
        message = f"The cluster has free cards for {room} of {replicas} pod(s), at {needs.cards} each.{left_out}"
        hint = f"Use --replicas {room}, or free some cards." if room else "Free the cards that other pods hold."
        return [Problem("too_few_cards", message, hint)]
    return []


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMED_NODES} more" if len(names) > _NAMED_NODES else ""
    return ", ".join(names[:_NAMED_NODES]) + more
