"""What a run will do, and the checks that come before it spends hours."""

import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from club.base.progress import Progress
from club.base.secrets import Secrets
from club.commands.bench.arms import FREE, Arm
from club.commands.bench.problems import CodingProblem
from club.commands.bench.prompts import Prompt
from club.commands.bench.store import Run, StoredProblem
from club.engines.base import Json, flag_values
from club.engines.client import Client
from club.errors import BadInput, ClubError
from club.gates.on_request import gate_context_for
from club.gates.run import run_gates
from club.stacks.logs import stack_secrets
from club.stacks.session import Session
from club.stacks.spec import StackSpec
from club.stacks.stack import Stack
from club.thinking.request import ThinkingRequest

USUAL_MAX_TOKENS = 4096  # as in the published run
_KEPT_MODEL_FACTS = ("root", "meta")

Problem = CodingProblem | Prompt


def identity(session: Session, client: Client, stack: Stack | None) -> dict[str, Any]:
    """What makes a server the same server, as far as can be told."""
    [model, *_] = client.models or [{}]
    found = {"engine": client.engine.name, "model": model.get("id"), "context": client.context}
    found["model_facts"] = {key: model[key] for key in _KEPT_MODEL_FACTS if key in model}
    if stack:
        found |= {"variant": stack.variant, "weights": stack.spec.weights, "image": stack.container.image_id}
        found["engine_arguments"] = Secrets(stack_secrets(session, stack)).hide_in_arguments(stack.container.command)
    return found


@dataclass(frozen=True)
class Setup:
    client: Client
    spec: StackSpec
    server: dict[str, Any]
    server_now: Callable[[], dict[str, Any]]
    problems: Sequence[Problem]
    arms: Sequence[tuple[Arm, ThinkingRequest]]
    max_tokens: int
    temperature: float
    parallel: int
    hardware: str | None = None  # None for a server that club did not start

    def body(self, problem: Problem, arm: Arm) -> Json:
        texts = {"system": arm.system(problem.system), "user": problem.question}
        messages = [{"role": role, "content": text} for role, text in texts.items() if text]
        return {"messages": messages, "max_tokens": self.max_tokens, "temperature": self.temperature}

    def describe(self, scoring: dict[str, Any]) -> Run:
        requests = {"max_tokens": self.max_tokens, "temperature": self.temperature, "parallel": self.parallel}
        task = "" if isinstance(self.problems[0], Prompt) else CodingProblem.system
        return Run(
            settings=self.server | requests | scoring,
            arms={arm.name: {"system": arm.system(task), "fields": thinking.fields} for arm, thinking in self.arms},
            problems={problem.key: _stored(problem) for problem in self.problems},
            date=time.strftime("%Y-%m-%d"),
            hardware=self.hardware,
        )

    def check(self, begun: Collection[str], progress: Progress) -> None:
        """`begun` are the arms that an earlier part of this run has gated already."""
        if self.client.context and self.max_tokens >= self.client.context:
            message = f"--max-tokens {self.max_tokens} leaves no room in a context of {self.client.context}."
            raise BadInput("usage", message, "Lower it.")
        if self.parallel > 1 and (slots := self._slots()) and self.parallel > slots:
            message = f"The server answers {slots} at a time, so --parallel {self.parallel} would measure its queue."
            raise BadInput("usage", message, "Lower it, or switch with more `slots`.")
        self._check_budgets(progress)
        self._gate_grammars(begun, progress)

    def _slots(self) -> int | None:
        """vLLM does not tell, so there it is known only of club's own stacks."""
        given = flag_values(self.server.get("engine_arguments", ()), "--max-num-seqs")
        return int(given[-1]) if given and given[-1].isdecimal() else self.client.slot_count()

    def _check_budgets(self, progress: Progress) -> None:
        for arm, _ in self.arms if self.spec.budget else ():
            if arm.mode.budget not in (None, self.spec.budget):
                message = f"The server's own budget of {self.spec.budget} may outrank the arm {arm.name}."
                raise BadInput("usage", message, "Switch to a variant without reasoning_budget.")
            if arm.name == FREE:
                progress.warn(f"The arm {FREE} is cut at the server's own budget of {self.spec.budget} tokens.")

    def _gate_grammars(self, begun: Collection[str], progress: Progress) -> None:
        """The first is always gated, which also shows that the server has no budget for a grammar to crash on."""
        grammars = [(arm.name, arm.mode.grammar) for arm, _ in self.arms if arm.mode.grammar]
        for number, (name, grammar) in enumerate(grammars):
            if number > 0 and name in begun:
                continue
            context = gate_context_for(self.client, self.spec, grammar)
            if number > 0:
                context.has_budget = False  # finding that out takes longer than both gates
            for result in run_gates(context, ("parse", "fire"), progress):
                if result.status != "pass":
                    message = f"The arm {name} would measure nothing: the gate {result.name} did not pass."
                    raise ClubError("gate_failed", f"{message} {result.detail}", result.hint)


def _stored(problem: Problem) -> StoredProblem:
    stored = StoredProblem(problem.set, problem.id, problem.question, problem.digest)
    if isinstance(problem, Prompt):
        return msgspec.structs.replace(stored, is_prompt=True, system=problem.system, expected=problem.expected)
    return stored
