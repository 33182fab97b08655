"""Gives each reply a verdict: code by running its tests, and the answer to a prompt by what was expected."""

import re
import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from club.base.progress import Progress
from club.commands.bench import extract, final_answer
from club.commands.bench.problems import CodingProblem
from club.commands.bench.prompts import Prompt
from club.commands.bench.result import UNSCORED
from club.commands.bench.sandbox import PASS, Sandbox
from club.commands.bench.sources import NAMES
from club.commands.bench.store import Score, StoredReply
from club.errors import BadInput


class Scorer(Protocol):
    @property
    def settings(self) -> dict[str, Any]:
        """What must stay the same throughout a run."""

    def prepare(self, checked: Collection[str], progress: Progress) -> None:
        """`checked` are the problems that an earlier part of this run has tried already."""

    def score(self, reply: StoredReply) -> Score | None:
        """None if `stop` cut it short."""

    def stop(self) -> None: ...


@dataclass(frozen=True)
class CodeScorer:
    problems: Mapping[str, CodingProblem]
    sandbox: Sandbox

    @property
    def settings(self) -> dict[str, Any]:
        return {"time_limit": self.sandbox.seconds, "sandbox": self.sandbox.image if self.sandbox.runtime else "none"}

    def prepare(self, checked: Collection[str], progress: Progress) -> None:
        self.sandbox.prepare(progress)
        imported = {
            name
            for problem in self.problems.values()
            for name in re.findall(r"(?m)^(?:import|from) (\w+)", f"{problem.test}\n{problem.preamble}")
        }
        for module in sorted(imported - sys.stdlib_module_names):
            self.sandbox.ensure_it_imports(module)
        own = [problem for key, problem in self.problems.items() if problem.set not in NAMES and key not in checked]
        for number, problem in enumerate(own, 1):
            progress.working("Trying your tests", f"{number} of {len(own)}")
            self._try_test(problem)

    def _try_test(self, problem: CodingProblem) -> None:
        """A test that cannot fail, or cannot pass, would give every arm the same score."""
        does_nothing = f"def {problem.entry_point}(*_, **__): return object()"
        if problem.test and self.sandbox.run(problem, does_nothing)[0] == PASS:
            message = f"{problem.key}: `test` passes a function that does nothing."
            raise BadInput("bad_problems", message, "Make it assert, at the top level or in check(candidate).")
        verdict, detail = self.sandbox.run(problem, problem.solution) if problem.solution else (PASS, "")
        if verdict != PASS:
            message = f"{problem.key}: its own solution fails: {detail}."
            raise BadInput("bad_problems", message, "Correct one of the two.")

    def score(self, reply: StoredReply) -> Score | None:
        problem = self.problems[reply.problem]
        code = extract.received(reply.content, problem.entry_point)
        verdict, detail = self.sandbox.run(problem, code) if code.strip() else ("no_code", "the answer holds no code")
        if verdict != PASS and reply.hit_cap and not extract.is_whole(reply.content, problem.entry_point):
            verdict, detail = _cut_off(reply)
        other = extract.lenient(reply.reasoning, reply.content, problem.entry_point)
        is_other_code = other.strip() not in ("", code.strip())
        lenient = verdict == PASS or (is_other_code and self.sandbox.run(problem, other)[0] == PASS)
        if self.sandbox.stopping.is_set():
            return None
        return Score(reply=reply.id, verdict=verdict, detail=detail, lenient=lenient)

    def stop(self) -> None:
        self.sandbox.stopping.set()


@dataclass(frozen=True)
class AnswerScorer:
    prompts: Mapping[str, Prompt]

    @property
    def settings(self) -> dict[str, Any]:
        return {}

    def prepare(self, checked: Collection[str], progress: Progress) -> None:
        """No code is run, so there is no sandbox to prepare."""

    def score(self, reply: StoredReply) -> Score:
        prompt = self.prompts[reply.problem]

        def is_right(text: str) -> bool:
            is_final = not reply.hit_cap or final_answer.stated(text) is not None  # else its last number is just a step
            return is_final and any(final_answer.is_right(text, answer, prompt.question) for answer in prompt.expected)

        if not prompt.expected:
            verdict, detail = UNSCORED, ""
        elif is_right(reply.content):
            verdict, detail = PASS, ""
        elif reply.hit_cap:
            verdict, detail = _cut_off(reply)
        else:
            verdict, detail = "wrong_answer" if reply.content.strip() else "no_answer", ""
        lenient = verdict == PASS or (verdict == "cut_off" and is_right(reply.reasoning))
        return Score(reply=reply.id, verdict=verdict, detail=detail, lenient=lenient)

    def stop(self) -> None:
        """A comparison is over at once."""


def _cut_off(reply: StoredReply) -> tuple[str, str]:
    return "cut_off", f"the token cap came during the {'answer' if reply.content else 'thinking'}"
