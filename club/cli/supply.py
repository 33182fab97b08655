"""Gets what preflight found missing, where club can."""

from dataclasses import dataclass

from club.blueprint import Blueprint
from club.cli.live import Live
from club.errors import Problem
from club.paths import Home
from club.rig.daemon import Daemon


@dataclass(frozen=True)
class Supply:
    blueprint: Blueprint
    home: Home
    live: Live
    dry_run: bool

    def __call__(self, daemon: Daemon, problems: list[Problem]) -> list[Problem]:
        from club.demo.supply import make, makeable

        left = [problem for problem in problems if problem.code not in makeable(self.blueprint)]
        if not left and self.dry_run:
            self.live.note("The demo's model or image would be made first.")
        elif not left:
            make(self.blueprint, daemon, self.home.cache, self.live)
        return left
