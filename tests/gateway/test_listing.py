"""What /v1/models lists."""

import pytest

from support.gateway import gateway_for
from support.held_engine import held_engine
from support.memory_gateway import add_variant, memory_gateway
from support.ports import reserve_port

GRAMMARS = {"scratchpad", "goal-approach-edge", "tagline"}


@pytest.mark.parametrize(
    ("engine_name", "prompt_end", "spec", "presets"),
    [
        ("llamacpp", "<think>", {}, {*GRAMMARS, "think", "no-think", "budget-1000"}),
        ("llamacpp", "</think>", {"reasoning": False}, {*GRAMMARS, "think", "no-think", "budget-1000"}),
        ("llamacpp", "<think>", {"gates": "serves"}, {"think", "no-think", "budget-1000"}),
        ("llamacpp", "<think>", {"skip_gates": "fire"}, {"think", "no-think", "budget-1000"}),
        ("llamacpp", "<think>", {"budget": 50}, {"think", "no-think"}),
        ("llamacpp", "assistant:", {}, set()),
        ("openai", "<think>", {}, set()),
    ],
)
def test_presets_are_listed_only_where_they_can_apply(tmp_path, engine_name, prompt_end, spec, presets):
    with held_engine("main", prompt_end=prompt_end) as engine:
        engine.owner = engine_name
        with gateway_for(engine.url, engine_name, tmp_path, **spec) as gate:
            listed = {model.id for model in gate.client.models.list()}
    assert listed == {"main", *(f"main:{name}" for name in presets)}


def test_the_main_model_stays_first_beside_one_that_was_added_later(memory):
    memory.switch("main")
    add_variant(memory, "side", port=reserve_port())
    memory.club.switch("my/side", keep=True)
    with memory_gateway(memory) as gate:
        assert [model.id for model in gate.client.models.list()] == ["main", "test/plain", "side", "my/side"]
