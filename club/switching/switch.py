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
from club.fit.placement import Demand, Placement, Survey
from club.rig.compose import PROJECT_LABEL, Compose
from club.rig.containers import Port
from club.rig.docker import Daemon
from club.stacks import club3090
from club.stacks.inputs import Inputs, copy_small_files
from club.stacks.journal import Intent
from club.stacks.lock import locked
from club.stacks.session import Rig
from club.stacks.stack import Stack, names
from club.stacks.state import State
from club.stacks.way_back import check_way_back
from club.switching import preflight, settle
from club.switching.failure import abandon
from club.switching.labels import labels_for
from club.switching.late_gates import run_missing_gates
from club.switching.transaction import Options, Outcome, Transaction
from club.variants.card_variables import SKIP_CUDA_CHECK, card_mask
from club.variants.file_checks import weights_problems
from club.variants.render import render
from club.variants.resolved import Blueprint


@dataclass(frozen=True)
class Request:
    blueprint: Blueprint
    options: Options
    compose_bin: str | None = None
    assignments: tuple[str, ...] = ()  # the --set flags as typed
    excused: frozenset[str] = frozenset()  # for a dry run: the codes of problems that a download would solve


@dataclass(frozen=True)
class _Plan:
    blueprint: Blueprint  # with its context settled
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


def switch(home: Home, request: Request, progress: Progress) -> Outcome:
    blueprint, options = request.blueprint, request.options
    render(
        blueprint, home, (), labels_for(blueprint, home, ())
    )  # a broken template is bad input, whatever state the rig is in
    rig = Rig(home, _daemon_or_refusal(home, request), progress, request.assignments)
    with rig.interrupts.handled(), locked(home, f"switch {blueprint.variant.name}", progress, options.queue) as lock:
        try:
            if not options.dry_run:
                with rig.interrupts.held():
                    settle.recover(rig)
            plan = _plan(rig, request)
            same = None if options.force else _already_serving(rig, blueprint, plan)
            compose = None if same else _checked(rig, request, plan)
        except ClubError as error:
            raise error if error.exit_code != 1 else Refused.because([error.problem]) from None
        if same:
            return run_missing_gates(rig, same, options)
        assert compose is not None
        if options.dry_run:
            url = Port(blueprint.settings.bind, blueprint.settings.port).url
            return Outcome(blueprint.variant.name, url, True, replaced=[stack.variant for stack in plan.outgoing])
        return _prepared(rig, request, plan, compose, lock).run()


def _daemon_or_refusal(home: Home, request: Request) -> Daemon:
    try:
        return Daemon()
    except ClubError as error:
        problems = [error.problem]
    blueprint = request.blueprint
    preflight.find_compose(request.compose_bin, problems)
    if not blueprint.settings.on_cpu:
        placement = Survey().place(Demand.of(blueprint, History.load(home)))
        problems += placement.problems
    problems += weights_problems(blueprint)
    raise Refused.because(problems)


def _running(keys: Sequence[str], stacks: Mapping[str, Stack]) -> list[Stack]:
    return [stacks[key] for key in keys if key in stacks and stacks[key].container.is_up]


def _plan(rig: Rig, request: Request) -> _Plan:
    blueprint, settings = request.blueprint, request.blueprint.settings
    stacks, state = rig.look()
    current = [stacks[key] for key in state.current if key in stacks]
    running = _running(list(state.current), stacks)
    survey = None if settings.on_cpu else Survey()
    originals = club3090.running(rig.daemon, survey.working if survey else ())
    port = Port(settings.bind, settings.port)
    on_port = [stack for stack in (*current, *originals) if any(map(port.collides, stack.container.ports))]
    demand = Demand.of(blueprint, History.load(rig.home))
    placement, cards = Placement(demand), None
    if survey:
        # Staying on the same cards keeps a repeated switch a no-op; else any card that nobody has to leave will do.
        same = [card for stack in on_port if stack.variant == blueprint.variant.name for card in stack.container.cards]
        spared = [stack for stack in (*originals, *(running if request.options.keep else ())) if stack not in on_port]
        survey.count_as_leaving(rig.daemon, [*running, *originals])
        placement = survey.place(demand, same, [card for stack in spared for card in stack.container.cards])
        cards = survey.cards

    def in_the_way(among: Sequence[Stack]) -> list[str]:
        return [stack.key for stack in among if stack in on_port or set(stack.container.cards) & set(placement.uuids)]

    leaving = [*(in_the_way(current) if request.options.keep else state.current), *in_the_way(originals)]
    stacks |= {stack.key: stack for stack in originals}
    blueprint = placement.settled(blueprint)
    too_old = cuda_problem(rig.daemon, blueprint, cards)
    variables = card_mask(blueprint, [room.card.index for room in placement.rooms])
    variables |= SKIP_CUDA_CHECK if too_old else {}
    text = render(blueprint, rig.home, placement.uuids, labels_for(blueprint, rig.home, placement.uuids), variables)
    return _Plan(blueprint, stacks, state, leaving, placement, too_old, variables, text, Inputs.of(blueprint, text))


def _already_serving(rig: Rig, blueprint: Blueprint, plan: _Plan) -> Stack | None:
    settings = blueprint.settings
    if len(plan.outgoing) != 1 or not (stack := plan.outgoing[0]).is_ours or plan.state.current[stack.key].failed:
        return None
    image = rig.daemon.image(settings.image)
    with suppress(OSError, UnicodeDecodeError):
        same_file = (rig.folder(stack.key) / COMPOSE_FILE).read_text(encoding="utf-8") == plan.compose_text
        same_secret = stack.api_key == (settings.api_key and settings.api_key.value)
        same_image = image is None or image["Id"] == stack.container.image_id
        recorded = Inputs.load(rig.folder(stack.key))
        same_inputs = recorded == plan.inputs if recorded else not plan.inputs.newer_than(stack.container.started_at)
        if same_file and same_inputs and same_secret and same_image and stack.client().is_healthy():
            return stack
    return None


def _checked(rig: Rig, request: Request, plan: _Plan) -> Compose:
    blueprint, placement = plan.blueprint, plan.placement
    rig.progress.working("Checking the rig")
    forceable = [*placement.shortages, *([plan.driver_too_old] if plan.driver_too_old else [])]
    problems = [*placement.problems, *([] if request.options.force else forceable)]
    compose = preflight.find_compose(request.compose_bin, problems)
    problems += weights_problems(blueprint) + preflight.docker_problems(
        rig, blueprint, placement.uuids, plan.variables, plan.outgoing
    )
    left = [problem for problem in problems if problem.code not in request.excused]
    if left or compose is None:
        raise Refused.because(left)
    if problems:
        rig.progress.note("What is missing would be fetched first.")
    if blueprint.settings.context != request.blueprint.settings.context:
        rig.progress.note(f"context=auto comes to {blueprint.settings.context}")
    for warning in (*placement.warnings, *(f"Going on, as forced: {problem.message}" for problem in forceable)):
        rig.progress.warn(warning)
    if blueprint.on_wsl and (short := preflight.wsl_ram_problem(blueprint)):
        rig.progress.warn(f"{short.message} {short.hint}")
    restore = plan.state.last_good([stack.key for stack in plan.outgoing], plan.stacks)
    check_way_back(rig, [plan.stacks[key] for key in restore], may_ask=not request.options.force)
    cards = ", ".join(f"{room.card} with {room.certain_mib:,} MiB free" for room in placement.rooms)
    rig.progress.done(f"Checked Docker, image, weights and port; running on {cards or 'the CPU'}")
    return compose


def _prepared(rig: Rig, request: Request, plan: _Plan, compose: Compose, lock: int) -> Transaction:
    blueprint, settings = plan.blueprint, plan.blueprint.settings
    # A project of its own for every boot: nothing is ever recreated, which crashes Compose 1.29 on new engines.
    key = f"club-{re.sub('[^a-z0-9]+', '-', blueprint.variant.name)[:40].strip('-')}-{secrets.token_hex(3)}"
    outgoing = plan.outgoing
    intent = Intent(
        variant=blueprint.variant.name,
        incoming=(key,),
        leaving=tuple(plan.leaving),
        restore=plan.state.last_good([stack.key for stack in outgoing], plan.stacks),
        previous=plan.state.last_good(plan.leaving, plan.stacks),
    )
    rig.progress.working(f"Creating the container{f' while {names(outgoing)} still serves' if outgoing else ''}")
    try:
        with rig.interrupts.held():
            rig.journal.write(intent, "create")
            write_text(rig.folder(key) / COMPOSE_FILE, plan.compose_text)
            copy_small_files(rig.folder(key), plan.compose_text)
            plan.inputs.save(rig.folder(key))
            variables = {blueprint.engine.key_variable: settings.api_key.value} if settings.api_key else {}
            compose.create(rig.folder(key) / COMPOSE_FILE, rig.daemon.endpoint, variables, keep_open=[lock])
            incoming = _created(rig, key)
        rig.progress.done(f"Created the container from {rig.folder(key) / COMPOSE_FILE}")
    except BaseException as failure:  # noqa: BLE001 - abandon raises it again
        abandon(rig, failure)
    return Transaction(
        rig, intent, [incoming], outgoing, request.options, [plan.placement], plan.state.current, blueprint
    )


def _created(rig: Rig, key: str) -> Stack:
    containers = rig.daemon.containers(f"{PROJECT_LABEL}={key}")
    stack = rig.look()[0].get(key)
    if stack is None or len(containers) != 1:
        for container in containers:
            rig.daemon.remove(container.id)
        message = "The template must give exactly one service, with club's labels and a published port."
        raise BadInput("bad_template", message, 'Start it with {% extends "built-in/base.yaml.j2" %}.')
    return stack
