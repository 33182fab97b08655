"""The gates, on a stack of ours."""

from collections.abc import Mapping
from pathlib import Path

from club.errors import ClubError
from club.gates.context import ContainerFacts, GateContext
from club.gates.run import run_gates
from club.gates.verdicts import GateResult
from club.rig.cards import MIB
from club.stacks.session import Session
from club.stacks.spec import StackSpec
from club.stacks.stack import Stack
from club.thinking.grammars import DEFAULT_GRAMMAR, load_built_in
from club.variants.metadata.on_disk import describe
from club.weights.files import size_on_disk


def gate_context(session: Session, stack: Stack, free_before: Mapping[str, int] | None = None) -> GateContext:
    facts = ContainerFacts(
        command=stack.container.command,
        cards=stack.container.cards,
        weights_mib=_weights_mib(stack.spec),
        pids=lambda: session.runtime.pids(stack.container),
        read_cards=session.host.read_cards,
        free_before=free_before or {},
    )
    return GateContext(stack.client(), stack.spec, load_built_in(DEFAULT_GRAMMAR), container=facts)


def run_stack_gates(session: Session, stack: Stack, free_before: Mapping[str, int] | None = None) -> list[GateResult]:
    return run_gates(gate_context(session, stack, free_before), stack.spec.gates.split(), session.progress)


def gate_failure(gate: GateResult) -> ClubError:
    return ClubError("gate_failed", f'Gate "{gate.name}" failed. {gate.detail}', gate.hint)


def inconclusive_message(gate: GateResult) -> str:
    return f'Gate "{gate.name}" was inconclusive. {gate.detail}'


def _weights_mib(spec: StackSpec) -> int:
    if spec.card_weights_mib is not None:
        return spec.card_weights_mib
    return mib_on_cards(Path(spec.weights)) if spec.weights else 0


def mib_on_cards(weights: Path) -> int:
    """Without the part that stays in RAM, which for some models is half."""
    found = describe(weights)
    return size_on_disk(weights) // MIB - (found.host_mib if found else 0)
