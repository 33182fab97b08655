"""The checks that run before anything is stopped. A switch, a rollback and `club doctor` all use this one list."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from club.errors import ClubError, Problem
from club.fit.driver import dotted, image_cuda
from club.fit.facts import forecast_of, weights_bytes
from club.fit.ram import describe_offload, ram_shortage, ram_warning
from club.local.gpu_runtime import gpu_runtime_problem
from club.local.plan import NewStack, Plan
from club.local.ports import port_problem
from club.stacks.restart import restart_problem
from club.stacks.session import Session
from club.variants.file_checks import mount_problems, weights_problems
from club.variants.resolved import ResolvedVariant

Severity = Literal["ok", "skip", "warn", "forceable", "fail"]


@dataclass(frozen=True)
class Finding:
    check: str
    severity: Severity
    problem: Problem  # for `ok` and `skip`, only the message is set


def _found(check: str, problem: Problem | None, if_fine: str = "", severity: Severity = "fail") -> Finding:
    return Finding(check, severity, problem) if problem else Finding(check, "ok", Problem("", if_fine, ""))


def _skipped(check: str, why: str) -> Finding:
    return Finding(check, "skip", Problem("", why, ""))


def _docker(session: Session, plan: Plan) -> Iterator[Finding]:
    try:
        yield _found("docker", None, f"Docker answers at {session.runtime.connect()}")
    except ClubError as error:
        yield _found("docker", error.problem)


def _compose(session: Session, plan: Plan, new: NewStack) -> Iterator[Finding]:
    try:
        compose = session.compose
        yield _found("compose", None, f"{compose.version}, as `{' '.join(compose.command)}`")
    except ClubError as error:
        yield _found("compose", error.problem)


def _fit(session: Session, plan: Plan) -> Iterator[Finding]:
    for placement in plan.placements:
        for problem in placement.problems:
            yield _found("driver" if problem == plan.gpus.problem else "fit", problem)
        for problem in placement.shortages:
            yield _found("fit", problem, severity="forceable")
        for warning in placement.warnings:
            yield _found("fit", warning, severity="warn")
        if placement.gpus and not (placement.shortages or placement.warnings):
            yield _found("fit", None, "it has room to boot, and to fill its context")


def _ram(session: Session, plan: Plan, new: NewStack) -> Iterator[Finding]:
    if not new.resolved.settings.offload:
        return
    forecast = forecast_of(new.resolved)
    held = sum(session.runtime.ram_bytes(each.container) for each in plan.snapshot.sleeping)  # they give it up
    ram = session.host.ram()
    ram = replace(ram, available_bytes=ram.available_bytes + held)
    staying = plan.snapshot.existing(plan.snapshot.state.current.keys() - set(plan.leaving))
    beside_mib = sum(stack.spec.ram_mib for stack in staying)
    subject = "With the stacks beside it, it keeps" if beside_mib else "It keeps"
    if shortage := ram_shortage(forecast.ram_mib + beside_mib, ram, subject):
        yield _found("offload", shortage, severity="forceable")
    else:
        yield _found("offload", ram_warning(forecast, ram), describe_offload(forecast), "warn")


def _cuda(session: Session, plan: Plan, new: NewStack) -> Iterator[Finding]:
    cards = plan.gpus.cards
    if cards is None:
        return
    needed = image_cuda(new.resolved, new.image)
    if needed and cards.cuda:
        fine = f"the driver runs up to {dotted(cards.cuda)}, and the image needs {dotted(needed)}"
        yield _found("cuda", new.cuda_problem, fine, "forceable")
    else:
        yield _skipped("cuda", f"the {'driver' if needed else 'image'} does not report its CUDA version")


def _weights(session: Session, plan: Plan, new: NewStack) -> Iterator[Finding]:
    problems = weights_problems(new.resolved) + mount_problems(new.resolved)
    for problem in problems:
        yield _found("weights", problem)
    if not problems:
        weights = new.resolved.weights
        yield _found("weights", None, str(weights.path)) if weights else _skipped("weights", "they are not mounted")


def _image(session: Session, plan: Plan, new: NewStack) -> Iterator[Finding]:
    if plan.has_docker:
        yield _found("image", None if new.image else no_image(new.resolved), new.resolved.settings.image)


def no_image(resolved: ResolvedVariant) -> Problem:
    message = f"The image {resolved.settings.image} is not downloaded."
    return Problem("no_image", message, f"Run `{resolved.command('pull')}`, or add --pull to the switch.")


def _gpu_runtime(session: Session, plan: Plan, new: NewStack) -> Iterator[Finding]:
    if new.resolved.settings.on_cpu:
        return
    if not plan.has_docker:
        yield _skipped("runtime", "this check needs Docker")
        return
    cards = new.placement.uuids if new.image else []
    fine = "a container was handed the card" if cards else "installed; it is tested once the image is downloaded"
    problem = gpu_runtime_problem(session, new.resolved, cards, new.variables)
    yield _found("runtime", problem, f"{new.resolved.settings.gpu_driver}: {fine}")


def _ports(session: Session, plan: Plan) -> Iterator[Finding]:
    ports = plan.new.ports if plan.new else [port for stack in plan.restarted for port in stack.container.ports]
    running = session.runtime.containers(stopped_too=False) if plan.has_docker else []
    for port in ports:
        holders = [stack.variant for stack in plan.outgoing if any(map(port.collides, stack.container.ports))]
        fine = f"{port} is held by {holders[0]}, which a switch replaces" if holders else f"{port} is free"
        yield _found("port", port_problem(session.host, port, running, [s.container for s in plan.outgoing]), fine)


def _wsl_ram(session: Session, plan: Plan, new: NewStack) -> Iterator[Finding]:
    """WSL2 gets half of the machine's RAM, and running out of it shows as a GPU memory error."""
    if not new.resolved.on_wsl:
        yield _skipped("wsl2", "this is not WSL2")
        return
    weights_gib = weights_bytes(new.resolved.weights) / 2**30
    ram_gib = session.host.ram().total_bytes / 2**30
    too_little = Problem(
        "wsl_memory",
        f"WSL2 has {ram_gib:.0f} GiB of RAM for {weights_gib:.0f} GiB of weights, so loading may fail.",
        f"In %UserProfile%\\.wslconfig, set memory={weights_gib + 6:.0f}GB under [wsl2], then run `wsl --shutdown`.",
    )
    fine = "enough RAM; Windows takes about 1.3 GiB more of the card than it shows"
    yield _found("wsl2", too_little if ram_gib < weights_gib + 2 else None, fine, "warn")


def _restartable(session: Session, plan: Plan) -> Iterator[Finding]:
    for stack in plan.restarted:
        yield _found("weights", restart_problem(session, stack))


Check = Callable[[Session, Plan], Iterator[Finding]]


def _for_new_stack(check: Callable[[Session, Plan, NewStack], Iterator[Finding]]) -> Check:
    return lambda session, plan: check(session, plan, plan.new) if plan.new else iter(())


CHECKS: tuple[Check, ...] = (
    _docker,
    _for_new_stack(_compose),
    _fit,
    _for_new_stack(_ram),
    _for_new_stack(_cuda),
    _for_new_stack(_weights),
    _restartable,
    _for_new_stack(_image),
    _for_new_stack(_gpu_runtime),
    _ports,
    _for_new_stack(_wsl_ram),
)


def run_checks(session: Session, plan: Plan) -> list[Finding]:
    return [finding for check in CHECKS for finding in check(session, plan)]


def run_passive_checks(session: Session, plan: Plan) -> list[Finding]:
    """Those that run no program and bind no port, and so cannot get in the way of a switch."""
    checks = (_fit, *map(_for_new_stack, (_ram, _cuda, _weights, _image)))
    return [finding for check in checks for finding in check(session, plan)]
