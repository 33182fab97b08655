"""What runs, told from the containers themselves."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

from club.base.paths import COMPOSE_FILE
from club.errors import BadInput, ClubError, shorten, suggest
from club.stacks import club3090, lock
from club.stacks.session import Session
from club.stacks.stack import Stack
from club.stacks.state import Entry, State
from club.stacks.way_back import rollback_targets


@dataclass(frozen=True)
class StackStatus:
    variant: str
    url: str | None
    state: str  # serving, starting, unhealthy, restarting, paused, failed, stopped or missing
    previous: list[str]
    engine: str | None = None
    container: str | None = None
    cards: tuple[str, ...] = ()
    started_at: float | None = None
    compose_file: str | None = None
    gates: dict[str, str] | None = None
    rollback_to: tuple[str, ...] = ()  # the variants that `club rollback` would start for it


@dataclass(frozen=True)
class RigStatus:
    stacks: list[StackStatus]
    switching: str | None  # who holds the lock
    interrupted: str | None  # the variant of a switch that was cut short
    originals: list[str]  # club-3090's containers that are running


def status(session: Session, name: str | None = None) -> RigStatus:
    stacks, state = session.read_stacks()
    holder, intent = lock.holder(session.home), session.journal.unfinished()
    found = [_described(session, key, state.current[key], stacks, time.time()) for key in select(state, stacks, name)]
    cut_short = intent and not holder and intent.step != "create"
    return RigStatus(found, holder, intent.variant if intent and cut_short else None, club3090.names(session.runtime))


def select(state: State, stacks: Mapping[str, Stack], name: str | None) -> list[str]:
    """The current stacks, or those with this variant name or port."""
    if name is None:
        return list(state.current)
    wanted = name.strip().lower()
    keys = [
        key
        for key, entry in state.current.items()
        if entry.variant == wanted or (key in stacks and str(stacks[key].container.ports[0].number) == wanted)
    ]
    if not keys:
        variants = {entry.variant for entry in state.current.values()}
        hint = suggest(wanted, variants) if variants else "Start one with `club switch VARIANT`."
        raise BadInput("unknown_stack", f"No stack {shorten(name)} is here.", hint)
    return keys


def one_stack(session: Session, name: str | None, must_run: bool = True) -> Stack:
    stacks, state = session.read_stacks()
    found = [stacks[key] for key in select(state, stacks, name) if key in stacks]
    running = [stack for stack in found if stack.container.is_up]
    candidates = running if running or must_run else found
    if not candidates:
        raise ClubError("nothing_running", "No stack is running.", "Start one with `club switch VARIANT`.")
    if len(candidates) > 1:
        choices = " or ".join(f"{stack.variant} ({stack.container.ports[0].number})" for stack in candidates)
        raise BadInput("which_stack", "More than one stack is running.", f"Name one by variant or port: {choices}.")
    return candidates[0]


def _described(session: Session, key: str, entry: Entry, stacks: Mapping[str, Stack], now: float) -> StackStatus:
    previous = [stacks[earlier].variant for earlier in entry.replaced if earlier in stacks]
    targets = tuple(target.variant for target in rollback_targets(session, key, entry, stacks))
    if key not in stacks:
        return StackStatus(entry.variant, None, "missing", previous, rollback_to=targets)
    stack, container = stacks[key], stacks[key].container
    if entry.failed:
        state = "failed"
    elif container.status != "running":
        state = container.status if container.is_up else "stopped"
    elif stack.client().is_healthy():
        state = "serving"
    elif container.restarts and now - container.finished_at < stack.spec.boot_timeout:
        state = "restarting"
    else:
        state = "starting" if now - container.started_at < stack.spec.boot_timeout else "unhealthy"
    file = str(session.folder(key) / COMPOSE_FILE)
    return StackStatus(
        stack.variant,
        stack.url,
        state,
        previous,
        stack.engine.name,
        container.name,
        container.cards,
        container.started_at,
        file,
        entry.gates,
        targets,
    )
