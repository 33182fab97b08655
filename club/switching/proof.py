"""The gates, on a stack of ours."""

from collections.abc import Sequence

from club.catalog.grammars import DEFAULT_GRAMMAR, GrammarFile, load_built_in
from club.gates.run import run_gates
from club.gates.subject import Subject
from club.gates.verdicts import GateResult
from club.switching.rig import Rig
from club.switching.stack import Stack


def subject_of(stack: Stack, grammar: GrammarFile | None = None) -> Subject:
    return Subject(
        stack.client(),
        stack.expected,
        grammar or load_built_in(DEFAULT_GRAMMAR),
        grammar_chosen=grammar is not None,
        command=stack.container.command,
    )


def prove(rig: Rig, stack: Stack, gates: Sequence[str] | None = None) -> list[GateResult]:
    return run_gates(subject_of(stack), gates or stack.expected.gates.split(), rig.progress)
