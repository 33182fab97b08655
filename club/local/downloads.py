"""Downloads what a switch lacks, while the running stack keeps serving."""

from club.backend.options import SwitchOptions
from club.errors import ClubError, Problem, Refused
from club.local.checks import run_checks
from club.local.preflight import blocking_problems, read_and_plan
from club.settings.environment import Environment
from club.stacks.session import Session
from club.variants.file_checks import DOWNLOADABLE, weights_problems
from club.variants.resolved import ResolvedVariant


def lacks_files(session: Session, resolved: ResolvedVariant) -> bool:
    """Also true without Docker, so that the refusal lists everything else that is missing."""
    try:
        has_image = session.runtime.image(resolved.settings.image) is not None
    except ClubError:
        return True
    return not has_image or any(problem.code in DOWNLOADABLE for problem in weights_problems(resolved))


def download(
    session: Session, resolved: ResolvedVariant, environment: Environment, options: SwitchOptions
) -> frozenset[str]:
    """Downloads only if nothing else is in the way. Returns the codes of the problems that this solves.

    The lock is not held: a download takes long, and the rig may be switched meanwhile.
    """
    from club.pull.demo.build import makeable
    from club.pull.variant import Puller

    puller = Puller(session, resolved, environment)
    solved = puller.solves() if options.pull else makeable(resolved)  # the demo's files are made without asking
    may_ask = session.progress.can_ask and not (options.dry_run or environment.is_on("PREFLIGHT_NO_FETCH_PROMPT"))
    plan = read_and_plan(session, resolved, options)
    if plan.has_docker and not (solved or may_ask):
        return solved
    problems = blocking_problems(plan, run_checks(session, plan), options.force)
    left = [problem for problem in problems if problem.code not in solved]
    can_download = {problem.code for problem in left} <= puller.solves()
    if left and not (may_ask and can_download and _agrees(session, left)):
        raise Refused.because(left)
    if options.dry_run:
        session.progress.note("What is missing would be downloaded first.")
    else:
        puller.pull()
    return solved


def _agrees(session: Session, problems: list[Problem]) -> bool:
    missing = "".join(f"{problem.message}\n" for problem in problems)
    question = f"{missing}Download now? What is running keeps serving meanwhile."
    return session.progress.confirm(question, default=True, if_unattended=False)
