"""Which presets a stack's clients are offered, by `club connect` and in the gateway's list of models."""

from collections.abc import Iterable

from club.engines import Engine
from club.stacks.spec import StackSpec
from club.thinking.presets import LISTED, without_grammar


def offered_presets(
    grammars: Iterable[str], engine: Engine, spec: StackSpec, *, fires: bool | None = None, cuts: bool | None = None
) -> list[str]:
    """`fires` and `cuts` say whether the stack passed the gates `fire` and `budget`. None is "not tested yet"."""
    if spec.reasoning is False and not fires:  # a model that can think fires once a request turns thinking on
        return []
    is_bounded_by_request = engine.bounds_thinking and not spec.budget
    takes_grammars = is_bounded_by_request and fires is not False
    takes_budgets = is_bounded_by_request and cuts is not False
    others = [name for name in LISTED if takes_budgets or not _is_budget(name)]
    return list(dict.fromkeys([*(grammars if takes_grammars else ()), *others]))


def _is_budget(preset: str) -> bool:
    mode = without_grammar(preset)
    return bool(mode and mode.budget)
