"""The preset in the model's name is one that the stack has passed."""

import pytest

from club.errors import BadInput
from club.stacks.spec import HOME_LABEL, StackSpec

from support.cli import Cli
from support.gateway import gateway_for, thinking
from support.listing_gateway import listing_gateway
from support.servers import answering, forward


def test_a_model_that_does_not_think_gets_no_preset(memory, monkeypatch, tmp_path):
    monkeypatch.setattr("club.engines.client.Client.context", 4096)
    memory.switch("plain")
    assert memory.club.connect("openai").model == "plain"
    for preset in ("scratchpad", "budget-50"):
        with pytest.raises(BadInput, match="no thinking"):
            memory.club.connect("openai", preset=preset)
    (memory.home.config / "grammars").mkdir()
    (memory.home.config / "grammars" / "yes.gbnf").write_text('root ::= "yes"')
    assert memory.club.connect("openai", preset="yes").model == "plain:yes", "it needs no thinking"


def test_another_models_preset_is_not_offered(club):
    with listing_gateway() as (url, _):
        assert "no preset" in club.json("connect", "openai", "--url", url, "--preset", "tagline", code=2).said


@pytest.mark.parametrize(
    ("lost", "suffix", "label"),
    [
        ((), ":scratchpad", "scratchpad"),
        (("grammar",), ":budget-1000", "budget-1000"),
        (("grammar", "budget"), "", "default"),
    ],
)
def test_a_gate_that_the_variant_does_not_list_is_run(llama, memory, tmp_path, lost, suffix, label):
    engine = llama()

    def tamper(handler, body):
        if "budget" in lost and any("budget" in field for field in body or ()):
            return 400, {"error": {"message": "No reasoning parser is configured."}}
        return forward(engine, handler, body and {field: value for field, value in body.items() if field not in lost})

    with answering(tamper) as url, gateway_for(url, "llamacpp", tmp_path / "rig", gates="serves") as gate:
        labels = {HOME_LABEL: memory.home.label, **StackSpec("test/served", "llamacpp", gates="serves").labels()}
        memory.runtime.adopt(labels, int(url.rpartition(":")[2]))
        model = memory.club.connect("openai").model
        assert model == f"tiny{suffix}"
        assert ("thinking is not bounded" in str(memory.events)) == (not suffix)
        if lost:
            with pytest.raises(BadInput, match='did not pass the gate "fire"'):
                memory.club.connect("openai", preset="scratchpad")
        assert Cli(tmp_path / "laptop").json("connect", "openai", "--url", gate.url).json["model"] == model
        reply = gate.chat(model, max_tokens=8)
        assert reply.ok
        assert thinking(reply) == label
