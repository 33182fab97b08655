import pytest

from club.connect.presets import offered_presets
from club.engines import ENGINES, GENERIC
from club.stacks.spec import StackSpec

ALL = ["scratchpad", "no-think", "budget-1000", "think"]
THINKS = StackSpec(reasoning=True)


@pytest.mark.parametrize(
    ("engine", "spec", "gates", "offered"),
    [
        (ENGINES["vllm"], THINKS, {"fires": True}, ALL),
        (ENGINES["vllm"], THINKS, {}, ALL),
        (ENGINES["vllm"], THINKS, {"fires": False}, ALL[1:]),
        (ENGINES["vllm"], THINKS, {"fires": False, "cuts": False}, ["no-think", "think"]),
        (ENGINES["vllm"], StackSpec(reasoning=False), {}, []),
        (ENGINES["llamacpp"], StackSpec(reasoning=False), {"fires": False}, []),
        (ENGINES["llamacpp"], StackSpec(reasoning=False), {"fires": True}, ALL),
        (ENGINES["llamacpp"], StackSpec(reasoning=True, budget=500), {}, ["no-think", "think"]),
        (GENERIC, StackSpec(), {}, ["no-think", "think"]),
    ],
)
def test_a_preset_that_cannot_apply_is_not_offered(engine, spec, gates, offered):
    assert offered_presets(["scratchpad"], engine, spec, **gates) == offered
