"""Tiny models with random weights, one for each way of spending memory, that real llama-server loads."""

from dataclasses import replace

import numpy as np

from club.pull.demo.gguf_file import gguf_file
from club.pull.demo.tiny_mtp import byte_vocabulary, is_printable, write_tiny_model

WIDTH, HIDDEN, HEADS, HEAD, EXPERTS, LATENT, ROPE = 128, 64, 4, 64, 4, 96, 32
PLAIN_TEMPLATE = (
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)

_NORMS = {"attn_norm": (WIDTH,), "ffn_norm": (WIDTH,)}
_ATTENTION = {
    "attn_q": (HEADS * HEAD, WIDTH),
    "attn_k": (2 * HEAD, WIDTH),
    "attn_v": (2 * HEAD, WIDTH),
    "attn_output": (WIDTH, HEADS * HEAD),
}
_HEAD_NORMS = {"attn_q_norm": (HEAD,), "attn_k_norm": (HEAD,)}
_DENSE = {"ffn_gate": (HIDDEN, WIDTH), "ffn_up": (HIDDEN, WIDTH), "ffn_down": (WIDTH, HIDDEN)}
_EXPERTS = {"ffn_gate_inp": (EXPERTS, WIDTH), **{f"{name}_exps": (EXPERTS, *shape) for name, shape in _DENSE.items()}}
_EXPERT_KEYS = {"expert_count": EXPERTS, "expert_used_count": 2, "expert_feed_forward_length": HIDDEN}
_LATENT = {
    "attn_q_a": (LATENT, WIDTH),
    "attn_q_a_norm": (LATENT,),
    "attn_q_b": (HEADS * HEAD, LATENT),
    "attn_kv_a_mqa": (LATENT + ROPE, WIDTH),
    "attn_kv_a_norm": (LATENT,),
    "attn_k_b": (HEADS, LATENT, HEAD - ROPE),
    "attn_v_b": (HEADS, HEAD, LATENT),
    "attn_output": (WIDTH, HEADS * HEAD),
}
_LATENT_KEYS = {
    "attention.head_count_kv": 1,
    "attention.key_length": LATENT + ROPE,
    "attention.value_length": LATENT,
    "attention.key_length_mla": HEAD,
    "attention.value_length_mla": HEAD,
    "attention.q_lora_rank": LATENT,
    "attention.kv_lora_rank": LATENT,
    "rope.dimension_count": ROPE,
    "leading_dense_block_count": 7,
    "expert_shared_count": 1,
}
# llama.cpp's name for it, its own keys, and the tensors of each layer.
KINDS = {
    "dense": ("llama", {}, _ATTENTION | _DENSE),
    "sliding window": (
        "gemma3",
        {"attention.sliding_window": 300},
        _ATTENTION | _HEAD_NORMS | _DENSE | {"post_attention_norm": (WIDTH,), "post_ffw_norm": (WIDTH,)},
    ),
    "mixture of experts": ("qwen3moe", _EXPERT_KEYS, _ATTENTION | _HEAD_NORMS | _EXPERTS),
    "latent attention": ("deepseek2", _EXPERT_KEYS | _LATENT_KEYS, _LATENT | _DENSE),
}


def write_model(path, kind="dense", template=PLAIN_TEMPLATE, name=None, **keys):
    """`name` replaces the architecture's, and `keys` its metadata."""
    path.parent.mkdir(parents=True, exist_ok=True)
    vocabulary = replace(byte_vocabulary(), chat_template=template)
    if kind == "hybrid":
        write_tiny_model(path, vocabulary=vocabulary)
        return path
    architecture, own_keys, tensors = KINDS[kind]
    architecture = name or architecture
    sizes = {
        "block_count": 7,
        "context_length": 32768,
        "embedding_length": WIDTH,
        "feed_forward_length": HIDDEN,
        "attention.head_count": HEADS,
        "attention.head_count_kv": 2,
        "attention.key_length": HEAD,
        "attention.value_length": HEAD,
        "rope.dimension_count": HEAD,
    }
    random = np.random.default_rng(0)
    with gguf_file(path, architecture, vocabulary) as writer:
        for key, size in (sizes | own_keys | keys).items():
            writer.add_uint32(f"{architecture}.{key}", size)
        writer.add_layer_norm_rms_eps(1e-6)
        printable = np.array([[is_printable(piece, vocabulary)] for piece in vocabulary.pieces], np.float32)
        writer.add_tensor("token_embd.weight", random.standard_normal((len(printable), WIDTH), np.float32))
        writer.add_tensor("output.weight", random.standard_normal((len(printable), WIDTH), np.float32) * printable)
        writer.add_tensor("output_norm.weight", np.ones(WIDTH, np.float32))
        for layer in range(7):
            for tensor, shape in (_NORMS | tensors).items():
                writer.add_tensor(f"blk.{layer}.{tensor}.weight", random.standard_normal(shape, np.float32) * 0.02)
    return path


def write_projector(path, width):
    with gguf_file(path, "clip", byte_vocabulary()) as writer:
        writer.add_uint32("clip.vision.projection_dim", width)
    return path


def grow(path, size_bytes):
    """To the size of a real model, without taking up the disk."""
    with path.open("r+b") as file:
        file.truncate(size_bytes)
    return path
