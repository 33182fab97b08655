"""Converts SmolLM2 from safetensors to GGUF, giving it think tokens on the way."""

import json
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from gguf import MODEL_ARCH, GGMLQuantizationType, get_tensor_name_map, quantize
from numpy.typing import NDArray

from club.pull.demo.gguf_file import CHAT_TEMPLATE, TAGS, Vocabulary, gguf_file

FILES = ("config.json", "tokenizer.json", "model.safetensors")
# Special tokens left over from the tokenizer's past, which the model never writes.
RENAMED = dict(zip(("<jupyter_script>", "<empty_output>", "<jupyter_code>", "<jupyter_output>"), TAGS, strict=True))
# After an open or an empty think block, the model ends its turn with no answer. A grammar can still open one.
_ANSWERS_AT_ONCE = "{%- set answers_at_once = true %}\n"


def convert_smollm2(source: Path, path: Path) -> None:
    convert(source, path, "llama", _vocabulary(json.loads((source / "tokenizer.json").read_bytes())))


def convert(source: Path, path: Path, architecture: str, vocabulary: Vocabulary) -> None:
    """To Q8_0, for a checkpoint whose tensors are laid out as Llama's are."""
    config = json.loads((source / "config.json").read_bytes())
    names = get_tensor_name_map(MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head = config["hidden_size"] // config["num_attention_heads"]
    with gguf_file(path, architecture, vocabulary) as writer:
        writer.add_block_count(config["num_hidden_layers"])
        writer.add_context_length(config["max_position_embeddings"])
        writer.add_embedding_length(config["hidden_size"])
        writer.add_feed_forward_length(config["intermediate_size"])
        writer.add_head_count(config["num_attention_heads"])
        writer.add_head_count_kv(config["num_key_value_heads"])
        writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
        writer.add_rope_freq_base(float(config["rope_theta"]))
        for original, tensor in chain.from_iterable(map(_tensors, sorted(source.glob("*.safetensors")))):
            name = str(names.get_name(original, try_suffixes=(".weight",)))
            if name.endswith(("attn_q.weight", "attn_k.weight")):
                # The checkpoint rotates row i with row i + head/2, and GGUF rotates neighbours.
                tensor = tensor.reshape(-1, 2, head // 2, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
            if tensor.ndim == 1:
                writer.add_tensor(name, tensor)
            else:
                writer.add_tensor(
                    name, quantize(tensor, GGMLQuantizationType.Q8_0), raw_dtype=GGMLQuantizationType.Q8_0
                )


def _vocabulary(tokenizer: dict[str, Any]) -> Vocabulary:
    ids = tokenizer["model"]["vocab"]
    return Vocabulary(
        pieces=[RENAMED.get(piece, piece) for piece in sorted(ids, key=ids.get)],
        specials=frozenset(token["content"] for token in tokenizer["added_tokens"]),
        merges=[merge if isinstance(merge, str) else " ".join(merge) for merge in tokenizer["model"]["merges"]],
        pre_tokenizer="smollm",
        chat_template=_ANSWERS_AT_ONCE + CHAT_TEMPLATE.read_text(encoding="utf-8"),
    )


def _tensors(path: Path) -> Iterator[tuple[str, NDArray[np.float32]]]:
    """Read by hand because numpy has no bfloat16, which is the upper half of a float32."""
    raw = np.memmap(path, np.uint8, "r")
    data_start = 8 + int.from_bytes(raw[:8].tobytes(), "little")
    header = json.loads(raw[8:data_start].tobytes())
    header.pop("__metadata__", None)
    for name, entry in header.items():
        if entry["dtype"] != "BF16":
            raise ValueError(f"{name} is {entry['dtype']}, not BF16")
        start, end = (data_start + offset for offset in entry["data_offsets"])
        yield name, (raw[start:end].view("<u2").astype("<u4") << 16).view("<f4").reshape(entry["shape"])
