import pytest

from club.backend.labels import spec_of
from club.base.progress import Progress
from club.engines.client import Client
from club.gates.context import GateContext
from club.gates.run import run_gates
from club.thinking.grammars import load_built_in

from support.qwen import template_file
from support.rendering import built_in_variants, command, resolver
from support.servers import serving


@pytest.mark.parametrize("variant", built_in_variants("llamacpp/"))
def test_each_llamacpp_command_line_boots_and_passes_its_text_gates(engine_program, qwen_model, variant):
    small = {"context": 4096, "threads": 1, "vision": "off", "reasoning_budget": 24 if "budget" in variant else "none"}
    resolved = resolver(**small).resolve(variant)
    gates = set(resolved.variant.gates) & {"serves", "parse", "fire", "mtp", "budget"}
    template = template_file("qwen3_8" if variant.startswith("qwen3.8") else "qwen3_6")
    with serving(
        [engine_program, *command(variant, **small), "-m", qwen_model, "--chat-template-file", template]
    ) as url:
        subject = GateContext(Client(url), spec_of(resolved), load_built_in("scratchpad"))
        assert {gate.name: gate.status for gate in run_gates(subject, gates, Progress())} == dict.fromkeys(
            gates, "pass"
        )
