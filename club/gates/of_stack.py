"""The gates, on a stack of ours."""

from collections.abc import Mapping
from pathlib import Path

from club.errors import ClubError
from club.gates.context import ContainerFacts, GateContext
from club.gates.run import run_gates
from club.gates.verdicts import GateResult
from club.rig.cards import MIB
from club.stacks.session import Session
from club.stacks.stack import Stack
from club.thinking.grammars import DEFAULT_GRAMMAR, load_built_in
from club.weights.files import size_on_disk


def gate_context(session: Session, stack: Stack, free_before: Mapping[str, int] | None = None) -> GateContext:
    facts = ContainerFacts(
        command=stack.container.command,
        cards=stack.container.cards,
        weights_mib=_weights_mib(stack),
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


def _weights_mib(stack: Stack) -> int:
    return size_on_disk(Path(stack.spec.weights)) // MIB if stack.spec.weights else 0
