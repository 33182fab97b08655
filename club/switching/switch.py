"""`club switch`, up to the point where the new container exists and nothing has been stopped."""

import re
import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from club.base.files import write_text
from club.base.paths import COMPOSE_FILE, Home
from club.base.progress import Progress
from club.errors import BadInput, ClubError, Problem, Refused
from club.fit.driver import cuda_problem
from club.fit.history import History
from club.fit.placement import GpuSnapshot, Placement, VramRequest
from club.rig.compose import PROJECT_LABEL, Compose
from club.rig.containers import Port
from club.rig.docker import DockerRuntime
from club.stacks import club3090
from club.stacks.inputs import Inputs, copy_small_files
from club.stacks.journal import Intent
from club.stacks.lock import locked
from club.stacks.session import Session
from club.stacks.stack import Stack, names
from club.stacks.state import State
from club.stacks.way_back import check_way_back
from club.switching import preflight, settle
from club.switching.failure import abandon
from club.switching.labels import labels_for
from club.switching.late_gates import run_missing_gates
from club.switching.transaction import SwitchOptions, SwitchResult, Transaction
from club.variants.card_variables import SKIP_CUDA_CHECK, card_mask
from club.variants.file_checks import weights_problems
from club.variants.render import render
from club.variants.resolved import ResolvedVariant


@dataclass(frozen=True)
class Request:
    resolved: ResolvedVariant
    options: SwitchOptions
    compose_bin: str | None = None
    assignments: tuple[str, ...] = ()  # the --set flags as typed
    excused: frozenset[str] = frozenset()  # for a dry run: the codes of problems that a download would solve


@dataclass(frozen=True)
class _Plan:
    resolved: ResolvedVariant  # with its context settled
    stacks: Mapping[str, Stack]
    state: State
    leaving: list[str]
    placement: Placement
    driver_too_old: Problem | None
    variables: Mapping[str, str]  # for the container, besides the setting env
    compose_text: str
    inputs: Inputs

    @property
    def outgoing(self) -> list[Stack]:
        return _running(self.leaving, self.stacks)


def switch(home: Home, request: Request, progress: Progress) -> SwitchResult:
    resolved, options = request.resolved, request.options
    render(
        resolved, home, (), labels_for(resolved, home, ())
    )  # a broken template is bad input, whatever state the rig is in
    session = Session(home, _daemon_or_refusal(home, request), progress, request.assignments)
    with session.interrupts.handled(), locked(home, f"switch {resolved.variant.name}", progress, options.queue) as lock:
        try:
            if not options.dry_run:
                with session.interrupts.held():
                    settle.recover(session)
            plan = _plan(session, request)
            same = None if options.force else _already_serving(session, resolved, plan)
            compose = None if same else _checked(session, request, plan)
        except ClubError as error:
            raise error if error.exit_code != 1 else Refused.because([error.problem]) from None
        if same:
            return run_missing_gates(session, same, options)
        assert compose is not None
        if options.dry_run:
            url = Port(resolved.settings.bind, resolved.settings.port).url
            return SwitchResult(resolved.variant.name, url, True, replaced=[stack.variant for stack in plan.outgoing])
        return _prepared(session, request, plan, compose, lock).run()


def _daemon_or_refusal(home: Home, request: Request) -> DockerRuntime:
    try:
        return DockerRuntime()
    except ClubError as error:
        problems = [error.problem]
    resolved = request.resolved
    preflight.find_compose(request.compose_bin, problems)
    if not resolved.settings.on_cpu:
        placement = GpuSnapshot().place(VramRequest.of(resolved, History.load(home)))
        problems += placement.problems
    problems += weights_problems(resolved)
    raise Refused.because(problems)


def _running(keys: Sequence[str], stacks: Mapping[str, Stack]) -> list[Stack]:
    return [stacks[key] for key in keys if key in stacks and stacks[key].container.is_up]


def _plan(session: Session, request: Request) -> _Plan:
    resolved, settings = request.resolved, request.resolved.settings
    stacks, state = session.read_stacks()
    current = [stacks[key] for key in state.current if key in stacks]
    running = _running(list(state.current), stacks)
    survey = None if settings.on_cpu else GpuSnapshot()
    originals = club3090.running(session.runtime, survey.working if survey else ())
    port = Port(settings.bind, settings.port)
    on_port = [stack for stack in (*current, *originals) if any(map(port.collides, stack.container.ports))]
    demand = VramRequest.of(resolved, History.load(session.home))
    placement, cards = Placement(demand), None
    if survey:
        # Staying on the same cards keeps a repeated switch a no-op; else any card that nobody has to leave will do.
        same = [card for stack in on_port if stack.variant == resolved.variant.name for card in stack.container.cards]
        scope = [stack for stack in (*originals, *(running if request.options.keep else ())) if stack not in on_port]
        survey.count_as_leaving(session.runtime, [*running, *originals])
        placement = survey.place(demand, same, [card for stack in scope for card in stack.container.cards])
        cards = survey.cards

    def in_the_way(among: Sequence[Stack]) -> list[str]:
        return [stack.key for stack in among if stack in on_port or set(stack.container.cards) & set(placement.uuids)]

    leaving = [*(in_the_way(current) if request.options.keep else state.current), *in_the_way(originals)]
    stacks |= {stack.key: stack for stack in originals}
    resolved = placement.settled(resolved)
    too_old = cuda_problem(session.runtime, resolved, cards)
    variables = card_mask(resolved, [room.card.index for room in placement.gpus])
    variables |= SKIP_CUDA_CHECK if too_old else {}
    text = render(
        resolved, session.home, placement.uuids, labels_for(resolved, session.home, placement.uuids), variables
    )
    return _Plan(resolved, stacks, state, leaving, placement, too_old, variables, text, Inputs.of(resolved, text))


def _already_serving(session: Session, resolved: ResolvedVariant, plan: _Plan) -> Stack | None:
    settings = resolved.settings
    if len(plan.outgoing) != 1 or not (stack := plan.outgoing[0]).is_ours or plan.state.current[stack.key].failed:
        return None
    image = session.runtime.image(settings.image)
    with suppress(OSError, UnicodeDecodeError):
        same_file = (session.folder(stack.key) / COMPOSE_FILE).read_text(encoding="utf-8") == plan.compose_text
        same_secret = stack.api_key == (settings.api_key and settings.api_key.value)
        same_image = image is None or image["Id"] == stack.container.image_id
        recorded = Inputs.load(session.folder(stack.key))
        same_inputs = recorded == plan.inputs if recorded else not plan.inputs.newer_than(stack.container.started_at)
        if same_file and same_inputs and same_secret and same_image and stack.client().is_healthy():
            return stack
    return None


def _checked(session: Session, request: Request, plan: _Plan) -> Compose:
    resolved, placement = plan.resolved, plan.placement
    session.progress.working("Checking the rig")
    forceable = [*placement.shortages, *([plan.driver_too_old] if plan.driver_too_old else [])]
    problems = [*placement.problems, *([] if request.options.force else forceable)]
    compose = preflight.find_compose(request.compose_bin, problems)
    problems += weights_problems(resolved) + preflight.docker_problems(
        session, resolved, placement.uuids, plan.variables, plan.outgoing
    )
    left = [problem for problem in problems if problem.code not in request.excused]
    if left or compose is None:
        raise Refused.because(left)
    if problems:
        session.progress.note("What is missing would be fetched first.")
    if resolved.settings.context != request.resolved.settings.context:
        session.progress.note(f"context=auto comes to {resolved.settings.context}")
    for warning in (*placement.warnings, *(f"Going on, as forced: {problem.message}" for problem in forceable)):
        session.progress.warn(warning)
    if resolved.on_wsl and (short := preflight.wsl_ram_problem(resolved)):
        session.progress.warn(f"{short.message} {short.hint}")
    restore = plan.state.last_good([stack.key for stack in plan.outgoing], plan.stacks)
    check_way_back(session, [plan.stacks[key] for key in restore], may_ask=not request.options.force)
    cards = ", ".join(f"{room.card} with {room.certain_mib:,} MiB free" for room in placement.gpus)
    session.progress.done(f"Checked Docker, image, weights and port; running on {cards or 'the CPU'}")
    return compose


def _prepared(session: Session, request: Request, plan: _Plan, compose: Compose, lock: int) -> Transaction:
    resolved, settings = plan.resolved, plan.resolved.settings
    # A project of its own for every boot: nothing is ever recreated, which crashes Compose 1.29 on new engines.
    key = f"club-{re.sub('[^a-z0-9]+', '-', resolved.variant.name)[:40].strip('-')}-{secrets.token_hex(3)}"
    outgoing = plan.outgoing
    intent = Intent(
        variant=resolved.variant.name,
        incoming=(key,),
        leaving=tuple(plan.leaving),
        restore=plan.state.last_good([stack.key for stack in outgoing], plan.stacks),
        previous=plan.state.last_good(plan.leaving, plan.stacks),
    )
    session.progress.working(f"Creating the container{f' while {names(outgoing)} still serves' if outgoing else ''}")
    try:
        with session.interrupts.held():
            session.journal.write(intent, "create")
            write_text(session.folder(key) / COMPOSE_FILE, plan.compose_text)
            copy_small_files(session.folder(key), plan.compose_text)
            plan.inputs.save(session.folder(key))
            variables = {resolved.engine.key_variable: settings.api_key.value} if settings.api_key else {}
            compose.create(session.folder(key) / COMPOSE_FILE, session.runtime.endpoint, variables, keep_open=[lock])
            incoming = _created(session, key)
        session.progress.done(f"Created the container from {session.folder(key) / COMPOSE_FILE}")
    except BaseException as failure:  # noqa: BLE001 - abandon raises it again
        abandon(session, failure)
    return Transaction(
        session, intent, [incoming], outgoing, request.options, [plan.placement], plan.state.current, resolved
    )


def _created(session: Session, key: str) -> Stack:
    containers = session.runtime.containers(f"{PROJECT_LABEL}={key}")
    stack = session.read_stacks()[0].get(key)
    if stack is None or len(containers) != 1:
        for container in containers:
            session.runtime.remove(container.id)
        message = "The template must give exactly one service, with club's labels and a published port."
        raise BadInput("bad_template", message, 'Start it with {% extends "built-in/base.yaml.j2" %}.')
    return stack
