"""`club stop` and `club start`: the same container, with its cards given back in between."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec

from club.backend.options import Address, SwitchOptions, SwitchResult, addresses
from club.base.optional import optional_step
from club.base.waiting import wait_until
from club.errors import ClubError, Refused
from club.fit.gpus import GpuSnapshot
from club.local import failure, keep_cache, readiness, sleep, vram
from club.local.recovery import recover
from club.local.rollback import roll_back_to
from club.stacks import traffic
from club.stacks.session import Session
from club.stacks.snapshot import Snapshot
from club.stacks.stack import Stack
from club.stacks.state import StoppedBy


@dataclass(frozen=True)
class StopResult:
    stacks: list[Address] = field(default_factory=list)  # those that were running or asleep
    freed_mib: int | None = None  # None on the CPU, or where the driver cannot be asked
    asleep: bool = False  # they sleep instead, which only idle stacks do
    can_start: bool = False  # False if they had all been replaced


def stop(session: Session, name: str | None, options: SwitchOptions, by: StoppedBy) -> StopResult:
    """Wherever it is killed, a stack either still serves, or is stopped and marked so."""
    with session.lock("stop", options.queue):
        recover(session)
        snapshot = session.read_stacks()
        chosen = snapshot.select(name) if by == "idle" else snapshot.select_with_sleepers(name)
        keys = [key for key in chosen if key in snapshot.state.current]
        running = snapshot.holding_port(keys) if by == "idle" else snapshot.with_process(chosen)
        on_cards = snapshot.holding_vram(keys)
        gpus = GpuSnapshot.read(session.host).after_stopping(on_cards, session.runtime) if on_cards else GpuSnapshot()

        def before_stop() -> None:
            keep_cache.save(session, running)
            _mark_stopped(session, snapshot, keys, by)

        with traffic.pause_traffic(session.home, traffic.SwitchScope(snapshot.state.others(keys))):
            if by == "idle" and (not running or readiness.is_busy(session, running)):
                return StopResult()
            if by == "idle" and any(stack.spec.sleep for stack in running):
                session.interrupts.ignore_from_now()
                before_stop()
                return _sleep_while_idle(session, snapshot, running)
            readiness.drain_and_stop(session, running, options.now, before_stop)
        limit_s = max((stack.spec.release_timeout for stack in running), default=0)
        return StopResult(addresses(running), vram.confirm_release(session, gpus, limit_s), can_start=bool(keys))


def _sleep_while_idle(session: Session, snapshot: Snapshot, stacks: Sequence[Stack]) -> StopResult:
    """Nobody watches an idle stop, so a sleep that fails halfway is undone at once."""
    try:
        asleep, freed_mib = sleep.sleep_while_idle(session, stacks, snapshot.state)
    except ClubError:
        if wait_until(session.runtime.answers, failure.DOCKER_RETURN_S):
            recover(session)
        raise
    return StopResult(addresses(stacks), freed_mib, asleep=asleep, can_start=True)


def _mark_stopped(session: Session, snapshot: Snapshot, keys: Sequence[str], by: StoppedBy) -> None:
    current = snapshot.state.current
    current |= {key: msgspec.structs.replace(current[key], stopped_by=by) for key in keys}
    if by == "idle":  # without the mark, nothing would wake it
        snapshot.state.save(session.home)
    else:
        with optional_step():
            snapshot.state.save(session.home)


def start(session: Session, name: str | None, options: SwitchOptions, only_idle: bool) -> SwitchResult:
    with session.lock("start", options.queue):
        recover(session)
        snapshot = session.read_stacks()
        stacks = snapshot.existing(snapshot.select(name))
        if not stacks:
            raise Refused("nothing_to_start", "There is no stopped stack.", "Use `club switch VARIANT`.")
        results = [
            roll_back_to(session, [stack], options) for stack in stacks if _may_start(snapshot, stack, only_idle)
        ]
    if not results:
        return SwitchResult(stacks[0].variant, stacks[0].url, stacks=addresses(stacks), model=stacks[0].spec.model)
    return SwitchResult(
        variant=results[0].variant,
        url=results[0].url,
        changed=True,
        gates=[gate for result in results for gate in result.gates],
        stacks=[address for result in results for address in result.stacks],
        model=results[0].model,
        woke=any(result.woke for result in results),
    )


def _may_start(snapshot: Snapshot, stack: Stack, only_idle: bool) -> bool:
    state = snapshot.state_of(stack.key)
    if state.holds_port:
        return False
    if only_idle and not state.is_idle:
        raise ClubError("stopped_by_user", f"{stack.variant} was stopped by hand.", "Run `club start`.")
    return True


def revive(session: Session, stack: Stack) -> None:
    """After its engine has failed. Docker restarts one that exits, but not one that hangs, nor any with restart=no."""
    with session.lock("speed", queue=True):
        recover(session)
        snapshot = session.read_stacks()
        is_current = stack.key in snapshot.state.current and stack.key in snapshot.stacks
        if not is_current or snapshot.state_of(stack.key).stopped_by:  # somebody meant it to go
            return
        roll_back_to(session, [snapshot.stacks[stack.key]], SwitchOptions(force=True, now=True))
    session.progress.done(f"{stack.variant} serves again")
