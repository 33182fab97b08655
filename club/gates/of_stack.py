"""The gates, on a stack of ours."""

from collections.abc import Mapping
from pathlib import Path

from club.errors import ClubError
from club.gates.context import Seat, Subject
from club.gates.run import run_gates
from club.gates.verdicts import GateResult
from club.rig.cards import MIB
from club.stacks.session import Rig
from club.stacks.stack import Stack
from club.thinking.grammars import DEFAULT_GRAMMAR, load_built_in
from club.weights.files import size_on_disk


def subject_of(rig: Rig, stack: Stack, free_before: Mapping[str, int] | None = None) -> Subject:
    container = stack.container
    seat = Seat(
        container.command, container.cards, _weights_mib(stack), lambda: rig.daemon.pids(container), free_before or {}
    )
    return Subject(stack.client(), stack.expected, load_built_in(DEFAULT_GRAMMAR), seat=seat)


def prove(rig: Rig, stack: Stack, free_before: Mapping[str, int]) -> list[GateResult]:
    return run_gates(subject_of(rig, stack, free_before), stack.expected.gates.split(), rig.progress)


def gate_failure(gate: GateResult) -> ClubError:
    return ClubError("gate_failed", f"The gate {gate.name} failed. {gate.detail}", gate.hint)


def _weights_mib(stack: Stack) -> int:
    return size_on_disk(Path(stack.expected.weights)) // MIB if stack.expected.weights else 0
