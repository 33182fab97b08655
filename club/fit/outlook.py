"""The rig as a switch would find it, for commands that change nothing and so must work without Docker."""

from contextlib import suppress
from functools import cached_property

from club.base.paths import Home
from club.errors import ClubError
from club.fit.history import History
from club.fit.placement import GpuSnapshot, Placement, VramRequest
from club.rig.docker import DockerRuntime
from club.stacks import club3090
from club.stacks.stack import Stack, find_stacks
from club.variants.resolved import ResolvedVariant


class Outlook:
    def __init__(self, home: Home) -> None:
        self.history = History.load(home)
        self._runtime: DockerRuntime | None = None
        self.running: list[Stack] = []
        with suppress(ClubError):
            self._runtime = DockerRuntime()
            self.running = [stack for stack in find_stacks(self._runtime, home).values() if stack.container.is_up]

    @cached_property
    def survey(self) -> GpuSnapshot:
        survey = GpuSnapshot()
        if self._runtime and survey.working:
            with suppress(ClubError):
                survey.count_as_leaving(
                    self._runtime, [*self.running, *club3090.running(self._runtime, survey.working)]
                )
        return survey

    def placement(self, resolved: ResolvedVariant) -> Placement:
        request = VramRequest.of(resolved, self.history)
        return Placement(request) if resolved.settings.on_cpu else self.survey.choose(request)
