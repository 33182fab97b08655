"""`club switch`, up to the point where the new container exists and nothing has been stopped."""

import re
import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from club.blueprint import Blueprint
from club.errors import BadInput, ClubError, Problem, Refused
from club.files import write_text
from club.paths import Home
from club.progress import Progress
from club.render.compose import FILE_NAME, render
from club.rig.compose import PROJECT_LABEL, Compose
from club.rig.containers import Port
from club.rig.daemon import Daemon
from club.switching import preflight, settle
from club.switching.failure import abandon
from club.switching.journal import Intent
from club.switching.lock import locked
from club.switching.rig import Rig
from club.switching.stack import Stack, names
from club.switching.state import State
from club.switching.transaction import Options, Outcome, Transaction
from club.switching.vram import Placement, await_release, place
from club.weights.check import weights_problems


@dataclass(frozen=True)
class Request:
    blueprint: Blueprint
    options: Options
    compose_bin: str | None = None
    # Makes or fetches what is missing, and returns the problems that are left.
    supply: Callable[[Daemon, list[Problem]], list[Problem]] = lambda daemon, problems: problems


@dataclass(frozen=True)
class _Plan:
    stacks: Mapping[str, Stack]
    state: State
    leaving: list[str]
    placement: Placement
    compose_text: str

    @property
    def outgoing(self) -> list[Stack]:
        return _running(self.leaving, self.stacks)


def switch(home: Home, request: Request, progress: Progress) -> Outcome:
    blueprint, options = request.blueprint, request.options
    render(blueprint, home, (), managed=True)  # a broken template is bad input, whatever state the rig is in
    rig = Rig(home, _daemon_or_refusal(request), progress)
    with rig.interrupts.handled(), locked(home, f"switch {blueprint.variant.name}", progress, options.queue) as lock:
        try:
            if not options.dry_run:
                with rig.interrupts.held():
                    settle.recover(rig)
            plan = _plan(rig, request)
            if not options.force and (same := _already_serving(rig, blueprint, plan)):
                return Outcome(same.variant, same.url)
            compose = _checked(rig, request, plan)
        except ClubError as error:
            raise error if error.exit_code != 1 else Refused.because([error.problem]) from None
        if options.dry_run:
            url = Port(blueprint.settings.bind, blueprint.settings.port).url
            return Outcome(blueprint.variant.name, url, True, replaced=[stack.variant for stack in plan.outgoing])
        return _prepared(rig, request, plan, compose, lock).run()


def _daemon_or_refusal(request: Request) -> Daemon:
    try:
        return Daemon()
    except ClubError as error:
        problems = [error.problem]
    blueprint = request.blueprint
    preflight.find_compose(request.compose_bin, problems)
    if not blueprint.settings.on_cpu:
        problems += place(None, preflight.demand_of(blueprint)).problems
    if not any(file.known and file.known.recipe for file in blueprint.files.values()):
        problems += weights_problems(blueprint)
    raise Refused.because(problems)


def _running(keys: Sequence[str], stacks: Mapping[str, Stack]) -> list[Stack]:
    return [stacks[key] for key in keys if key in stacks and stacks[key].container.is_up]


def _plan(rig: Rig, request: Request) -> _Plan:
    blueprint, settings = request.blueprint, request.blueprint.settings
    stacks, state = rig.look()
    current = [stacks[key] for key in state.current if key in stacks]
    port = Port(settings.bind, settings.port)
    on_port = [stack for stack in current if any(map(port.collides, stack.container.ports))]
    placement = Placement()
    if not settings.on_cpu:
        # Staying on the same cards keeps a repeated switch a no-op; with --keep, any card that nobody has will do.
        same = [card for stack in on_port if stack.variant == blueprint.variant.name for card in stack.container.cards]
        spared = [stack for stack in _running(list(state.current), stacks) if stack not in on_port]
        avoided = [card for stack in spared for card in stack.container.cards] if request.options.keep else []
        demand = preflight.demand_of(blueprint)
        placement = place(rig.daemon, demand, _running(list(state.current), stacks), same, avoided)
    leaving = list(state.current)
    if request.options.keep:
        in_the_way = [s for s in current if s in on_port or set(s.container.cards) & set(placement.uuids)]
        leaving = [stack.key for stack in in_the_way]
    return _Plan(stacks, state, leaving, placement, render(blueprint, rig.home, placement.uuids, managed=True))


def _already_serving(rig: Rig, blueprint: Blueprint, plan: _Plan) -> Stack | None:
    settings = blueprint.settings
    if len(plan.outgoing) != 1 or plan.state.current[(stack := plan.outgoing[0]).key].failed:
        return None
    image = rig.daemon.image(settings.image)
    with suppress(OSError, UnicodeDecodeError):
        same_file = (rig.folder(stack.key) / FILE_NAME).read_text(encoding="utf-8") == plan.compose_text
        same_secret = stack.api_key == (settings.api_key and settings.api_key.value)
        same_image = image is None or image["Id"] == stack.container.image_id
        if same_file and same_secret and same_image and stack.client().is_healthy():
            return stack
    return None


def _checked(rig: Rig, request: Request, plan: _Plan) -> Compose:
    blueprint, placement = request.blueprint, plan.placement
    rig.progress.working("Checking the rig")
    problems = [*placement.problems, *([] if request.options.force else placement.shortages)]
    compose = preflight.find_compose(request.compose_bin, problems)

    def findings() -> list[Problem]:
        docker = preflight.docker_problems(rig, blueprint, placement.uuids, plan.outgoing)
        return [*problems, *weights_problems(blueprint), *docker]

    found = findings()
    left = request.supply(rig.daemon, found) if found else []
    if not left and found and not request.options.dry_run:
        left = findings()  # a download takes long enough for anything to change, and the new image must be tried
    if left or compose is None:
        raise Refused.because(left)
    for warning in (*placement.warnings, *(f"Going on, as forced: {short.message}" for short in placement.shortages)):
        rig.progress.warn(warning)
    cards = ", ".join(f"{room.card} with {room.certain_mib:,} MiB free" for room in placement.rooms)
    rig.progress.done(f"Checked Docker, image, weights and port; running on {cards or 'the CPU'}")
    return compose


def _prepared(rig: Rig, request: Request, plan: _Plan, compose: Compose, lock: int) -> Transaction:
    blueprint, settings = request.blueprint, request.blueprint.settings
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
            write_text(rig.folder(key) / FILE_NAME, plan.compose_text)
            variables = {blueprint.engine.key_variable: settings.api_key.value} if settings.api_key else {}
            compose.create(rig.folder(key) / FILE_NAME, rig.daemon.endpoint, variables, keep_open=[lock])
            incoming = _created(rig, key)
        rig.progress.done(f"Created the container from {rig.folder(key) / FILE_NAME}")
    except BaseException as failure:  # noqa: BLE001 - abandon raises it again
        abandon(rig, failure)
    demand = preflight.demand_of(blueprint)

    def await_vram() -> None:
        await_release(plan.placement.rooms, demand, settings.release_timeout, rig.progress, request.options.force)

    return Transaction(rig, intent, [incoming], outgoing, request.options, await_vram)


def _created(rig: Rig, key: str) -> Stack:
    containers = rig.daemon.containers(f"{PROJECT_LABEL}={key}")
    stack = rig.look()[0].get(key)
    if stack is None or len(containers) != 1:
        for container in containers:
            rig.daemon.remove(container.id)
        message = "The template must give exactly one service, with club's labels and a published port."
        raise BadInput("bad_template", message, 'Start it with {% extends "built-in/base.yaml.j2" %}.')
    return stack
