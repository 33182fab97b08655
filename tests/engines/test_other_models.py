"""Healthy servers of models that differ from Qwen3.6, and llama.cpp builds that differ from the pinned one."""

import json

import numpy as np
import pytest

from club.base.progress import Progress
from club.engines import ENGINES
from club.engines.client import Client, ServerError
from club.engines.llamacpp.engine import CPU_IMAGE, CUDA_IMAGE
from club.gates.context import ContainerFacts, GateContext
from club.gates.of_stack import mib_on_cards
from club.gates.run import run_gates
from club.pull.demo.gguf_file import gguf_file
from club.pull.demo.tiny_mtp import byte_vocabulary
from club.rig.cards import Card, Cards, Holder
from club.stacks.spec import StackSpec

from support.architectures import write_model
from support.gateway import TOOLS, gateway_for, message, thinking
from support.qwen import template_file
from support.rendering import after, command, resolver, service
from support.scripted_model import write_scripted_model
from support.servers import answering, chat

MAIN = "vllm/bounded-thinking"
NO_THINKING = {"messages": [{"role": "user", "content": "Hi"}], "chat_template_kwargs": {"enable_thinking": False}}


@pytest.mark.parametrize(("setting", "is_on"), [("on", True), ("off", False)])
def test_vllm_is_told_whether_to_think_whatever_the_templates_default(setting, is_on):
    options = after(command(MAIN, reasoning=setting), "--default-chat-template-kwargs")
    assert json.loads(options) == {"enable_thinking": is_on}


def test_glms_tool_parser_leaves_the_think_block_alone():
    assert after(command(MAIN, tool_parser="glm47"), "--tool-strict-level") == "auto"
    assert "--tool-strict-level" not in command(MAIN, tool_parser="glm47", enable_in_reasoning="off")
    assert "--tool-strict-level" not in command(MAIN)


@pytest.mark.parametrize("refusal", ["chat_template is not supported for Mistral tokenizers.", "Something else."])
def test_template_options_are_dropped_only_for_a_model_that_takes_none(refusal):
    refused = []

    def answer(_, body):
        if body is None:
            return 200, {"data": [{"id": "small", "owned_by": "vllm"}]}
        if "chat_template_kwargs" in body:
            refused.append(body)
            return 400, {"error": {"message": refusal}}
        return 200, {"choices": [{"message": {"content": "Hello"}, "finish_reason": "stop"}], "usage": {}}

    with answering(answer) as url:
        if "Mistral" in refusal:
            client = Client(url)
            assert [client.generate(NO_THINKING, 10).content for _ in range(2)] == ["Hello", "Hello"]
            assert not client.takes_template_options
            assert len(refused) == 1
        else:
            with pytest.raises(ServerError, match="Something else"):
                Client(url).generate(NO_THINKING, 10)
        assert Client(url).takes_template_options is ("Mistral" not in refusal)


@pytest.mark.parametrize("preset", ["scratchpad", "budget-100"])
def test_a_preset_does_not_fail_on_a_vllm_that_takes_no_budget(tmp_path, preset):
    def answer(handler, body):
        if handler.path == "/v1/models":
            return 200, {"data": [{"id": "small", "owned_by": "vllm"}]}
        if "completions" not in handler.path:
            return (200, "") if handler.path == "/health" else (404, "")
        if "thinking_token_budget" in body:
            return 400, {"error": {"message": "thinking_token_budget is set but reasoning_config is not configured."}}
        return 200, {"choices": [{"message": {"content": "Hello"}, "finish_reason": "stop"}], "usage": {}}

    with answering(answer) as url, gateway_for(url, "vllm", tmp_path) as front:
        response = front.chat(f"small:{preset}")
    assert message(response)["content"] == "Hello"
    assert "no reasoning parser" in thinking(response)


@pytest.mark.parametrize(("table", "status"), [("per_layer_token_embd", "pass"), ("blk.0.ffn_up", "fail")])
def test_the_gpu_gate_does_not_expect_lookup_tables_on_the_card(tmp_path, table, status):
    path = tmp_path / "model.gguf"
    with gguf_file(path, "gemma4", byte_vocabulary()) as writer:
        for name in ("blk.0.attn_q", table):
            writer.add_tensor(f"{name}.weight", np.zeros((1024, 1024), np.float32))
    card = Card(index=0, uuid="GPU-0", name="RTX 3090", total_mib=24576, free_mib=24000, holders=(Holder(7, 4),))
    facts = ContainerFacts([], ["GPU-0"], mib_on_cards(path), lambda: {7}, lambda: Cards((card,)), {})
    [result] = run_gates(GateContext(None, StackSpec(), None, container=facts), ["gpu"], Progress())
    assert result.status == status, result.detail


def test_a_gguf_on_the_cpu_runs_in_the_makers_cpu_image(club):
    added = club.json("add", write_model(club.folder / "plain.gguf")).json["variant"]
    shown = club.json("show", added, "--set", "gpu=none").json["settings"]
    assert shown["image"]["value"] == CPU_IMAGE == CUDA_IMAGE.replace("-cuda", "")


def test_the_built_in_variants_run_the_image_that_added_models_get():
    assert service("llamacpp/bounded-thinking")["image"] == CUDA_IMAGE == next(iter(ENGINES["llamacpp"].image_cuda))


@pytest.mark.parametrize(("tag", "warns"), [("b10236", True), ("b10548", False), ("v1.0.0-b12359-b1b770d", False)])
def test_a_build_that_fails_replies_with_tools_names_the_one_needed(tag, warns):
    image = f"ghcr.io/ggml-org/llama.cpp:server-cuda-{tag}"
    warnings = resolver(image=image).resolve("llamacpp/agent").warnings
    assert any("b10548 or later" in warning for warning in warnings) is warns


def test_beside_tools_a_reply_may_hold_what_looks_like_the_start_of_a_call(llama, tmp_path):
    model = write_scripted_model(tmp_path / "says.gguf", ["#include ", "<function", "al>", " is all."])
    url = llama("--jinja", "--chat-template-file", template_file(), "--reasoning", "off", model=model)
    response = chat(url, tools=TOOLS, max_tokens=20)
    assert response.json()["choices"][0]["message"]["content"] == "#include <functional> is all.", response.text
