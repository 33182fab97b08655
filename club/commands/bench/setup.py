"""What a run will do, and the checks that come before it spends hours."""

import re
import sys
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from club.base.progress import Progress
from club.base.secrets import Secrets
from club.commands.bench.arms import FREE, Arm
from club.commands.bench.problems import CodingProblem
from club.commands.bench.sandbox import PASS, Sandbox
from club.commands.bench.sources import NAMES
from club.commands.bench.store import Run, StoredProblem
from club.engines.base import Json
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
    problems: Sequence[CodingProblem]
    arms: Sequence[tuple[Arm, ThinkingRequest]]
    max_tokens: int
    temperature: float
    hardware: str | None = None  # None for a server that club did not start

    def body(self, problem: CodingProblem, arm: Arm) -> Json:
        messages = [{"role": "system", "content": arm.system}, {"role": "user", "content": problem.question}]
        return {"messages": messages, "max_tokens": self.max_tokens, "temperature": self.temperature}

    def describe(self, sandbox: Sandbox) -> Run:
        scoring = {"time_limit": sandbox.seconds, "sandbox": sandbox.image if sandbox.runtime else "none"}
        return Run(
            settings={**self.server, "max_tokens": self.max_tokens, "temperature": self.temperature, **scoring},
            arms={arm.name: {"system": arm.system, "fields": thinking.fields} for arm, thinking in self.arms},
            problems={p.key: StoredProblem(p.set, p.id, p.question, p.digest) for p in self.problems},
            date=time.strftime("%Y-%m-%d"),
            hardware=self.hardware,
        )

    def check(self, sandbox: Sandbox, checked: Collection[str], progress: Progress) -> None:
        """`checked` are the problems that an earlier part of this run has tried already."""
        if self.client.context and self.max_tokens >= self.client.context:
            message = f"--max-tokens {self.max_tokens} leaves no room in a context of {self.client.context}."
            raise BadInput("usage", message, "Lower it.")
        self._check_budgets(progress)
        for arm, _ in self.arms:
            if arm.mode.grammar:
                self._gate(arm, ("parse", "fire"), progress)
        sandbox.prepare(progress)
        imported = {
            name
            for p in self.problems
            for name in re.findall(r"(?m)^(?:import|from) (\w+)", p.test + "\n" + p.preamble)
        }
        for module in sorted(imported - sys.stdlib_module_names):
            sandbox.ensure_it_imports(module)
        own = [problem for problem in self.problems if problem.set not in NAMES and problem.key not in checked]
        for number, problem in enumerate(own, 1):
            progress.working("Trying your tests", f"{number} of {len(own)}")
            _try_test(problem, sandbox)

    def _check_budgets(self, progress: Progress) -> None:
        for arm, _ in self.arms if self.spec.budget else ():
            if arm.mode.budget not in (None, self.spec.budget):
                message = f"The server's own budget of {self.spec.budget} may outrank the arm {arm.name}."
                raise BadInput("usage", message, "Switch to a variant without reasoning_budget.")
            if arm.name == FREE:
                progress.warn(f"The arm {FREE} is cut at the server's own budget of {self.spec.budget} tokens.")

    def _gate(self, arm: Arm, gates: Sequence[str], progress: Progress) -> None:
        assert arm.mode.grammar is not None
        for result in run_gates(gate_context_for(self.client, self.spec, arm.mode.grammar), gates, progress):
            if result.status != "pass":
                message = (
                    f"The arm {arm.name} would measure nothing: the gate {result.name} did not pass. {result.detail}"
                )
                raise ClubError("gate_failed", message, result.hint)


def _try_test(problem: CodingProblem, sandbox: Sandbox) -> None:
    """A test that cannot fail, or cannot pass, would give every arm the same score."""
    if problem.test and sandbox.run(problem, f"def {problem.entry_point}(*_, **__): return object()")[0] == PASS:
        message = f"{problem.key}: `test` passes a function that does nothing."
        raise BadInput("bad_problems", message, "Make it assert, at the top level or in check(candidate).")
    verdict, detail = sandbox.run(problem, problem.solution) if problem.solution else (PASS, "")
    if verdict != PASS:
        raise BadInput("bad_problems", f"{problem.key}: its own solution fails: {detail}.", "Correct one of the two.")
