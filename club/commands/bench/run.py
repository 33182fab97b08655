"""Asks back to back. Recording and scoring each have a thread, so that the engine never waits for either."""

import secrets
import threading
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import NamedTuple

from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_exponential

from club.base.progress import Progress, duration
from club.commands.bench.arms import Arm
from club.commands.bench.scoring import Scorer
from club.commands.bench.setup import Problem, Setup
from club.commands.bench.store import Store, StoredReply, differences
from club.engines.client import ServerError
from club.errors import ClubError
from club.gbnf.dialect import GrammarError
from club.thinking import ask
from club.thinking.request import ThinkingRequest

_TRIES = 4
_FAILURES_IN_A_ROW = 3  # then it is the server, not the question


class _Question(NamedTuple):
    problem: Problem
    arm: Arm
    thinking: ThinkingRequest


class _Abandoned(Exception):
    """Ends a request whose run is over."""


@dataclass
class Runner:
    setup: Setup
    store: Store
    scorer: Scorer
    progress: Progress
    _recording: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1))
    _scoring: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1))
    _pending: deque[Future[None]] = field(default_factory=deque)
    _seconds: dict[str, list[float]] = field(default_factory=dict)
    _answered: SimpleQueue[tuple[_Question, ask.Answer | Exception]] = field(default_factory=SimpleQueue)
    _is_over: bool = False

    def run(self) -> list[ClubError]:
        """Returns an error for each question that is still unanswered."""
        replies = self.store.replies()
        scores = self.store.scores()
        # Problem by problem, so that a run that is cut short is still a paired one.
        todo = []
        for problem in self.setup.problems:
            for arm, thinking in self.setup.arms:
                if (reply := replies.get((problem.key, arm.name))) is None:
                    todo.append(_Question(problem, arm, thinking))
                    continue
                self._seconds.setdefault(arm.name, []).append(reply.seconds)
                if reply.id not in scores:
                    self._pending.append(self._scoring.submit(self._score, reply))
        if self._seconds:
            self.progress.note(f"Resuming: {sum(map(len, self._seconds.values()))} replies are there already.")
        try:
            failures = self._ask_all(todo)
            while self._pending:
                self.progress.working("Scoring the last replies")
                self._pending.popleft().result()
            return failures
        finally:
            self._is_over = True
            self._recording.shutdown()  # a reply that has come is never thrown away
            self.scorer.stop()
            self._scoring.shutdown(cancel_futures=True)

    def _ask_all(self, todo: list[_Question]) -> list[ClubError]:
        failures: list[ClubError] = []
        in_a_row = 0
        total = len(self.setup.problems) * len(self.setup.arms)
        waiting = deque(todo)
        for done in range(len(todo)):
            self._raise_what_failed()
            while waiting and len(todo) - len(waiting) - done < self.setup.parallel:
                # A daemon, so that Ctrl-C need not wait for the server.
                threading.Thread(target=self._ask, args=[waiting.popleft()], daemon=True).start()
            self.progress.working("Asking", f"{total - len(todo) + done + 1} of {total}{self._estimate(todo[done:])}")
            question, outcome = self._answered.get()
            if isinstance(outcome, ask.Answer):
                in_a_row = 0
                self._seconds.setdefault(question.arm.name, []).append(outcome.seconds)
                self._pending.append(self._recording.submit(self._record, question, outcome))
                continue
            if not isinstance(outcome, ServerError):
                raise outcome
            asked = f"{question.problem.key}, {question.arm.name}"
            self.progress.warn(f"{asked}: left unanswered, and not scored. {outcome}")
            failures.append(outcome)
            in_a_row += outcome.status != 400
            if in_a_row == _FAILURES_IN_A_ROW or (outcome.status is None and not self.setup.client.is_healthy()):
                return failures + [outcome] * (len(todo) - done - 1)
        return failures

    def _raise_what_failed(self) -> None:
        for _ in range(len(self._pending)):
            job = self._pending.popleft()
            job.result() if job.done() else self._pending.append(job)

    def _estimate(self, left: list[_Question]) -> str:
        usual = {name: sum(times) / len(times) for name, times in self._seconds.items()}
        if any(question.arm.name not in usual for question in left):
            return ""
        return f", about {duration(sum(usual[question.arm.name] for question in left) / self.setup.parallel)} left"

    def _ask(self, question: _Question) -> None:
        def stop_if_over(_: object) -> None:
            if self._is_over:
                raise _Abandoned

        may_pass = retry_if_exception(
            lambda error: isinstance(error, ServerError) and error.status not in (400, 401, 403)
        )
        retrying = Retrying(
            retry=may_pass,
            stop=stop_after_attempt(_TRIES),
            wait=wait_exponential(0.5),
            before=stop_if_over,
            reraise=True,
        )
        body = self.setup.body(question.problem, question.arm)
        outcome: ask.Answer | Exception
        try:
            outcome = retrying(ask.streamed, self.setup.client, question.thinking, body, stop_if_over)
        except Exception as error:  # noqa: BLE001 - the main thread deals with it
            outcome = error
        self._answered.put((question, outcome))

    def _record(self, question: _Question, answer: ask.Answer) -> None:
        problem, arm, thinking = question
        self._ensure_same_server()
        answer = ask.counted(self.setup.client, answer)
        given = answer.reply
        drafts = answer.reply.drafts
        reply = StoredReply(
            id=secrets.token_hex(8),
            problem=problem.key,
            arm=arm.name,
            reasoning=given.reasoning,
            content=given.content,
            finish_reason=given.finish_reason,
            think_tokens=answer.think_tokens,
            total_tokens=given.completion_tokens,
            seconds=round(answer.seconds, 3),
            drafted=drafts.drafted if drafts else 0,
            accepted=drafts.accepted if drafts else 0,
            obeyed=self._was_obeyed(thinking, answer),
        )
        self.store.add(reply)
        if reply.obeyed is False:
            self.progress.warn(f"{problem.key}: the server did not hold the reply to {arm.name}.")
        self._pending.append(self._scoring.submit(self._score, reply))

    def _ensure_same_server(self) -> None:
        try:
            changes = differences(self.setup.server, self.setup.server_now())
        except ClubError:
            return  # it has gone since it answered, and the next request will show that
        if changes:
            message = f"The server changed during the run: {'; '.join(changes[:5])}. No reply of the new one was kept."
            raise ClubError("run_differs", message, "Switch back, and run this again to resume.")

    def _was_obeyed(self, thinking: ThinkingRequest, answer: ask.Answer) -> bool | None:
        mode = thinking.mode
        if mode.think is False:
            return not answer.reply.reasoning
        if not (mode.grammar or mode.budget):
            return None
        try:
            if ask.find_violation(self.setup.client, thinking, answer):
                return False
        except GrammarError:  # past the matcher's limit
            return None
        return True if thinking.can_be_checked else None

    def _score(self, reply: StoredReply) -> None:
        if score := self.scorer.score(reply):
            self.store.add(score)
