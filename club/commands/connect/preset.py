"""Chooses the preset for a client: only one whose gate the stack passes, so that no request is refused for it."""

from collections.abc import Collection
from dataclasses import dataclass

from club.base.progress import Progress
from club.engines.client import Client
from club.errors import BadInput
from club.gates.on_request import gate_context_for
from club.gates.run import run_gates
from club.stacks.spec import StackSpec
from club.thinking import presets
from club.thinking.grammars import DEFAULT_GRAMMAR, load_built_in

NO_PRESET = "none"
USUAL_BUDGET_PRESET = f"budget-{presets.USUAL_BUDGET}"


@dataclass(frozen=True)
class PresetChooser:
    client: Client
    spec: StackSpec
    possible: Collection[str]  # the presets that the model and its settings do not rule out
    passed_gates: Collection[str]  # any other gate is run when it is needed
    progress: Progress

    def best(self) -> str:
        """The default grammar, else a budget, else none."""
        failures = []
        for preset in (DEFAULT_GRAMMAR, USUAL_BUDGET_PRESET):
            if preset in self.possible:
                if (failure := self._gate_failure(preset)) is None:
                    return preset
                failures.append(failure)
        if failures:
            self.progress.warn(f"The set-up has no preset, so thinking is not bounded: {failures[-1]}")
        return NO_PRESET

    def check(self, preset: str) -> None:
        mode = presets.without_grammar(preset)
        if preset in (NO_PRESET, presets.THINK) or (mode and not mode.budget):
            return
        why: str | None
        if not self.possible:
            why = "its model has no thinking that club can bound."
        elif (USUAL_BUDGET_PRESET if mode else preset) not in self.possible:
            why = "it has a thinking budget of its own."
        else:
            why = self._gate_failure(preset)
        if why:
            message = f"This stack cannot use the preset {preset}: {why}"
            raise BadInput("preset_not_passed", message, "Leave out --preset, and club chooses one that works.")

    def _gate_failure(self, preset: str) -> str | None:
        gate = "budget" if presets.without_grammar(preset) else "fire"
        if gate in self.passed_gates:
            return None
        self.progress.working(f"Testing the preset {preset}")
        context = gate_context_for(self.client, self.spec, load_built_in(DEFAULT_GRAMMAR))
        [result] = run_gates(context, [gate], Progress())
        return None if result.status == "pass" else f'it did not pass the gate "{gate}". {result.detail}'
