"""What a `Club` was set up with. Each part is imported and made only when a command needs it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from club.base.interrupts import Interrupts
from club.base.paths import Home
from club.base.privacy import make_state_private
from club.base.progress import Progress
from club.base.secrets import environment_secrets, find_secrets

if TYPE_CHECKING:
    from club.backend.interface import Backend
    from club.rig.host import Host
    from club.rig.runtime import Runtime
    from club.settings.environment import Environment
    from club.stacks.session import Session
    from club.variants.resolve import Resolver

SettingsArgument = Mapping[str, object] | Sequence[str]  # {"port": 8021}, or as after --set: ["port=8021"]


class Context:
    def __init__(self, home: Home, env_file: Path | None, progress: Progress) -> None:
        self.home = home
        self.env_file = env_file
        self.progress = progress
        self.secrets = progress.secrets
        self.secrets.add(environment_secrets(os.environ))
        make_state_private(home)
        self.owns_process = False
        self._runtime: Runtime | None = None
        self._host: Host | None = None

    def use(self, runtime: Runtime, host: Host) -> None:
        """Replaces local Docker and this machine."""
        self._runtime = runtime
        self._host = host

    @property
    def runtime(self) -> Runtime:
        from club.rig.docker import DockerRuntime

        self._runtime = self._runtime or DockerRuntime()
        return self._runtime

    @property
    def host(self) -> Host:
        from club.rig.host import LocalHost

        self._host = self._host or LocalHost()
        return self._host

    def environment(self) -> Environment:
        from club.settings.environment import Environment

        environment = Environment.here(self.home, self.env_file)
        self.secrets.add(environment.secrets)
        return environment

    def session(self, environment: Environment | None = None, settings: SettingsArgument = ()) -> Session:
        """`environment` gives COMPOSE_BIN, for a command that runs Compose."""
        from club.stacks.session import Session

        compose_bin = environment.get("COMPOSE_BIN") if environment else None
        interrupts = Interrupts(self.owns_process)
        return Session(self.home, self.runtime, self.host, self.progress, interrupts, as_flags(settings), compose_bin)

    def backend(self, kube: str | None = None, settings: SettingsArgument = ()) -> Backend:
        """This machine's Docker, or the cluster that `kube` names."""
        if kube is None:
            from club.local.backend import LocalBackend

            return LocalBackend(self.session(settings=settings))
        from club.cluster.api import Cluster
        from club.cluster.backend import ClusterBackend
        from club.cluster.session import ClusterSession

        interrupts = Interrupts(self.owns_process)
        return ClusterBackend(ClusterSession(Cluster(kube), self.home, self.progress, interrupts, as_flags(settings)))

    def resolver(
        self,
        settings: SettingsArgument = (),
        cards: int | None = None,
        quiet: bool = False,
        environment: Environment | None = None,
    ) -> Resolver:
        """`cards` stands in for the number of cards in this rig. With `quiet`, `resolve` warns about .env files."""
        from club.variants.overrides import from_flags
        from club.variants.resolve import Resolver

        self.secrets.add(find_secrets(as_flags(settings)))
        overrides = from_flags(as_flags(settings))
        resolver = Resolver(
            self.home, environment or self.environment(), overrides, lambda: cards or self._count_cards()
        )
        for warning in (*resolver.warnings(), *(() if quiet else resolver.file_warnings())):
            self.progress.warn(warning)
        return resolver

    def _count_cards(self) -> int:
        from club.rig.host import working_cards

        return len(working_cards(self.host))


def as_flags(settings: SettingsArgument) -> tuple[str, ...]:
    from club.settings.schema import format_value

    if isinstance(settings, Mapping):
        return tuple(f"{key}={format_value(value)}" for key, value in settings.items())
    return (settings,) if isinstance(settings, str) else tuple(settings)
