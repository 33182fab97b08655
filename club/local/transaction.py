"""The steps of a switch. While no server is up, they make only Docker API calls, because Compose is slow to start."""

import time
from contextlib import ExitStack, suppress
from pathlib import Path
from types import TracebackType

import msgspec

from club.backend.options import SwitchOptions, SwitchResult, addresses
from club.base.optional import optional_step
from club.base.paths import COMPOSE_FILE
from club.errors import ClubError
from club.local import keep_cache, readiness, sleep
from club.local.commit import commit, enable_restarts
from club.local.compose_files import ComposeFiles
from club.local.failure import FailedSwitch, abandon
from club.local.gateway_terms import require_same_key
from club.local.plan import Plan
from club.local.read_ahead import read_ahead
from club.local.startup import Startup
from club.stacks import traffic
from club.stacks.journal import Intent, Step
from club.stacks.launch import Launch
from club.stacks.session import Session
from club.stacks.stack import Stack, names
from club.stacks.state import State


class Transaction:
    """Leaving the `with` block by an exception undoes the switch, and raises the error that the user sees."""

    def __init__(self, session: Session, plan: Plan, options: SwitchOptions) -> None:
        self._session = session
        self._plan = plan
        self._options = options
        self._resolved = plan.new.resolved if plan.new else None
        self._incoming: list[Stack] = list(plan.restarted)
        self._intent = self._intent_for(tuple(stack.key for stack in plan.restarted))
        self._step: Step = "create"
        self._traffic_pause = ExitStack()
        self._startup = Startup(session, plan, options, before_start=lambda: self._journal("start"))
        self._stopped_at = 0.0

    def __enter__(self) -> "Transaction":
        return self

    def __exit__(self, _: object, failure: BaseException | None, _traceback: TracebackType | None) -> None:
        with self._traffic_pause:
            if failure is None or self._step == "commit":
                return
            self._session.interrupts.ignore_from_now()
            if self._step == "create":
                abandon(self._session, failure)
            failed = FailedSwitch(
                self._session, self._plan, self._intent, self._step, self._incoming, self._startup.free_before, failure
            )
            error = failed.resolve(self._startup.gates, self._options.rollback)
            if error.details.get("serving"):
                error.details["downtime_s"] = round(time.monotonic() - self._stopped_at, 3)
            raise error from None

    def prepare(self, files: ComposeFiles, lock: int) -> None:
        """For a switch. The other commands start containers that exist."""
        if self._plan.new:
            self._create(files, lock)
        [stack] = self._incoming
        if self._options.required_key:
            require_same_key(stack, self._options.required_key)
        launch = msgspec.structs.replace(self._options.launch, added_by_keep=self._is_added_by_keep())
        launch.save(self._session.folder(stack.key))

    def _create(self, files: ComposeFiles, lock: int) -> None:
        session = self._session
        outgoing = self._plan.outgoing
        session.progress.step("create")
        session.progress.working(f"Creating the container{f' while {names(outgoing)} serves' if outgoing else ''}")
        key = files.new_key()
        self._intent = self._intent_for((key,))
        with session.interrupts.deferred():
            self._journal("create")
            self._incoming = [files.create_container(session, key, lock)]
        session.progress.done(f"Created the container from {session.folder(key) / COMPOSE_FILE}")

    def read_weights_ahead(self) -> None:
        """With nothing serving, this would only be a delay."""
        if not self._plan.outgoing:
            return
        self._session.progress.step("read_ahead")
        with optional_step():
            for stack in self._incoming:
                if stack.spec.weights and stack.spec.read_ahead and not stack.container.is_asleep:
                    read_ahead(Path(stack.spec.weights), self._session.host, self._session.progress)

    def replace_stacks(self) -> None:
        """The steps of every start: of a switch, a rollback, a trial, and of the same stack again."""
        self._drain_and_stop()
        self._startup.run(self._incoming, self._stopped_at)
        if not self._intent.is_trial:  # a trial would use them up
            keep_cache.restore(self._session, self._incoming, is_healthy=self._options.wait)

    def _drain_and_stop(self) -> None:
        session = self._session
        self._pause_traffic()
        with session.interrupts.deferred():
            self._disable_restarts([stack for stack in self._incoming if stack not in self._plan.outgoing])
        session.progress.step("drain")
        limit_s = 0 if self._options.now else self._incoming[0].spec.drain_timeout
        terms = self._options.gateway_terms
        if terms and terms.is_on_demand:
            busy = readiness.drain_while_tokens_flow(session, self._plan.outgoing, limit_s, terms.max_wait_s)
        else:
            busy = readiness.drain(session, self._plan.outgoing, limit_s)
        keep_cache.save(session, self._plan.outgoing)
        session.progress.step("stop")
        self._stopped_at = time.monotonic()
        with session.interrupts.deferred():
            self._journal("stop")
            for stack in self._plan.outgoing:
                self._sleep_or_stop(stack, is_busy=stack.key in busy)
            self._disable_restarts([stack for stack in self._incoming if stack in self._plan.outgoing])

    def _sleep_or_stop(self, stack: Stack, is_busy: bool) -> None:
        """Only a stop cuts a request off, or restarts an engine."""
        session = self._session
        entry = self._plan.snapshot.state.current.get(stack.key)
        if is_busy or stack in self._incoming or not sleep.try_to_sleep(session, stack, entry, self._intent.incoming):
            session.progress.working(f"Stopping {stack.variant}")
            readiness.stop(session, stack, at_once=is_busy)
            session.progress.done(f"Stopped {stack.variant}")

    def _disable_restarts(self, stacks: list[Stack]) -> None:
        """So that a crash in the boot is seen at once. Only while they are stopped, or a kill could leave it so."""
        for stack in stacks:
            self._session.set_restart_policy(stack, "no")

    def commit(self) -> State | None:
        """Returns the new state, or None if it could not be saved."""
        session = self._session
        session.progress.step("commit")
        with session.interrupts.deferred():
            enable_restarts(session, self._incoming)
        session.interrupts.ignore_from_now()
        self._step = "commit"
        return commit(session, self._intent, self._startup.gate_statuses)

    def result(self) -> SwitchResult:
        downtime_s = None
        if self._startup.healthy_at is not None:
            downtime_s = round(self._startup.healthy_at - self._stopped_at, 3) if self._plan.outgoing else 0.0
        return SwitchResult(
            variant=self._plan.name,
            url=self._incoming[0].url,
            changed=True,
            gates=self._startup.gates,
            downtime_s=downtime_s,
            replaced=[stack.variant for stack in self._plan.outgoing],
            stacks=addresses(self._incoming),
            model=self._incoming[0].spec.model or self._listed_model(),
            woke=bool(self._startup.woken),
        )

    def _is_added_by_keep(self) -> bool:
        """The first chat stack is the main one, with or without --keep. So is a stack that replaces the main one."""
        snapshot = self._plan.snapshot
        chats = {stack.key for stack in snapshot.existing(snapshot.state.current) if stack.spec.task == "chat"}
        replaced = chats.intersection(self._plan.leaving)
        return (
            self._options.keep
            and replaced != chats
            and all(Launch.load(self._session.folder(key)).added_by_keep for key in replaced)
        )

    def _listed_model(self) -> str | None:
        with suppress(ClubError):
            return next(iter(self._incoming[0].client().model_names), None)
        return None

    def _intent_for(self, incoming: tuple[str, ...]) -> Intent:
        plan = self._plan
        return Intent(
            variant=plan.name, incoming=incoming, leaving=plan.leaving, restore=plan.restore, previous=plan.previous
        )

    def _journal(self, step: Step) -> None:
        if self._plan.new or self._plan.outgoing:
            self._session.journal.write(self._intent, step)
        else:  # nothing would have to be brought back, so a full disk must not keep a stopped stack from starting
            self._session.journal.write_if_possible(self._intent, step)
        self._step = step

    def _pause_traffic(self) -> None:
        self._traffic_pause.enter_context(traffic.pause_traffic(self._session.home, self._scope()))

    def _scope(self) -> traffic.SwitchScope:
        models = tuple(name for stack in self._incoming for name in stack.served_names)
        return traffic.SwitchScope(
            spared_stacks=self._plan.snapshot.state.others([*self._intent.leaving, *self._intent.incoming]),
            stops_nothing=not self._plan.outgoing,
            incoming_names=self._resolved.settings.served_names if self._resolved else models,
        )
