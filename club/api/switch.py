"""`club switch` with its downloads, `club rollback`, `club stop` and `club start`."""

from dataclasses import asdict, replace
from typing import Any

from club.api.context import Context, SettingsArgument, as_flags
from club.api.history import Entry, recorded
from club.api.launch import resolve_as_last_run, resolve_by_hand
from club.errors import BadInput, ClubError, Problem, Refused
from club.gates.of_stack import inconclusive_message
from club.settings.environment import Environment
from club.settings.schema import format_value
from club.stacks.overrides import overrides_of
from club.stacks.session import Session
from club.switching import stop_start
from club.switching import switch as switching
from club.switching.checks import run_checks
from club.switching.labels import labels_for
from club.switching.options import SwitchOptions, SwitchResult
from club.switching.preflight import blocking_problems, failures_as_refusals, read_and_plan
from club.switching.rollback import rollback as roll_back
from club.switching.stop_start import StopResult
from club.variants.compose.rewrite import changes
from club.variants.file_checks import DOWNLOADABLE, weights_problems
from club.variants.overrides import from_flags
from club.variants.render import render
from club.variants.resolve import Resolver
from club.variants.resolved import ResolvedVariant
from club.variants.saved import save_settings, storable


def switch(
    context: Context, variant: str, settings: SettingsArgument, options: SwitchOptions, pull: bool, save: bool = False
) -> SwitchResult:
    if terms := options.gateway_terms:
        resolver, resolved, options = resolve_as_last_run(
            context, variant, as_flags(settings), options, terms.known_keys
        )
    else:
        resolver, resolved, options = resolve_by_hand(context, variant, as_flags(settings), options)
    resolved.refuse_cluster_settings()
    to_save = settings_to_save(resolved, settings) if save else {}
    entry = Entry(resolved.variant.name, settings=overrides_of(resolved), is_wanted=not options.dry_run)
    with recorded(context, "switch", entry):
        result = entry.take(_switch(context, resolver, variant, resolved, settings, options, pull))
    return saved(context, result, to_save)


def saved(context: Context, result: SwitchResult, to_save: dict[str, Any]) -> SwitchResult:
    if to_save and not result.dry_run:
        path = save_settings(context.home, result.variant, to_save)
        return replace(result, notes=[*result.notes, f"Saved {', '.join(to_save)} in {path}."])
    return result


def note_overrides(context: Context, resolved: ResolvedVariant) -> None:
    for key in resolved.overridden:
        value = context.secrets.hide_in_setting(format_value(getattr(resolved.settings, key), key))
        context.progress.note(f"{key} = {value} (from {resolved.sources[key]})")


def settings_to_save(resolved: ResolvedVariant, settings: SettingsArgument) -> dict[str, Any]:
    if resolved.variant.typed:
        raise BadInput("usage", "--save needs a variant.", "Use `club add` with the same source and --set flags.")
    if not settings:
        raise BadInput("usage", "--save has nothing to save.", "Add --set KEY=VALUE.")
    return storable(from_flags(as_flags(settings)))


def _switch(
    context: Context,
    resolver: Resolver,
    variant: str,
    resolved: ResolvedVariant,
    settings: SettingsArgument,
    options: SwitchOptions,
    pull: bool,
) -> SwitchResult:
    environment = resolver.environment
    options = replace(options, force=environment.is_on("FORCE") or options.force)
    session = context.session(environment, settings)
    note_overrides(context, resolved)
    # A broken template is bad input, whatever state the rig is in.
    render(resolved, session.home, (), labels_for(resolved, session.home, ()))
    excused: frozenset[str] = frozenset()
    if _lacks_files(session, resolved):
        with failures_as_refusals():
            excused = _download(session, resolved, environment, options, pull)
        if not (resolved.service or resolved.variant.typed):  # the weights can be read now
            resolved = resolver.resolve(variant)
    if options.dry_run:
        return replace(switching.dry_run(session, resolved, options, excused), notes=changes(resolved))
    result = _require_conclusive(switching.switch(session, resolved, options))
    return replace(result, notes=_notes(resolved, environment))


def rollback(context: Context, stack: str | None, options: SwitchOptions) -> SwitchResult:
    session = context.session()
    session.runtime.connect()
    with recorded(context, "rollback", Entry()) as entry:
        result = entry.take(_require_conclusive(roll_back(session, stack, options)))
        entry.take_settings(context, [each.variant for each in result.stacks])
    return result


def stop(context: Context, stack: str | None, options: SwitchOptions, idle: bool) -> StopResult:
    with recorded(context, "stop", Entry(stack or "", cause="idle" if idle else None)) as entry:
        result = stop_start.stop(context.session(), stack, options, "idle" if idle else "user")
        variants = [each.variant for each in result.stacks]
        entry.variant, entry.is_wanted = " and ".join(variants), bool(variants)
        entry.take_settings(context, variants)
    return result


def start(context: Context, stack: str | None, options: SwitchOptions, idle: bool) -> SwitchResult:
    session = context.session()
    stopped = session.read_stacks()
    variants = [each.variant for each in stopped.existing(stopped.select(stack))]
    with recorded(context, "start", Entry(" and ".join(variants), cause="a request" if idle else None)) as entry:
        entry.take_settings(context, variants)
        return entry.take(_require_conclusive(stop_start.start(session, stack, options, idle)))


def _lacks_files(session: Session, resolved: ResolvedVariant) -> bool:
    """Also true without Docker, so that the refusal lists everything else that is missing."""
    try:
        has_image = session.runtime.image(resolved.settings.image) is not None
    except ClubError:
        return True
    return not has_image or any(problem.code in DOWNLOADABLE for problem in weights_problems(resolved))


def _download(
    session: Session, resolved: ResolvedVariant, environment: Environment, options: SwitchOptions, pull: bool
) -> frozenset[str]:
    """Downloads only if nothing else is in the way. Returns the codes of the problems that this solves.

    The lock is not held: a download takes long, and the rig may be switched meanwhile.
    """
    from club.pull.local.build import makeable
    from club.pull.variant import Puller

    puller = Puller(session, resolved, environment)
    solved = puller.solves() if pull else makeable(resolved)  # the demo's files are made without asking
    may_ask = session.progress.can_ask and not (options.dry_run or environment.is_on("PREFLIGHT_NO_FETCH_PROMPT"))
    plan = read_and_plan(session, resolved, options.keep)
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


def _require_conclusive(result: SwitchResult) -> SwitchResult:
    for gate in result.gates:
        if gate.status == "inconclusive":
            outcome = f"{result.variant} stays up at {result.url}, untested."
            raise ClubError("inconclusive", inconclusive_message(gate), gate.hint, outcome=outcome, **asdict(result))
    return result


def _notes(resolved: ResolvedVariant, environment: Environment) -> list[str]:
    settings = resolved.settings
    notes = [resolved.variant.notice] if resolved.variant.notice else []
    if resolved.service:
        notes += changes(resolved)
    elif not settings.on_cpu and resolved.sources["bind"] == "default":
        notes.append("Only this machine can reach it. To open the port to your network, add --set bind=0.0.0.0.")
    if (address := environment.get("LANIP")) and settings.bind in ("0.0.0.0", "::"):
        notes.append(f"From your network: http://{address}:{settings.port}/v1")
    return notes
