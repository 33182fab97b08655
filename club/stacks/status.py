"""`club status`: the current stacks, and whether each one answers."""

import time
from dataclasses import dataclass

from club.base.paths import COMPOSE_FILE
from club.stacks import club3090, lock
from club.stacks.restart import rollback_targets
from club.stacks.session import Session
from club.stacks.snapshot import Snapshot
from club.stacks.stack import Stack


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
    interrupted: str | None  # the variant of a switch that was killed
    originals: list[str]  # club-3090's containers that are running


def read_status(session: Session, name: str | None = None) -> RigStatus:
    snapshot = session.read_stacks()
    holder = lock.holder(session.home)
    intent = snapshot.unfinished
    was_killed = intent is not None and holder is None and intent.step != "create"
    return RigStatus(
        stacks=[_describe(session, snapshot, key) for key in snapshot.select(name)],
        switching=holder,
        interrupted=intent.variant if intent and was_killed else None,
        originals=club3090.names(session.runtime),
    )


def _describe(session: Session, snapshot: Snapshot, key: str) -> StackStatus:
    entry = snapshot.state.current[key]
    previous = [stack.variant for stack in snapshot.existing(entry.replaced)]
    rollback_to = tuple(target.variant for target in rollback_targets(session, snapshot, key))
    stack = snapshot.stacks.get(key)
    if stack is None:
        return StackStatus(entry.variant, None, "missing", previous, rollback_to=rollback_to)
    return StackStatus(
        variant=stack.variant,
        url=stack.url,
        state="failed" if entry.phase == "failed" else _health(stack),
        previous=previous,
        engine=stack.engine.name,
        container=stack.container.name,
        cards=stack.container.cards,
        started_at=stack.container.started_at,
        compose_file=str(session.folder(key) / COMPOSE_FILE),
        gates=entry.gates,
        rollback_to=rollback_to,
    )


def _health(stack: Stack) -> str:
    container = stack.container
    if container.status != "running":
        return container.status if container.is_up else "stopped"
    if stack.client().is_healthy():
        return "serving"
    if container.restarts and time.time() - container.finished_at < stack.spec.boot_timeout:
        return "restarting"
    return "starting" if time.time() - container.started_at < stack.spec.boot_timeout else "unhealthy"
