"""Waits for a stack to go idle, to stop, and to boot."""

import time
from collections.abc import Callable, Sequence

from club.base.optional import optional_step
from club.base.waiting import wait_until
from club.errors import ClubError, Refused
from club.fit.history import History
from club.rig.containers import Container
from club.stacks import traffic
from club.stacks.logs import log_lines
from club.stacks.session import Session
from club.stacks.stack import Stack, names

_PHASE_EVERY_S = 1.0
_LEAST_STALL_S = 2  # progress is not visible at every moment


def drain(session: Session, stacks: Sequence[Stack], limit_s: float) -> set[str]:
    """Returns the keys of the stacks that still have a request open."""
    clients = {stack.key: stack.client() for stack in stacks if stack.container.status == "running"}
    open_requests: dict[str, int] = {}

    def idle() -> bool:
        for key, client in clients.items():
            open_requests[key] = client.in_flight()
        return not any(open_requests.values()) and not traffic.has_gateway_requests(session.home, clients)

    def count_down(waited: float) -> None:
        text = f"Waiting for {sum(open_requests.values()) or 1} request(s) in flight; --now skips this"
        session.progress.working(text, f"{limit_s - waited:.0f} s left")

    if clients and not wait_until(idle, limit_s, count_down):
        session.progress.warn(f"Cutting off {sum(open_requests.values()) or 1} request(s) in flight.")
    return {key for key, count in open_requests.items() if count}


def drain_while_tokens_flow(session: Session, stacks: Sequence[Stack], stall_s: float, limit_s: float) -> set[str]:
    """As `drain`, but it cuts off only requests that have stood still for `stall_s`. After `limit_s` it gives up."""
    running = [stack for stack in stacks if stack.container.status == "running"]
    progress = {stack.key: _progress(session, stack) for stack in running}
    flowed_at = time.monotonic()

    def has_ended_or_stalled() -> bool:
        nonlocal progress, flowed_at
        if not is_busy(session, running):
            return True
        before = progress
        progress = {stack.key: _progress(session, stack) for stack in running}
        if progress != before:
            flowed_at = time.monotonic()
        return time.monotonic() - flowed_at > max(stall_s, _LEAST_STALL_S)

    def report(waited: float) -> None:
        session.progress.working("Waiting for the replies in flight", f"{waited:.0f} s")

    if not wait_until(has_ended_or_stalled, limit_s, report):
        message = f"{names(running)} is still writing another client's reply after {limit_s:g} s."
        raise Refused("still_busy", message, "Try again later.")
    return drain(session, stacks, 0)


def _progress(session: Session, stack: Stack) -> object:
    """A value that changes while the engine works on a request, or the gateway passes a reply on."""
    client = stack.client()
    status = client.status()
    if status is None:  # it has no status page, or is too deep in a long prompt to write one
        in_engine: object = time.monotonic() if client.is_healthy() else None
    elif status.progress is None:  # only a working engine can answer at all
        in_engine = time.monotonic() if status.in_flight else None
    else:
        in_engine = status.progress
    return in_engine, traffic.last_flow(session.home, stack.key)


def is_busy(session: Session, stacks: Sequence[Stack]) -> bool:
    keys = [stack.key for stack in stacks]
    return traffic.has_gateway_requests(session.home, keys) or any(stack.client().in_flight() for stack in stacks)


def drain_and_stop(
    session: Session, stacks: Sequence[Stack], now: bool, before_stop: Callable[[], None] = lambda: None
) -> None:
    """For stacks that nothing replaces. Ctrl-C is heard until the drain has ended."""
    busy = drain(session, stacks, 0 if now else max((stack.spec.drain_timeout for stack in stacks), default=0))
    session.interrupts.ignore_from_now()
    before_stop()
    for stack in stacks:
        session.progress.working(f"Stopping {stack.variant}")
        stop(session, stack, at_once=stack.key in busy)


def stop(session: Session, stack: Stack, at_once: bool = False) -> None:
    """Both engines hang on SIGTERM while a request is open, so a busy one is stopped `at_once`."""
    session.runtime.stop(stack.container, 0 if at_once else stack.engine.stop_grace_s)
    stopped = session.runtime.inspect(stack.container.id)
    if stopped and stopped.is_up:
        hint = f"Stop it by hand: docker kill {stack.container.name}"
        raise ClubError("would_not_stop", f"{stack.variant} still runs after Docker stopped it.", hint)


def wait_until_healthy(session: Session, stack: Stack) -> None:
    """Raises ClubError as soon as the container exits. Call it only after the start has returned."""
    client = stack.client()
    limit_s = stack.spec.boot_timeout
    first = _require_running(session, stack, None)
    phase = ""
    phase_read_at = time.monotonic()
    usual_s = History.load(session.home).usual_boot_s(stack.variant)
    usually = f"; it usually takes {max(1, usual_s):.0f} s" if usual_s is not None else ""

    def report(waited: float) -> None:
        nonlocal phase, phase_read_at
        _require_running(session, stack, first)
        if time.monotonic() - phase_read_at > _PHASE_EVERY_S:
            phase = _read_phase(session, stack, first) or phase
            phase_read_at = time.monotonic()
        session.progress.working(f"Booting {stack.variant}{': ' if phase else ''}{phase}", f"{waited:.0f} s{usually}")

    if not wait_until(client.is_healthy, limit_s, report):
        message = f"It was not healthy after {limit_s} s{f' (last seen {phase})' if phase else ''}."
        raise ClubError("boot_timeout", message, f"If it is only slow, add --set boot_timeout={limit_s * 2}.")


def _require_running(session: Session, stack: Stack, first: Container | None) -> Container:
    now = session.runtime.inspect(stack.container.id)
    if now is None:
        raise ClubError("container_gone", "Its container was removed while it booted.", "Switch again.")
    if now.status == "running" and (first is None or now.restarts == first.restarts):
        return now
    if now.out_of_memory:
        raise ClubError("host_memory", "The engine ran out of system RAM (OOM-killed).", "Free some RAM, or add swap.")
    ending = f"exited with code {now.exit_code}" if now.exit_code else "exited"
    raise ClubError("boot_crashed", f"The engine {ending} while booting.", "Read its log for the cause.")


def _read_phase(session: Session, stack: Stack, container: Container) -> str | None:
    lines = []
    with optional_step():  # some log drivers cannot be read back
        lines = list(log_lines(session.runtime.log(container, tail=100), None))
    return next((name for line in reversed(lines) for mark, name in stack.engine.phases if mark in line), None)
