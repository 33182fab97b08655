"""Reads the rig, plans, and refuses a plan that cannot work, while the running stack still serves."""

from collections.abc import Collection, Sequence

from club.backend.options import SwitchOptions
from club.errors import Problem, Refused
from club.fit.choice import GpuAfterStop
from club.fit.facts import forecast_of
from club.fit.no_room import list_neighbours
from club.fit.placement import VramRequest
from club.fit.ram import describe_offload
from club.fit.rig_facts import read_image, read_rig, switch_command
from club.local.checks import Finding, run_checks
from club.local.plan import NewStack, Plan, plan_switch
from club.local.ports import unused_ports
from club.stacks.restart import restart_problem
from club.stacks.session import Session
from club.stacks.stack import names
from club.variants.resolved import ResolvedVariant


def read_and_plan(session: Session, resolved: ResolvedVariant, options: SwitchOptions | None = None) -> Plan:
    """Works without Docker, too, so that the checks can list everything that is missing."""
    options = options or SwitchOptions()
    rig = read_rig(session, not resolved.settings.on_cpu, options.pinned_variants)
    image = read_image(session, rig, resolved.settings.image)
    command = switch_command(session, rig, resolved, image, options.keep)
    request = VramRequest.of(resolved, rig.history, command, options.keep)
    return plan_switch(rig, resolved, request, image, options, unused_ports(session, rig, resolved))


def blocking_problems(plan: Plan, findings: Sequence[Finding], force: bool) -> list[Problem]:
    blocking = ("fail",) if force else ("fail", "forceable")
    if plan.rig_problem:
        # Without Docker, a busy port or card may well be held by the stack that this switch would replace.
        found = [finding.problem for finding in findings if finding.severity == "fail" and finding.check != "port"]
        return list(dict.fromkeys([plan.rig_problem, *found]))
    return [finding.problem for finding in findings if finding.severity in blocking]


def preflight(session: Session, plan: Plan, options: SwitchOptions, excused: Collection[str] = ()) -> None:
    """Reports every problem at once. `excused` are the codes of problems that a download would solve."""
    progress = session.progress
    progress.step("check")
    progress.working("Checking the rig")
    findings = run_checks(session, plan)
    problems = [problem for problem in blocking_problems(plan, findings, options.force) if problem.code not in excused]
    if problems:
        raise Refused.because(problems)
    for finding in findings:
        if finding.severity == "forceable":
            progress.warn(f"Continuing because of --force: {finding.problem.message}")
        elif finding.severity == "warn":
            progress.warn(f"{finding.problem.message} {finding.problem.hint}".strip())
    _confirm_if_no_way_back(session, plan, may_ask=not (options.force or options.dry_run))
    if options.keep and (
        stopped := [each for each in plan.snapshot.existing(plan.leaving) if each not in plan.outgoing]
    ):
        progress.note(f"It takes the place of the stopped {names(stopped)}.")
    if plan.new:
        _report_choices(session, plan.new)


def _confirm_if_no_way_back(session: Session, plan: Plan, may_ask: bool) -> None:
    """A running engine does not notice that its files are gone, but it could not start again."""
    stacks = plan.snapshot.existing(plan.restore)
    problems = [problem for stack in stacks if (problem := restart_problem(session, stack))]
    for problem in problems:
        session.progress.warn(f"There is no way back: if the new stack fails, nothing will serve. {problem.message}")
    if problems and may_ask and not session.progress.confirm("Stop it anyway?", default=False, if_unattended=True):
        raise Refused.because([Problem("no_way_back", problems[0].message, "Put the file back, or add --force.")])


def _report_choices(session: Session, new: NewStack) -> None:
    settings = new.resolved.settings
    asked = new.as_asked.settings
    if settings.port != asked.port:
        session.progress.note(f"It takes port {settings.port}; --set port=N chooses another.")
    if settings.gpu_memory_utilization != asked.gpu_memory_utilization:
        share = settings.gpu_memory_utilization
        session.progress.note(f"gpu_memory_utilization comes to {share:g}, to leave room for other stacks")
    if new.as_asked.has_auto_context:
        session.progress.note(f"context=auto comes to {settings.context}")
    if asked.offload:
        session.progress.note(describe_offload(forecast_of(new.resolved)) or "offload=auto keeps nothing in RAM")
    for note in new.resolved.engine.context_notes(settings):
        session.progress.note(note)
    cards = ", ".join(map(_room_on, new.placement.gpus))
    session.progress.done(f"Checked Docker, image, weights and port; running on {cards or 'the CPU'}")


def _room_on(gpu: GpuAfterStop) -> str:
    if gpu.neighbours:
        return f"{gpu.card} with {gpu.likely.free_mib:,} MiB left beside {list_neighbours(gpu)}"
    return f"{gpu.card} with {gpu.certain_mib:,} MiB free"
