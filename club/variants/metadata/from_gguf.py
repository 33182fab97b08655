"""Describes a model from its GGUF header, by the rules that llama.cpp sizes its caches with."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec

from club.engines.memory import MIB, Architecture
from club.engines.offload import Layers
from club.settings.schema import POOLING_TASKS
from club.variants.metadata.chat_template import read_template
from club.variants.metadata.description import (
    MAX_LAYERS,
    Description,
    Unknown,
    activations,
    context_length,
    count,
    encoder,
    only,
    sampling,
)
from club.variants.metadata.task import GGUF_ENCODERS, gguf_pooling, gguf_task, has_classifier
from club.weights.gguf import Header

# llama.cpp has rules of its own for many architectures, so one that is not listed here is unknown.
_FULL_ATTENTION = frozenset(
    {"llama", "mistral3", "qwen2", "qwen2moe", "qwen2vl", "qwen3", "qwen3moe", "qwen3vl", "qwen3vlmoe", "gemma"}
    | {"phi2", "phi3", "phimoe", "glm4", "glm4moe", "granite", "granitemoe", "command-r", "smollm3", "seed_oss"}
    | {"deepseek", "deepseek2", "minimax-m2", "olmoe", "starcoder2", "internlm2", "nemotron", "exaone"}
)
# Every so many layers, one sees the whole context.
_WINDOW_PERIODS = {"gemma2": 2, "gemma3": 6, "gemma4": 6, "gpt-oss": 2, "cohere2": 4, "olmo2": 4}
_DELTA_NETS = frozenset({"qwen3next", "qwen35", "qwen35moe"})
_MAMBAS = frozenset({"mamba", "mamba2", "jamba", "granitehybrid", "nemotron_h", "nemotron_h_moe"})
_UNGATED = frozenset({"bert", "jina-bert-v3"})
_EXPERTS = re.compile(r"\.ffn_(up|down|gate|gate_up)_(ch)?exps")
_BLOCK = re.compile(r"blk\.([0-9]{1,4})\.")


def describe_gguf(header: Header) -> Description:
    metadata = header.metadata
    kind = str(metadata.get("general.architecture", ""))[:100]
    own = {key.removeprefix(f"{kind}."): value for key, value in metadata.items() if key.startswith(f"{kind}.")}
    template = metadata.get("tokenizer.chat_template")
    task = gguf_task(header, kind)
    pooling = gguf_pooling(header, kind)
    architecture = None
    with suppress(Unknown):
        if task in POOLING_TASKS:
            architecture = msgspec.structs.replace(_pooling_architecture(kind, own, header), pooling=pooling)
        else:
            architecture = _architecture(kind, own, header)
    advised = {key.removeprefix("general.sampling."): value for key, value in metadata.items()}
    return Description(
        kind=kind,
        max_context=context_length(own.get("context_length")),
        architecture=architecture,
        template=read_template(template) if isinstance(template, str) else None,
        has_mtp_head=header.has_mtp_head,
        task=task,
        pooling=pooling,
        has_token_types=kind == "bert" and metadata.get("tokenizer.ggml.token_type_count") == 2,
        has_classifier=has_classifier(header) or header.is_split,
        host_mib=_host_mib(header, kind),
        layers=_layers(header, own.get("block_count")),
        sampling=sampling(advised | {"temperature": advised.get("temp")}),
    )


def _host_mib(header: Header, kind: str) -> int:
    """llama.cpp keeps the tables that it only looks tokens up in off the card."""
    sizes = header.tensor_bytes
    tables = ["per_layer_token_embd.weight"]
    if kind in GGUF_ENCODERS:
        tables += ["token_embd.weight", "position_embd.weight"]
    elif "output.weight" in sizes:  # otherwise the embeddings are the output layer too, and the card holds a copy
        tables.append("token_embd.weight")
    return sum(sizes.get(name, 0) for name in tables) // MIB


def _layers(header: Header, blocks: Any) -> Layers | None:
    if type(blocks) is not int or not 0 < blocks <= MAX_LAYERS:
        return None
    has_experts = any(map(_EXPERTS.search, header.tensor_bytes))
    sizes = [0] * blocks
    for name, size in header.tensor_bytes.items():
        block = _BLOCK.match(name)
        if block and int(block[1]) < blocks and (_EXPERTS.search(name) or not has_experts):
            sizes[int(block[1])] += size
    return Layers(tuple(size // 1024 for size in sizes), has_experts) if any(sizes) else None


def _pooling_architecture(kind: str, own: Mapping[str, Any], header: Header) -> Architecture:
    width = own.get("embedding_length")
    values = activations(width, own.get("feed_forward_length"), is_gated=kind not in _UNGATED)
    if kind in GGUF_ENCODERS or kind.startswith("gemma-embedding"):
        return encoder(own.get("attention.head_count"), width, header.metadata.get("tokenizer.ggml.tokens"), values)
    return msgspec.structs.replace(_architecture(kind, own, header), activations=values)


def _architecture(kind: str, own: Mapping[str, Any], header: Header) -> Architecture:
    if kind not in {*_FULL_ATTENTION, *_WINDOW_PERIODS, *_DELTA_NETS, *_MAMBAS}:
        raise Unknown
    blocks = count(own.get("block_count"), most=MAX_LAYERS)
    mtp_layers = count(own.get("nextn_predict_layers", 0), 0, blocks - 1)
    layers = range(blocks - mtp_layers - count(own.get("attention.shared_kv_layers", 0), 0, blocks))
    heads = _by_layer(own.get("attention.head_count"), blocks)
    kv_heads = _by_layer(own.get("attention.head_count_kv", heads), blocks)
    recurrent = _recurrent_layers(kind, own, layers, kv_heads)
    windowed = _window_layers(kind, own, layers)
    full = sorted({layer for layer in layers if kv_heads[layer]} - recurrent - windowed)
    head_size = count(own.get("attention.key_length") or count(own.get("embedding_length")) // max(*heads, 1))
    value_size = 0 if own.get("attention.key_length_mla") else count(own.get("attention.value_length", head_size))
    architecture = Architecture(
        attention_layers=len(full),
        kv_heads=only([kv_heads[layer] for layer in full]),
        head_size=head_size,
        vocabulary=count(header.metadata.get("tokenizer.ggml.tokens")),
        value_size=None if value_size == head_size else value_size,
        mtp_layers=mtp_layers,
        mtp_mib=_mib_from_block(header, blocks - mtp_layers),
    )
    if windowed:
        architecture = msgspec.structs.replace(
            architecture,
            window_layers=len(windowed),
            window=count(own.get("attention.sliding_window")),
            window_kv_heads=count(only([kv_heads[layer] for layer in windowed])),
            window_head_size=count(own.get("attention.key_length_swa", head_size)),
        )
    return _with_states(architecture, own, len(recurrent)) if recurrent else architecture


def _by_layer(value: Any, blocks: int) -> list[int]:
    values = value if isinstance(value, list) else [value] * blocks
    if len(values) < blocks:
        raise Unknown
    return [count(each, least=0) for each in values]


def _recurrent_layers(kind: str, own: Mapping[str, Any], layers: range, kv_heads: list[int]) -> set[int]:
    if kind in _DELTA_NETS:
        interval = count(own.get("full_attention_interval", 4))
        return {layer for layer in layers if (layer + 1) % interval}
    without_attention = {layer for layer in layers if not kv_heads[layer] and kind in _MAMBAS}
    if kind.startswith("nemotron_h"):  # each of its layers does only one thing
        feed_forward = _by_layer(own.get("feed_forward_length"), len(layers))
        return {layer for layer in without_attention if not feed_forward[layer]}
    return without_attention


def _window_layers(kind: str, own: Mapping[str, Any], layers: range) -> set[int]:
    if kind not in _WINDOW_PERIODS or not own.get("attention.sliding_window"):
        return set()
    pattern = own.get("attention.sliding_window_pattern", _WINDOW_PERIODS[kind])
    if isinstance(pattern, list):
        return {layer for layer, has_window in zip(layers, pattern, strict=False) if has_window}
    return {layer for layer in layers if (layer + 1) % count(pattern)}


def _with_states(architecture: Architecture, own: Mapping[str, Any], layers: int) -> Architecture:
    inner = count(own.get("ssm.inner_size"))
    state = count(own.get("ssm.state_size"))
    return msgspec.structs.replace(
        architecture,
        recurrent_layers=layers,
        recurrent_state=count(inner * state),
        convolution_channels=count(inner + 2 * count(own.get("ssm.group_count", 0), least=0) * state),
        convolution_width=count(own.get("ssm.conv_kernel")),
    )


def _mib_from_block(header: Header, first: int) -> int:
    blocks = ((_BLOCK.match(name), size) for name, size in header.tensor_bytes.items())
    return sum(size for block, size in blocks if block and int(block[1]) >= first) // MIB
