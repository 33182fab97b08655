"""Asks back to back. Recording and scoring each have a thread, so that the engine never waits for either."""

import secrets
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_exponential

from club.base.progress import Progress, duration
from club.commands.bench import extract
from club.commands.bench.arms import Arm
from club.commands.bench.problems import CodingProblem
from club.commands.bench.sandbox import PASS, Sandbox
from club.commands.bench.setup import Setup
from club.commands.bench.store import Score, Store, StoredReply, differences
from club.engines.client import ServerError
from club.errors import ClubError
from club.gbnf.dialect import GrammarError
from club.thinking import ask
from club.thinking.request import ThinkingRequest

_TRIES = 4
_FAILURES_IN_A_ROW = 3  # then it is the server, not the question


def score(sandbox: Sandbox, problem: CodingProblem, reply: StoredReply) -> Score:
    code = extract.received(reply.content, problem.entry_point)
    verdict, detail = sandbox.run(problem, code) if code.strip() else ("no_code", "the answer holds no code")
    if verdict != PASS and reply.finish_reason == "length" and not extract.is_whole(reply.content, problem.entry_point):
        verdict = "cut_off"
        detail = f"the token cap came during the {'answer' if reply.content else 'thinking'}"
    other = extract.lenient(reply.reasoning, reply.content, problem.entry_point)
    lenient = verdict == PASS or (other.strip() not in ("", code.strip()) and sandbox.run(problem, other)[0] == PASS)
    return Score(reply=reply.id, verdict=verdict, detail=detail, lenient=lenient)


@dataclass
class Runner:
    setup: Setup
    store: Store
    sandbox: Sandbox
    progress: Progress
    _recorder: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1))
    _scorer: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1))
    _pending: deque[Future[None]] = field(default_factory=deque)
    _seconds: dict[str, list[float]] = field(default_factory=dict)

    def run(self) -> list[ClubError]:
        """Returns an error for each question that is still unanswered."""
        replies = self.store.replies()
        scores = self.store.scores()
        # Problem by problem, so that a run that is cut short is still a paired one.
        todo = []
        for problem in self.setup.problems:
            for arm, thinking in self.setup.arms:
                if (reply := replies.get((problem.key, arm.name))) is None:
                    todo.append((problem, arm, thinking))
                    continue
                self._seconds.setdefault(arm.name, []).append(reply.seconds)
                if reply.id not in scores:
                    self._pending.append(self._scorer.submit(self._score, problem, reply))
        if self._seconds:
            self.progress.note(f"Resuming: {sum(map(len, self._seconds.values()))} replies are there already.")
        try:
            failures = self._ask_all(todo)
            while self._pending:
                self.progress.working("Scoring the last replies")
                self._pending.popleft().result()
            return failures
        finally:
            self._recorder.shutdown()  # a reply that has come is never thrown away
            self.sandbox.stopping.set()
            self._scorer.shutdown(cancel_futures=True)

    def _ask_all(self, todo: list[tuple[CodingProblem, Arm, ThinkingRequest]]) -> list[ClubError]:
        failures: list[ClubError] = []
        in_a_row = 0
        total = len(self.setup.problems) * len(self.setup.arms)
        for number, (problem, arm, thinking) in enumerate(todo):
            self._raise_what_failed()
            self.progress.working(
                "Asking", f"{total - len(todo) + number + 1} of {total}{self._estimate(todo[number:])}"
            )
            try:
                answer = self._ask(problem, arm, thinking)
            except ServerError as error:
                self.progress.warn(f"{problem.key}, {arm.name}: left unanswered, and not scored. {error}")
                failures.append(error)
                in_a_row += error.status != 400
                if in_a_row == _FAILURES_IN_A_ROW or (error.status is None and not self.setup.client.is_healthy()):
                    return failures + [error] * (len(todo) - number - 1)
                continue
            in_a_row = 0
            self._seconds.setdefault(arm.name, []).append(answer.seconds)
            self._pending.append(self._recorder.submit(self._record, problem, arm, thinking, answer))
        return failures

    def _raise_what_failed(self) -> None:
        for _ in range(len(self._pending)):
            job = self._pending.popleft()
            job.result() if job.done() else self._pending.append(job)

    def _estimate(self, left: list[tuple[CodingProblem, Arm, ThinkingRequest]]) -> str:
        usual = {name: sum(times) / len(times) for name, times in self._seconds.items()}
        if any(arm.name not in usual for _, arm, _ in left):
            return ""
        return f", about {duration(sum(usual[arm.name] for _, arm, _ in left))} left"

    def _ask(self, problem: CodingProblem, arm: Arm, thinking: ThinkingRequest) -> ask.Answer:
        may_pass = retry_if_exception(
            lambda error: isinstance(error, ServerError) and error.status not in (400, 401, 403)
        )
        retrying = Retrying(retry=may_pass, stop=stop_after_attempt(_TRIES), wait=wait_exponential(0.5), reraise=True)
        return retrying(ask.streamed, self.setup.client, thinking, self.setup.body(problem, arm))

    def _record(self, problem: CodingProblem, arm: Arm, thinking: ThinkingRequest, answer: ask.Answer) -> None:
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
        self._pending.append(self._scorer.submit(self._score, problem, reply))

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

    def _score(self, problem: CodingProblem, reply: StoredReply) -> None:
        scored = score(self.sandbox, problem, reply)
        if not self.sandbox.stopping.is_set():
            self.store.add(scored)
