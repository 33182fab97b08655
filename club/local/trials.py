"""Boots stacks one after another that are never committed, and then brings back what served before.

One journal entry stays open throughout, so recovery after a kill is the same undo as for a switch.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from types import TracebackType

import msgspec

from club.backend.options import SwitchOptions
from club.base.optional import optional_step
from club.errors import ClubError, Interrupted, NothingServes
from club.gates.of_stack import inconclusive_message
from club.local import vram
from club.local.compose_files import ComposeFiles
from club.local.plan import Plan
from club.local.preflight import preflight, read_and_plan
from club.local.recovery import recover
from club.local.transaction import Transaction
from club.local.undo import undo
from club.stacks import traffic
from club.stacks.diagnosis import diagnose
from club.stacks.journal import Intent
from club.stacks.session import Session
from club.stacks.stack import Stack, names
from club.variants.resolved import ResolvedVariant


class _Trial(Transaction):
    """It ends by removing its stack, and leaves the undo to `trials`."""

    @property
    def stack(self) -> Stack:
        return self._incoming[0]

    def __exit__(self, _: object, failure: BaseException | None, _traceback: TracebackType | None) -> None:
        cause = None
        with self._session.interrupts.deferred():
            for stack in self._incoming:
                if isinstance(failure, ClubError) and failure.problem.code != "gate_failed":
                    with optional_step():
                        cause = diagnose(self._session, stack).problem
                self._session.runtime.remove(stack.container.id)
                if self._step == "start":
                    vram.wait_before_restart(self._session, stack, self._startup.free_before)
        if cause and isinstance(failure, ClubError):
            raise type(failure)(failure.problem.code, f"{failure} {cause.message}", cause.hint) from None

    def _intent_for(self, incoming: tuple[str, ...]) -> Intent:
        return msgspec.structs.replace(super()._intent_for(incoming), is_trial=True)

    def _pause_traffic(self) -> None:
        """It is paused between trials too."""


@dataclass
class Trials:
    session: Session
    lock: int
    traffic_pause: ExitStack
    first: Plan | None = None

    @contextmanager
    def booted(self, resolved: ResolvedVariant) -> Iterator[Stack]:
        """Raises Refused if it cannot be tried, and ClubError if its boot or a gate fails."""
        plan = read_and_plan(self.session, resolved)
        options = SwitchOptions()
        preflight(self.session, plan, replace(options, dry_run=self.first is not None))
        if self.first is None:
            self.first = plan
            scope = traffic.SwitchScope(spared_stacks=plan.snapshot.state.others(plan.leaving))
            self.traffic_pause.enter_context(traffic.pause_traffic(self.session.home, scope))
        plan = replace(plan, leaving=self.first.leaving, restore=self.first.restore)
        trial = _Trial(self.session, plan, options)
        with trial:
            trial.prepare(ComposeFiles.render(self.session, plan), self.lock)
            trial.replace_stacks()
            for gate in (gate for gate in trial.result().gates if gate.status == "inconclusive"):
                raise ClubError("gate_failed", inconclusive_message(gate), gate.hint)
            yield trial.stack


@contextmanager
def trials(session: Session, purpose: str, queue: bool) -> Iterator[Trials]:
    with session.lock(purpose, queue) as lock:
        recover(session)
        with ExitStack() as traffic_pause:
            try:
                yield Trials(session, lock, traffic_pause)
            except KeyboardInterrupt:
                raise Interrupted("interrupted", "Interrupted.", "Run it again: it resumes.") from None
            finally:
                session.interrupts.ignore_from_now()
                _restore(session)


def _restore(session: Session) -> None:
    intent = session.journal.unfinished()
    if intent is None:
        return
    result = undo(session, intent, was_stopping=intent.step == "stop", free_before={})
    for problem in result.problems:
        raise NothingServes(problem.code, problem.message, f"{problem.hint} Then run `club rollback`.")
    if result.serving:
        session.progress.done(f"{names(result.serving)} serves again")
