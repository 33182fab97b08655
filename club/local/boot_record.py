"""Adds a boot to the history. It is only a help, so no failure here may touch the switch."""

from collections.abc import Mapping
from copy import copy

from club.base.optional import optional_step
from club.engines.memory import GpuMemory
from club.fit.facts import forecast_of
from club.fit.history import History
from club.stacks.logs import log_lines
from club.stacks.session import Session
from club.stacks.stack import Stack
from club.variants.resolved import ResolvedVariant


def record_boot(
    session: Session,
    stack: Stack,
    resolved: ResolvedVariant | None,
    free_before: Mapping[str, int],
    boot_s: float | None,
) -> None:
    """`boot_s` is None for a boot that failed. Even then, the log may tell what it needed."""
    with optional_step():
        history = History.load(session.home)
        before = copy(history)
        if boot_s is not None:
            history.add_boot(stack.variant, boot_s)
        if resolved and stack.container.cards:
            extra_mib = _extra_mib(session, stack, resolved, free_before, boot_s is not None)
            if extra_mib is not None:
                history.add_need(resolved, extra_mib)
            free_mib = [free_before[uuid] for uuid in stack.container.cards if uuid in free_before]
            if boot_s is not None and free_mib and forecast_of(resolved).load_peak_mib:
                history.add_load(resolved, min(free_mib))
        if history != before:
            history.save(session.home)


def _extra_mib(
    session: Session, stack: Stack, resolved: ResolvedVariant, free_before: Mapping[str, int], is_up: bool
) -> float | None:
    forecast = forecast_of(resolved)
    working = session.host.read_cards().working
    cards = [card for card in working if card.uuid in stack.container.cards and card.uuid in free_before]
    container = session.runtime.inspect(stack.container.id)
    if not (cards and container and forecast.is_known):
        return None
    rule = forecast.rule
    pids = session.runtime.pids(container)
    lines = log_lines(session.runtime.log(container), None) if rule.log_marks else ()
    log = "\n".join(line for line in lines if any(mark in line for mark in rule.log_marks))
    room = min(rule.room(resolved.settings, GpuMemory(card.total_mib, free_before[card.uuid])) for card in cards)
    held = max(card.held_by(pids) or free_before[card.uuid] - card.free_mib for card in cards) if is_up else None
    needed = rule.needed(forecast.use, room, log, held)
    # Less than the weights means that they are not on the card, which says nothing about the next boot.
    return needed - forecast.use.boot if needed and needed > forecast.use.weights else None
