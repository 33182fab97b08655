"""`club verify`."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import msgspec

from club.api.context import Context
from club.api.grammar_choice import GrammarChoice
from club.api.target import Server
from club.errors import BadInput, ClubError, suggest
from club.gates.context import GateContext
from club.gates.of_stack import gate_context
from club.gates.run import GATES, run_gates
from club.gates.verdicts import GateResult
from club.stacks.spec import StackSpec
from club.thinking.grammars import DEFAULT_GRAMMAR, load_built_in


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


def verify(
    context: Context, server: Server, gates: Sequence[str] | None, grammar: GrammarChoice, timeout: int | None
) -> Verification:
    chosen = None if gates is None else gate_names(gates)
    file = grammar.load(context.home) if grammar.is_given else load_built_in(DEFAULT_GRAMMAR)
    target = server.find(context)
    spec = msgspec.structs.replace(target.spec, gate_timeout=timeout or target.spec.gate_timeout)
    names = chosen or usual_gates(spec, grammar)
    container = gate_context(context.session(), target.stack).container if target.stack else None
    results = run_gates(GateContext(target.client, spec, file, grammar.is_given, container), names, context.progress)
    return Verification(target.client.url, spec.variant or None, results)


def usual_gates(spec: StackSpec, grammar: GrammarChoice) -> list[str]:
    return [*spec.gates.split(), *(("parse", "fire") if grammar.is_given else ())]


def gate_names(given: Sequence[str]) -> list[str]:
    text = given if isinstance(given, str) else " ".join(given)
    names = text.lower().replace(",", " ").split()
    for name in names or [text]:
        if name not in GATES:
            raise BadInput("usage", f"There is no gate {name!r}.", suggest(name, GATES))
    return names
