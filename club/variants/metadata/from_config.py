"""Describes a safetensors checkpoint from its config.json and the small files beside it."""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import msgspec

from club.engines.memory import MIB, Architecture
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
    sampling,
)
from club.variants.metadata.task import checkpoint_task
from club.weights.files import INDEX

MAX_FILE_BYTES = 32 << 20  # the index of a large mixture of experts takes over 10 MB
Read = Callable[[str], bytes | None]  # a file of the checkpoint, by name; None if there is no such file

_KNOWN = frozenset(
    {"llama", "mistral", "mixtral", "ministral3", "phi3", "granite", "smollm3", "seed_oss", "minimax_m2", "cohere"}
    | {"qwen2", "qwen2_moe", "qwen2_5_vl", "qwen3", "qwen3_moe", "qwen3_vl", "qwen3_vl_moe"}
    | {"qwen3_next", "qwen3_5", "qwen3_5_moe", "gemma", "gemma2", "gemma3", "gemma4", "gpt_oss", "cohere2"}
    | {"glm4", "glm4_moe", "glm4_moe_lite", "deepseek_v2", "deepseek_v3", "olmo2", "olmo3"}
)
_UNGATED_ENCODERS = frozenset({"bert", "roberta", "xlm-roberta", "camembert"})
_ENCODERS = _UNGATED_ENCODERS | {"modernbert", "nomic_bert", "new", "gte"}
_POOLING_FOLDER = re.compile(r'"path"\s*:\s*"(\d{1,3}_Pooling)"')
_POOLINGS = {"mean": "mean", "mean_tokens": "mean", "cls": "cls", "cls_token": "cls", "lasttoken": "last"}
_WINDOW_PERIODS = {"gemma2": 2, "gemma3": 6, "cohere2": 4}  # for configs from before `layer_types`
_FULL = "full_attention"
_WINDOW = "sliding_attention"
_RECURRENT = "linear_attention"
_DRAFTERS_TABLES = (rb'(?:"mtp|layers\.\d+)\.embed_tokens\.', rb"\.shared_head\.head\.")


def describe_checkpoint(read: Read, name: str = "") -> Description | None:
    """None without a readable config.json. `name` is its folder's or its repository's."""
    config = _json(read("config.json"))
    if not config:
        return None
    inner = config.get("text_config")
    text = config | inner if isinstance(inner, dict) else config
    kind = str(text.get("model_type", ""))[:100].removesuffix("_text")
    # Many exports drop the head's tensors and leave the config as it was.
    index = (read(INDEX) or b"") if text.get("mtp_num_hidden_layers") or text.get("num_nextn_predict_layers") else b""
    has_mtp_head = b'"mtp.' in index or b".eh_proj." in index
    architecture = None
    with suppress(Unknown):
        architecture = _architecture(kind, text, has_mtp_head)
        if has_mtp_head:
            architecture = msgspec.structs.replace(architecture, mtp_tables_mib=_mtp_tables_mib(text, index))
    tokenizer_config = _json(read("tokenizer_config.json"))
    template = _template(read, tokenizer_config)
    found = Description(
        kind=kind,
        max_context=context_length(text.get("max_position_embeddings") or text.get("n_positions")),
        architecture=architecture,
        template=None if template is None else read_template(template),
        has_mtp_head=has_mtp_head,
        has_vision="vision_config" in config,
        task=checkpoint_task(name, config, tokenizer_config, template, read),
        has_own_code="auto_map" in config and kind not in _KNOWN,
        sampling=sampling(_json(read("generation_config.json"))),
    )
    return _as_pooling_model(found, text, tokenizer_config, read) if found.task in POOLING_TASKS else found


def _as_pooling_model(
    found: Description, config: Mapping[str, Any], tokenizer_config: Mapping[str, Any], read: Read
) -> Description:
    pooling = _pooling(read)
    architecture = None
    with suppress(Unknown):
        width = config.get("hidden_size")
        values = activations(width, config.get("intermediate_size"), is_gated=found.kind not in _UNGATED_ENCODERS)
        sizes = found.architecture
        if found.kind in _ENCODERS:
            sizes = encoder(config.get("num_attention_heads"), width, config.get("vocab_size"), values)
        # Configs from before there was a choice name no type.
        is_float32 = (config.get("dtype") or config.get("torch_dtype") or "float32") == "float32"
        if sizes:
            architecture = msgspec.structs.replace(sizes, activations=values, pooling=pooling, is_float32=is_float32)
    # vLLM keeps to the length that sentence-transformers trained on. RoBERTa counts two positions that hold no text.
    trained_on = context_length(_json(read("sentence_bert_config.json")).get("max_seq_length"))
    limits = (found.max_context, trained_on, context_length(tokenizer_config.get("model_max_length")))
    return replace(
        found,
        architecture=architecture,
        max_context=min(filter(None, limits), default=None),
        pooling=pooling,
        has_classifier="ForCausalLM" not in str(config.get("architectures")),
    )


def _pooling(read: Read) -> str | None:
    """From the module of sentence-transformers that does it."""
    folder = _POOLING_FOLDER.search((read("modules.json") or b"").decode(errors="replace"))
    config = _json(read(f"{folder[1]}/config.json")) if folder else {}
    modes = [config.get("pooling_mode"), *(key.removeprefix("pooling_mode_") for key in config if config[key] is True)]
    return next((_POOLINGS[mode] for mode in map(str, modes) if mode in _POOLINGS), None)


def _json(raw: bytes | None) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(found := json.loads(raw or b"{}"), dict):
            return found
    return {}


def _template(read: Read, tokenizer_config: Mapping[str, Any]) -> str | None:
    if raw := read("chat_template.jinja"):
        return raw.decode(errors="replace")
    template = tokenizer_config.get("chat_template") or _json(read("chat_template.json")).get("chat_template")
    if isinstance(template, list):  # one for chat and one for tools
        return "".join(str(each.get("template")) for each in template if isinstance(each, dict))
    return template if isinstance(template, str) else None


def _mtp_tables_mib(config: Mapping[str, Any], index: bytes) -> int:
    """The drafter's embeddings and output head. Those that the checkpoint holds are counted with the weights."""
    stored = sum(bool(re.search(name, index)) for name in _DRAFTERS_TABLES)
    table_bytes = count(config.get("vocab_size")) * count(config.get("hidden_size")) * 2
    return (len(_DRAFTERS_TABLES) - stored) * table_bytes // MIB


def _architecture(kind: str, config: Mapping[str, Any], has_mtp_head: bool) -> Architecture:
    if kind not in _KNOWN:
        raise Unknown
    layers = _layer_types(kind, config)
    heads = count(config.get("num_attention_heads"))
    kv_heads = count(config.get("num_key_value_heads") or heads)
    head_size = count(config.get("head_dim") or count(config.get("hidden_size")) // heads)
    sizes: dict[str, int] = {}
    if config.get("kv_lora_rank"):
        latent = count(config["kv_lora_rank"]) + count(config.get("qk_rope_head_dim"), least=0)
        sizes |= {"kv_heads": 1, "head_size": latent, "value_size": 0}
    if _WINDOW in layers:
        sizes |= {"window_layers": layers.count(_WINDOW), "window": count(config.get("sliding_window"))}
        sizes |= {"window_kv_heads": kv_heads, "window_head_size": head_size}
    if _RECURRENT in layers:
        sizes |= _states(config) | {"recurrent_layers": layers.count(_RECURRENT)}
    architecture = Architecture(
        attention_layers=layers.count(_FULL),
        kv_heads=count(config.get("num_global_key_value_heads") or kv_heads),
        head_size=count(config.get("global_head_dim") or head_size),
        vocabulary=count(config.get("vocab_size")),
        mtp_layers=int(has_mtp_head),
    )
    return msgspec.structs.replace(architecture, **sizes)


def _layer_types(kind: str, config: Mapping[str, Any]) -> list[str]:
    """Of the layers that have a cache of their own."""
    total = count(config.get("num_hidden_layers"), most=MAX_LAYERS)
    own = total - count(config.get("num_kv_shared_layers") or 0, 0, total)
    if listed := config.get("layer_types"):
        if not isinstance(listed, list) or any(layer not in (_FULL, _WINDOW, _RECURRENT) for layer in listed):
            raise Unknown
        return listed[:own]
    if config.get("linear_num_value_heads"):
        other = _RECURRENT
        period = config.get("full_attention_interval", 4)
    elif kind in _WINDOW_PERIODS:
        other = _WINDOW
        period = config.get("sliding_window_pattern") or _WINDOW_PERIODS[kind]
    else:
        has_window = config.get("sliding_window") and config.get("use_sliding_window", True)
        return [_WINDOW if has_window else _FULL] * own
    return [other if (layer + 1) % count(period) else _FULL for layer in range(own)]


def _states(config: Mapping[str, Any]) -> dict[str, int]:
    key_size = count(config.get("linear_key_head_dim"))
    keys = count(config.get("linear_num_key_heads")) * key_size
    values = count(config.get("linear_num_value_heads")) * count(config.get("linear_value_head_dim"))
    return {
        "recurrent_state": count(values * key_size),
        "convolution_channels": count(2 * keys + values),
        "convolution_width": count(config.get("linear_conv_kernel_dim")),
    }
