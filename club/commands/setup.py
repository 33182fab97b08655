"""The commands that prepare a rig: `club doctor` and `club pull`."""

from dataclasses import replace

from club.commands.context import Context, SettingsArgument
from club.commands.doctor.checks import Checkup, examine
from club.commands.doctor.report import report
from club.commands.resolving import resolve_for_this_machine
from club.errors import BadInput, Interrupted, shorten
from club.fit.driver import cuda_problem
from club.fit.gpus import GpuSnapshot
from club.pull.variant import Puller, PullResult
from club.variants.file_checks import weights_problems


def doctor(context: Context, variant: str, with_report: bool, settings: SettingsArgument) -> Checkup:
    resolver = context.resolver(settings, quiet=True)
    resolved = resolve_for_this_machine(context, resolver, variant)
    context.progress.working("Checking the rig")
    checkup = examine(context.session(resolver.environment), resolved)
    if not with_report:
        return checkup
    return replace(checkup, report=report(context.home, resolved, checkup.checks, resolver.environment.secrets))


def pull(
    context: Context, variant: str, only: str | None, verify: bool, latest: bool, settings: SettingsArgument
) -> PullResult:
    if only not in (None, "weights", "image"):
        raise BadInput("usage", f"`only` cannot be {shorten(str(only))}.", "Give weights or image.")
    resolver = context.resolver(settings, quiet=True)
    resolved = resolve_for_this_machine(context, resolver, variant)
    cards = None if resolved.settings.on_cpu else GpuSnapshot.read(context.host).cards
    if too_old := cuda_problem(resolved, None, cards):
        context.progress.warn(f"{too_old.message} {too_old.hint}")
    try:
        result = Puller(context.session(), resolved, resolver.environment).pull(only, verify, latest)
    except KeyboardInterrupt:
        raise Interrupted("interrupted", "Interrupted.", "Run it again: it resumes.") from None
    problems = [] if only == "image" else weights_problems(resolved)
    for problem in problems:
        hint = problem.hint if verify else f"{problem.hint} --verify compares it with the repository's."
        context.progress.warn(f"{problem.message} {hint}")
    return result if only or problems else replace(result, next_command=resolved.command("switch"))
