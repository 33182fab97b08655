"""Why a pod does not come up, from its status, its events and its log."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from club.base.secrets import Secrets
from club.cluster.api import Cluster
from club.cluster.manifests import PREPARE_S
from club.cluster.names import ENGINE_CONTAINER, HUB_TOKEN_SECRET
from club.cluster.nodes import condition
from club.cluster.pods import Pod, parse_time
from club.cluster.revision import Revision
from club.cluster.session import ClusterSession
from club.engines.base import Json
from club.errors import ClubError, Problem
from club.stacks.diagnosis import Diagnosis, diagnose_log, log_patterns
from club.stacks.logs import log_lines

_FETCH_TRIES = 3  # each goes on where the last one ended
_PASSING_S = 15  # a kubelet tries a pull or a mount again within this time
_STUCK_S = 120  # a volume that is slow to attach is there by then
_ROUTINE = ("Unhealthy", "BackOff", "FailedScheduling")  # warnings that a good boot has too
_WEIGHTS_HINT = "Each node needs the weights in model_dir, or on weights_claim. Copy them there, or add --pull."


class PodFailure(ClubError):
    def __init__(self, problem: Problem, pod: Pod | None = None) -> None:
        super().__init__(problem.code, problem.message, problem.hint)
        self.pod = pod


def boot_problem(pod: Pod, restarts_before: int, boot_timeout: int, now: float) -> Problem | None:
    """Of a pod that is on a node but not ready. None while there is hope."""
    age_s = now - pod.placed_at
    if pod.is_fetching and pod.has_exited and pod.restarts + 1 >= _FETCH_TRIES:
        hint = f"Check the node's network and disk. A gated model needs the Secret {HUB_TOKEN_SECRET}."
        return Problem("download_failed", f"The weights could not be downloaded on {pod.node}.", hint)
    if not pod.is_fetching and (pod.has_exited or pod.restarts > restarts_before):
        return _crash(pod)
    if pod.cannot_pull and age_s > _PASSING_S:
        cause = pod.waiting.get("message", "").rpartition(": ")[2]
        message = f"{pod.node} cannot pull the image {pod.container['image']}: {cause}."
        return Problem("no_image", message, "Check the setting image. Each node pulls images by itself.")
    if pod.waiting.get("reason", "").startswith("CreateContainer") and age_s > _PASSING_S:
        message = f"{pod.node} cannot create the container: {pod.waiting.get('message')}"
        return Problem("pod_failed", message, "Correct that, and switch again.")
    unready_since = max(pod.started_at, parse_time(condition(pod.raw, "Ready").get("lastTransitionTime")))
    if pod.started_at and not pod.is_fetching and now - unready_since > boot_timeout:
        message = f"It was not healthy on {pod.node} after {boot_timeout} s."
        return Problem("boot_timeout", message, f"If it is only slow, add --set boot_timeout={boot_timeout * 2}.")
    if age_s > PREPARE_S + boot_timeout:
        return Problem("boot_timeout", f"It never started on {pod.node}.", "Check that node's network and disk.")
    return None


def _crash(pod: Pod) -> Problem:
    ending = pod.last_exit
    if ending.get("reason") == "OOMKilled":
        return Problem("host_memory", f"The engine ran out of RAM on {pod.node} (OOM-killed).", "Free some RAM there.")
    said = f" {ending['message']}" if ending.get("message") else ""
    message = f"The engine exited with code {ending.get('exitCode')} while booting on {pod.node}.{said}"
    return Problem("boot_crashed", message, "Read its log for the cause.")


def setup_problem(pod: Pod, events: Sequence[Json], now: float) -> Problem | None:
    """What keeps a pod in ContainerCreating is told only by its events."""
    warnings = _warnings(events)
    for reason, said in warnings:
        if reason == "FailedMount" and "hostPath" in said:
            return Problem("no_weights", f"{pod.node} lacks a folder: {said.rpartition(': ')[2]}.", _WEIGHTS_HINT)
        if reason == "FailedAttachVolume" and "Multi-Attach" in said:
            hint = "Use a claim with ReadWriteMany, or keep to one node with the setting nodes."
            return Problem("no_weights", f"The claim is in use on another node than {pod.node}.", hint)
        if reason == "FailedCreatePodSandBox" and "no runtime for" in said:
            hint = "Install the NVIDIA Container Toolkit there, or correct the setting runtime_class."
            return Problem("no_gpu_runtime", f"{pod.node} lacks the pod's container runtime.", hint)
    has_reached_image = any(event.get("reason") in ("Pulling", "Pulled") for event in events)
    if warnings and not has_reached_image and now - pod.placed_at > _STUCK_S:
        return Problem(
            "pod_failed", f"{pod.node} cannot set the pod up: {warnings[-1][1]}", "Correct that on the node."
        )
    return None


def read_events(cluster: Cluster, pod: Pod) -> list[Json]:
    return list(cluster.read_list("events", fieldSelector=f"involvedObject.name={pod.name}")["items"])


def _warnings(events: Sequence[Json]) -> list[tuple[str, str]]:
    found = [(each.get("reason", ""), each.get("message", "")) for each in events if each.get("type") == "Warning"]
    return [(reason, said) for reason, said in found if reason not in _ROUTINE]


def read_log(cluster: Cluster, pod: Pod, api_key: str | None, **query: str) -> Iterator[str]:
    container = pod.container.get("name", ENGINE_CONTAINER)
    pieces = cluster.stream("pods", f"{pod.name}/log", "follow" in query, container=container, **query)
    return log_lines(pieces, Secrets([api_key]))


def diagnose(session: ClusterSession, revision: Revision, pod: Pod) -> Diagnosis:
    """Keeps the log of the boot that failed. A pod that never started has its events instead."""
    cluster = session.cluster

    def lines() -> Iterator[str]:
        if not (pod.started_at or pod.last_exit):
            yield from (f"{reason}: {said}" for reason, said in _warnings(read_events(cluster, pod)))
            return
        runs_again = pod.started_at and pod.last_exit
        yield from read_log(cluster, pod, revision.api_key(cluster), **({"previous": "true"} if runs_again else {}))

    patterns = log_patterns(revision.engine, has_gpu=revision.needs.cards > 0)
    found = diagnose_log(lines(), patterns, session.home, pod.name, revision.variant, session.assignments)
    return replace(found, problem=found.problem and _for_cluster(found.problem))


def _for_cluster(problem: Problem) -> Problem:
    """The known fixes speak of Docker on this machine."""
    if problem.code in ("no_weights", "broken_weights"):
        return replace(problem, hint=_WEIGHTS_HINT)
    if problem.code in ("no_cuda", "cpu_fallback", "no_driver_library"):
        return replace(problem, hint="Check the node's driver, and the setting runtime_class.")
    return problem
