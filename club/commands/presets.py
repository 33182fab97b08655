"""Which presets a stack can apply, for the gateway's list of models and for the clients that `connect` sets up."""

from collections.abc import Iterable

from club.engines.client import Client
from club.stacks.spec import StackSpec
from club.thinking.presets import LISTED, NO_THINK, THINK


def usable_presets(spec: StackSpec, grammars: Iterable[str], *, thinks: bool, fires: bool | None = None) -> list[str]:
    """`fires` is the result of the `fire` gate. Without one, the stack has passed it if its variant requires that."""
    if not thinks:
        return []
    if spec.budget:  # a grammar would crash the engine, and another budget would be ignored
        return [NO_THINK, THINK]
    if fires is None:
        fires = requires_gate(spec, "fire")
    return list(dict.fromkeys([*(grammars if fires else ()), *LISTED]))


def can_think(client: Client, spec: StackSpec) -> bool:
    """Whether the model has a think block that a request can bound. It asks the chat template, and takes no slot."""
    if not client.engine.bounds_thinking:
        return False
    found = client.template_thinking
    return has_thinking_gate(spec) if found is None else bool(found.thinks)


def has_thinking_gate(spec: StackSpec) -> bool:
    """Whether a stack that cannot be asked is known to think."""
    return requires_gate(spec, "fire") or requires_gate(spec, "budget")


def requires_gate(spec: StackSpec, gate: str) -> bool:
    return gate in spec.gates.split() and gate not in spec.skip_gates.split()
