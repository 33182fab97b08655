"""What `club verify` asks of a backend, and its result."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

import msgspec

from club.base.progress import Progress
from club.engines.client import Client
from club.errors import ClubError
from club.gates.context import ContainerFacts, GateContext, PodFacts
from club.gates.run import run_gates
from club.gates.verdicts import GateResult
from club.stacks.spec import StackSpec
from club.thinking.grammars import DEFAULT_GRAMMAR, GrammarFile, load_built_in
from club.variants.tasks import CHAT_GATES, does_not_chat


@dataclass(frozen=True)
class GateRequest:
    """What is None is as the stack has it."""

    gates: Sequence[str] | None = None
    grammar: GrammarFile | None = None
    timeout: int | None = None
    api_key: str | None = field(default=None, repr=False)

    def applied_to(self, spec: StackSpec) -> StackSpec:
        return msgspec.structs.replace(spec, gate_timeout=self.timeout or spec.gate_timeout)

    def gates_for(self, spec: StackSpec) -> Sequence[str]:
        asked = [*(self.gates or ()), *(("parse", "fire") if self.grammar else ())]
        if spec.task != "chat" and CHAT_GATES.intersection(asked):
            raise does_not_chat(spec.variant, spec.task)
        return self.gates or [*spec.gates.split(), *asked]


@dataclass(frozen=True)
class Verification:
    url: str
    variant: str | None
    gates: list[GateResult]

    def raise_if_failed(self) -> None:
        self._raise_for("fail", "gate_failed", "failed")
        self._raise_for("inconclusive", "inconclusive", "was inconclusive")

    def _raise_for(self, status: str, code: str, verb: str) -> None:
        if gates := [gate for gate in self.gates if gate.status == status]:
            message = " ".join(f'Gate "{gate.name}" {verb}.' for gate in gates)
            raise ClubError(code, message, " ".join(dict.fromkeys(gate.hint for gate in gates)), **asdict(self))


def verify_server(
    client: Client,
    spec: StackSpec,
    request: GateRequest,
    progress: Progress,
    container: ContainerFacts | PodFacts | None,
) -> Verification:
    grammar = request.grammar or load_built_in(DEFAULT_GRAMMAR)
    context = GateContext(client, request.applied_to(spec), grammar, request.grammar is not None, container)
    return Verification(client.url, spec.variant or None, run_gates(context, request.gates_for(spec), progress))
