"""`club doctor`: the checks of a switch, and more about the cards, the disk, the RAM and the running stacks."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Literal

from club.base.progress import amount
from club.engines.failures import recognise
from club.errors import ClubError, Problem
from club.fit import choice
from club.fit.facts import weights_bytes
from club.local.checks import Finding, run_checks
from club.local.plan import Plan
from club.local.preflight import read_and_plan
from club.pull.image import ROOM_BYTES, docker_free_bytes
from club.pull.weights import free_bytes
from club.stacks.diagnosis import log_patterns
from club.stacks.logs import stack_log
from club.stacks.session import Session
from club.variants.file_checks import looks_downloaded
from club.variants.resolved import ResolvedVariant

CheckStatus = Literal["ok", "warn", "fail", "skip"]
_LEAST_RAM_BYTES = 15 * 10**9
_NOT_DOWNLOADED = ("no_image", "no_weights")
_ORDER = ("docker", "compose", "driver", "cuda", "cards", "fit", "runtime", "image", "weights", "disk", "ram")


@dataclass(frozen=True)
class Check:
    name: str
    status: CheckStatus
    detail: str
    fix: str = ""


@dataclass(frozen=True)
class Checkup:
    variant: str
    checks: list[Check]
    next_command: str
    report: str | None = None

    def raise_if_failed(self) -> None:
        if failed := dict.fromkeys(check.name for check in self.checks if check.status == "fail"):
            message = f"The rig is not ready for {self.variant}: {', '.join(failed)}."
            raise ClubError("not_ready", message, "Follow each fix, then run `club doctor` again.", **asdict(self))


def examine(session: Session, resolved: ResolvedVariant) -> Checkup:
    """Changes nothing. At most it starts and removes one container, to see whether Docker can hand over a card."""
    plan = read_and_plan(session, resolved)
    findings = run_checks(session, plan)
    codes = {finding.problem.code for finding in findings}
    checks = [
        *map(_from_finding, findings),
        *_cards(session, plan, resolved),
        _model_disk(resolved),
        *(_docker_disk(session) if "no_image" in codes and not resolved.settings.on_cpu else ()),
        _ram(session, resolved),
        *_running_stacks(session, plan),
    ]
    checks.sort(key=lambda check: _ORDER.index(check.name) if check.name in _ORDER else len(_ORDER))
    return Checkup(resolved.variant.name, checks, resolved.command("pull" if codes & {*_NOT_DOWNLOADED} else "switch"))


def _from_finding(finding: Finding) -> Check:
    status: CheckStatus = "fail" if finding.severity == "forceable" else finding.severity
    return _from_problem(finding.check, "warn" if finding.problem.code in _NOT_DOWNLOADED else status, finding.problem)


def _from_problem(name: str, status: CheckStatus, problem: Problem) -> Check:
    return Check(name, status, problem.message, problem.hint)


def _cards(session: Session, plan: Plan, resolved: ResolvedVariant) -> Iterator[Check]:
    cards = plan.gpus.cards
    if resolved.settings.on_cpu:
        yield Check("cards", "skip", f"{resolved.variant.name} runs on the CPU")
    if cards is None:
        return
    yield Check("driver", "ok", cards.driver)
    for card in cards.working:
        detail = f"{card}: {card.free_mib:,} of {card.total_mib:,} MiB free"
        holders = choice.holders(card, (), session.host.process_name)
        yield Check("cards", "ok", f"{detail}; held by {holders}" if holders else detail)
    for broken in cards.broken:
        yield _from_problem("cards", "fail", broken.error.problem)


def _model_disk(resolved: ResolvedVariant) -> Check:
    folder = resolved.settings.model_dir
    missing = sum(weights_bytes(file) for file in resolved.files.values() if not looks_downloaded(file))
    try:
        free = free_bytes(folder)
    except ClubError as error:
        return _from_problem("disk", "fail", error.problem)
    detail = f"{amount(free)} free for {folder}"
    if missing:
        detail += f", with {amount(missing)} to download"
    if free <= missing:
        return Check("disk", "fail", detail, "Free some space, or set model_dir to a larger disk.")
    return Check("disk", "ok", detail)


def _docker_disk(session: Session) -> Iterator[Check]:
    free = docker_free_bytes(session.runtime)
    if free is not None and free < ROOM_BYTES:
        detail = f"Docker has {amount(free)} free, which may be too little for the image."
        yield Check("disk", "warn", detail, "`docker system df` shows what it holds.")


def _ram(session: Session, resolved: ResolvedVariant) -> Check:
    ram = session.host.ram()
    detail = f"{amount(ram.total_bytes)}, of which {amount(ram.available_bytes)} are available"
    if ram.total_bytes < min(_LEAST_RAM_BYTES, weights_bytes(resolved.weights)):
        return Check("ram", "warn", f"{detail}: less than the weights.", "Add RAM or swap if a boot gets killed.")
    return Check("ram", "ok", detail)


def _running_stacks(session: Session, plan: Plan) -> Iterator[Check]:
    """Some faults come long after the boot, as when a container loses its card."""
    for stack in plan.snapshot.running:
        if plan.snapshot.state_of(stack.key).name == "restarting":
            fix = f"See `{plan.snapshot.command('logs', stack)}`, then `{plan.snapshot.command('rollback', stack)}`."
            yield Check("stack", "fail", f"{stack.variant} keeps crashing.", fix)
        log = "\n".join(stack_log(session, stack, tail=300))
        if problem := recognise(log, log_patterns(stack.engine, stack.container.has_gpu), stack.variant):
            yield _from_problem("log", "warn", problem)
        else:
            yield Check("log", "ok", f"no known fault in the last lines from {stack.variant}")
