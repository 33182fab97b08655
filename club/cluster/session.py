"""What every command on a cluster works with."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from club.base.interrupts import Interrupts
from club.base.paths import Home
from club.base.progress import Progress
from club.cluster.api import Cluster
from club.cluster.lock import locked
from club.cluster.names import SERVICE
from club.cluster.revision import Revision, read_revisions
from club.cluster.state import Release, State


@dataclass
class ClusterSession:
    cluster: Cluster
    home: Home
    progress: Progress
    interrupts: Interrupts
    assignments: tuple[str, ...] = ()  # the user's --set flags, which a suggested command repeats
    state: State = field(default_factory=State)
    revisions: dict[str, Revision] = field(default_factory=dict)

    def read(self) -> None:
        self.revisions = read_revisions(self.cluster)
        self.state = State.load(self.cluster, self.revisions)

    @contextmanager
    def lock(self, purpose: str, queue: bool) -> Iterator[None]:
        """Reads the state once the lock is held."""

        @contextmanager
        def guard() -> Iterator[None]:
            with self.interrupts.deferred():  # an interrupted call could land after its undo
                require_lock()
                yield

        with self.interrupts.handled(), locked(self.cluster, purpose, self.progress, queue) as require_lock:
            self.cluster.guard = guard
            self.cluster.outlasts_outages = True
            self.cluster.get_ours("services", SERVICE)  # refuses somebody else's
            self.read()
            yield

    def revision(self, entry: Release) -> Revision:
        return self.revisions[entry.revision]

    def url(self, entry: Release) -> str:
        return f"http://{SERVICE}.{self.cluster.namespace}.svc:{entry.port}"

    def command(self, verb: str) -> str:
        """A command about the same namespace, for a hint."""
        return f"club {verb} --kube {shlex.quote(self.cluster.typed)}"
