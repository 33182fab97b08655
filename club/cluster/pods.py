"""A pod of club's, as its status describes it. Pure."""

from dataclasses import dataclass
from datetime import datetime

from club.cluster.names import ENGINE_CONTAINER, FETCH_CONTAINER, REVISION_LABEL, TRAFFIC_LABEL
from club.cluster.nodes import condition, is_ready
from club.engines.base import Json

_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")


@dataclass(frozen=True)
class Pod:
    raw: Json

    @property
    def name(self) -> str:
        return str(self.raw["metadata"]["name"])

    @property
    def revision(self) -> str:
        return str(self.raw["metadata"]["labels"].get(REVISION_LABEL, ""))

    @property
    def node(self) -> str:
        """Empty until it is scheduled."""
        return str(self.raw["spec"].get("nodeName", ""))

    @property
    def placed_at(self) -> float:
        return parse_time(self.raw["status"].get("startTime") or self.raw["metadata"]["creationTimestamp"])

    @property
    def gone_by(self) -> float:
        """When its grace period ends, or 0 if it was not deleted."""
        return parse_time(self.raw["metadata"].get("deletionTimestamp"))

    @property
    def is_live(self) -> bool:
        """Whether it counts as a replica."""
        return not self.gone_by and self.raw["status"].get("phase") not in ("Failed", "Succeeded")

    @property
    def is_ready(self) -> bool:
        return self.is_live and is_ready(self.raw)

    @property
    def takes_traffic(self) -> bool:
        return bool(self.raw["metadata"]["labels"].get(TRAFFIC_LABEL) == "on")

    @property
    def why_unscheduled(self) -> str:
        """The scheduler's words, without those about preemption."""
        scheduled = condition(self.raw, "PodScheduled")
        said: str = scheduled.get("message", "") if scheduled.get("status") == "False" else ""
        return said.partition(" preemption:")[0].partition(" no new claims")[0]

    @property
    def container(self) -> Json:
        """The status of the container whose turn it is: the download, and then the engine."""
        status = self.raw["status"]
        fetching = [each for each in status.get("initContainerStatuses", ()) if each["name"] == FETCH_CONTAINER]
        engine = [each for each in status.get("containerStatuses", ()) if each["name"] == ENGINE_CONTAINER]
        return next((each for each in (*fetching, *engine) if not each["ready"]), engine[0] if engine else {})

    @property
    def is_fetching(self) -> bool:
        return self.container.get("name") == FETCH_CONTAINER

    @property
    def restarts(self) -> int:
        return int(self.container.get("restartCount", 0))

    @property
    def started_at(self) -> float:
        """Of that container, or 0 if it is not running."""
        return parse_time(self._state("running").get("startedAt"))

    @property
    def waiting(self) -> Json:
        return self._state("waiting")

    @property
    def cannot_pull(self) -> bool:
        return self.waiting.get("reason") in _PULL_FAILURES

    @property
    def has_exited(self) -> bool:
        is_between_tries = self.waiting.get("reason") in ("CrashLoopBackOff", "RunContainerError")
        has_failed_to_fetch = self._state("terminated").get("exitCode", 0) != 0
        return is_between_tries or (has_failed_to_fetch if self.is_fetching else bool(self._state("terminated")))

    @property
    def last_exit(self) -> Json:
        return self._state("terminated") or dict(self.container.get("lastState", {}).get("terminated", {}))

    @property
    def state(self) -> str:
        if self.is_ready:
            return "serving" if self.takes_traffic else "draining"
        if not self.node:
            return "unscheduled"
        if self.cannot_pull:
            return "no image"
        if self.has_exited:
            return "restarting"
        if self.is_fetching:
            return "downloading"
        return "unhealthy" if self.container.get("started") else "starting"

    def _state(self, name: str) -> Json:
        return dict(self.container.get("state", {}).get(name, {}))


def parse_time(text: str | None) -> float:
    return datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp() if text else 0
