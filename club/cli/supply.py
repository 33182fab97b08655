"""A switch that first fetches what is missing: by itself for the demo, else with --pull or after asking."""

from dataclasses import replace

import click

from club.cli import output
from club.cli.live import Live
from club.errors import ClubError, Problem, Refused
from club.switching.switch import Request, switch
from club.switching.transaction import SwitchResult
from club.variants.resolve import Resolver


def switch_with_supply(among: Resolver, request: Request, live: Live, pull: bool) -> SwitchResult:
    try:
        return switch(among.home, request, live)
    except Refused as refusal:
        problems = [Problem(**problem) for problem in refusal.details.get("problems", ())]
        if not problems:
            raise
    from club.pull.local.build import makeable
    from club.pull.variant import Puller

    supply = Puller(request.resolved, among.home, among.environment, live)
    solved = supply.solves() if pull else makeable(request.resolved)
    left = [problem for problem in problems if problem.code not in solved]
    if left and {problem.code for problem in left} <= supply.solves() and _agrees(among, left, live):
        left = []
    if left:
        raise Refused.because(left)
    if request.options.dry_run:
        return switch(among.home, replace(request, excused=solved), live)
    try:  # outside the lock: a download takes long, and the rig may well be switched meanwhile
        supply.pull()
    except ClubError as error:
        raise error if error.exit_code != 1 else Refused.because([error.problem]) from None
    return switch(among.home, request, live)


def _agrees(among: Resolver, problems: list[Problem], live: Live) -> bool:
    if not live.is_attended or among.environment.is_on("PREFLIGHT_NO_FETCH_PROMPT"):
        return False
    live.pause()
    for problem in problems:
        output.stderr(problem.message)
    return click.confirm("Download now? What is running keeps serving meanwhile.", default=True, err=True)
