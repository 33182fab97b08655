"""What real chat templates and configs say."""

import json

import msgspec
import pytest
from hypothesis import given, strategies as st

from benchmarks.qwen import chat_template
from club.engines.memory import Architecture
from club.variants.metadata.chat_template import read_template
from club.variants.metadata.from_config import describe_checkpoint

from support.rendering import resolver

QWEN = {
    "model_type": "qwen3_5_text",
    "num_hidden_layers": 64,
    "num_attention_heads": 24,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "hidden_size": 5120,
    "vocab_size": 248320,
    "full_attention_interval": 4,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 48,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "linear_conv_kernel_dim": 4,
    "max_position_embeddings": 262144,
    "mtp_num_hidden_layers": 1,
}
DENSE = {"num_hidden_layers": 12, "num_attention_heads": 8, "hidden_size": 512, "vocab_size": 9}


def described(config, **files):
    return describe_checkpoint(({"config.json": json.dumps(config).encode()} | files).get)


@pytest.mark.parametrize(
    ("name", "opening", "reasoning_parser", "tool_parser"),
    [
        ("qwen3_6", "<think>", "qwen3", "qwen3_coder"),
        ("qwen3_8", "<think>", "qwen3", "qwen3_coder"),
        ("qwen3", "<think>", "qwen3", "hermes"),
        ("qwen3_thinking_2507", "<think>", "deepseek_r1", "hermes"),
        ("qwen3_instruct_2507", None, None, "hermes"),
        ("qwen3_instruct_2507_v2", None, None, "hermes"),
        ("qwen3_coder", None, None, "qwen3_coder"),
        ("qwen2_5", None, None, "hermes"),
        ("deepseek_r1_distill", "<think>", "deepseek_r1", None),
        ("glm4_7", "<think>", "glm45", "glm47"),
        ("gptoss", "<|channel|>analysis<|message|>", "openai_gptoss", "openai"),
        ("gemma4", "<|channel>thought", "gemma4", "gemma4"),
        ("gemma3", None, None, None),
        ("llama3_1", None, None, "llama3_json"),
        ("mistral_medium_3_5", "[THINK]", "mistral", "mistral"),
        ("olmo3_think", "<think>", "olmo3", None),
        ("olmo3_instruct", None, None, "olmo3"),
        ("nemotron_3_nano", "<think>", "nemotron_v3", "qwen3_coder"),
        ("deepseekv3_v5", "<think>", "deepseek_v3", None),
        ("deepseekv4_1_flash", "<think>", "deepseek_v41", "deepseek_v41"),
        ("laguna", "<think>", "poolside_v1", "poolside_v1"),
        ("lfm2_2_5", None, None, "lfm2"),
        ("muse_glimmer", "to=self<|message|>", "muse_glimmer", "muse_glimmer"),
        ("muse_spark", "to=self<|message|>", "muse", "muse"),
        ("inkling", "<|content_thinking|>", "inkling", "inkling"),
        ("smollm2", None, None, None),
    ],
)
def test_real_templates(name, opening, reasoning_parser, tool_parser):
    found = read_template(chat_template(name))
    assert (next(iter(found.think_tags), None), found.reasoning_parser) == (opening, reasoning_parser)
    assert found.tool_parser == tool_parser


def test_qwens_config_gives_the_built_in_architecture():
    index = {"model.safetensors.index.json": b'{"weight_map": {"mtp.fc.weight": "a"}}'}
    found = described({"text_config": QWEN, "vision_config": {}}, **index)
    built_in = resolver().resolve("vllm/dual").variant.model
    assert found.architecture == msgspec.structs.replace(built_in.architecture, mtp_mib=0)
    assert (found.max_context, found.has_mtp_head, found.has_vision) == (262144, True, True)
    assert not described(QWEN).has_mtp_head  # an export that dropped the tensors


def test_windows_and_latent_attention_in_a_config():
    windowed = described(DENSE | {"model_type": "gemma3_text", "sliding_window": 512}).architecture
    assert (windowed.attention_layers, windowed.window_layers, windowed.window) == (2, 10, 512)
    unused = described(DENSE | {"model_type": "qwen2", "sliding_window": 512, "use_sliding_window": False})
    assert unused.architecture == Architecture(12, 8, 64, 9)
    latent = described(DENSE | {"model_type": "deepseek_v3", "kv_lora_rank": 512, "qk_rope_head_dim": 64})
    assert latent.architecture == Architecture(12, 1, 576, 9, value_size=0)
    assert described(DENSE | {"model_type": "brand_new"}).architecture is None


_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3), st.lists, max_leaves=4
)


@given(st.dictionaries(st.sampled_from([*QWEN, "layer_types", "sliding_window", "kv_lora_rank"]), _VALUES, max_size=3))
def test_no_config_raises_or_gives_an_invalid_architecture(changes):
    found = described(QWEN | changes).architecture
    assert found is None or msgspec.convert(msgspec.to_builtins(found), Architecture) == found
