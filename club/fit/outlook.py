"""The rig as a switch would find it, for commands that change nothing and so must work without Docker."""

from contextlib import suppress
from functools import cached_property

from club.base.paths import Home
from club.errors import ClubError
from club.fit.history import History
from club.fit.placement import Demand, Placement, Survey
from club.rig.docker import Daemon
from club.stacks import club3090
from club.stacks.stack import Stack, find_stacks
from club.variants.resolved import Blueprint


class Outlook:
    def __init__(self, home: Home) -> None:
        self.history = History.load(home)
        self._daemon: Daemon | None = None
        self.running: list[Stack] = []
        with suppress(ClubError):
            self._daemon = Daemon()
            self.running = [stack for stack in find_stacks(self._daemon, home).values() if stack.container.is_up]

    @cached_property
    def survey(self) -> Survey:
        survey = Survey()
        if self._daemon and survey.working:
            with suppress(ClubError):
                survey.count_as_leaving(self._daemon, [*self.running, *club3090.running(self._daemon, survey.working)])
        return survey

    def placement(self, blueprint: Blueprint) -> Placement:
        demand = Demand.of(blueprint, self.history)
        return Placement(demand) if blueprint.settings.on_cpu else self.survey.choose(demand)
