"""Tiny models with random weights, and Qwen3.6's real vocabulary and chat template."""

import json
import shutil
from functools import cache
from itertools import pairwise

import numpy as np

from benchmarks import qwen
from club.pull.demo.gguf_file import Vocabulary
from club.pull.demo.tiny_mtp import byte_vocabulary, is_printable, write_tiny_model

from support.tools import made_once

_WIDTH = 64


def _last_merge(token, ranks):
    """The two tokens that BPE joins to make this one. tiktoken's file keeps only their order."""
    parts = [bytes([byte]) for byte in token]
    while len(parts) > 2:
        rank, at = min((ranks.get(left + right, qwen.SIZE), at) for at, (left, right) in enumerate(pairwise(parts)))
        if rank == qwen.SIZE:
            return None
        parts[at : at + 2] = [parts[at] + parts[at + 1]]
    return parts if len(parts) == 2 else None


@cache
def vocabulary():
    ranks, letters = qwen.ranks(), byte_vocabulary().pieces

    def spelled(token):
        return "".join(letters[byte] for byte in token)

    known = {number: spelled(token) for token, number in ranks.items()}
    known |= {number: text for text, number in qwen.ADDED_TOKENS.items()}
    pieces = [known.get(number, f"<|unused_{number}|>") for number in range(qwen.SIZE)]
    merges = [" ".join(map(spelled, pair)) for token in ranks if (pair := _last_merge(token, ranks))]
    control = frozenset(pieces[len(ranks) :]) - set(qwen.VISIBLE_TAGS)
    return Vocabulary(pieces, control, merges, "qwen35", qwen.chat_template(), qwen.VISIBLE_TAGS)


def tiny_gguf():
    """Qwen3.6's architecture, with an MTP head."""
    return made_once("tiny-qwen-1.gguf", lambda path: write_tiny_model(path, vocabulary=vocabulary()))


def template_file(name="qwen3_6"):
    return made_once(f"{name}.jinja", lambda path: path.write_text(qwen.chat_template(name)))


def tiny_checkpoint():
    """Qwen3's architecture, which vLLM runs on a CPU."""
    return made_once("tiny-qwen-1", lambda folder: write_checkpoint(folder, _tensors(), vocabulary()))


def tekken_checkpoint(folder, tekken):
    """The same, cut to the size of Mistral's tokenizer: vLLM dies on a token that it cannot decode."""
    size = json.loads(tekken.read_bytes())["config"]["default_vocab_size"]
    tensors = {name: tensor[:size] for name, tensor in _tensors().items()}
    write_checkpoint(folder, tensors, vocabulary(), vocab_size=size, eos_token_id=2)
    shutil.copy(tekken, folder / "tekken.json")
    return folder


def write_checkpoint(folder, tensors, words, **config):
    scratch = folder.with_suffix(".partial")
    scratch.mkdir(exist_ok=True)
    for name, content in (
        ("config", _CONFIG | config),
        ("tokenizer", _tokenizer(words)),
        ("tokenizer_config", _TOKENIZER),
    ):
        (scratch / f"{name}.json").write_text(json.dumps(content))
    (scratch / "chat_template.jinja").write_text(qwen.chat_template())
    _write_safetensors(scratch / "model.safetensors", tensors)
    scratch.rename(folder)


_CONFIG = {
    "architectures": ["Qwen3ForCausalLM"],
    "model_type": "qwen3",
    "vocab_size": qwen.SIZE,
    "hidden_size": _WIDTH,
    "intermediate_size": _WIDTH,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "head_dim": _WIDTH,
    "max_position_embeddings": 8192,
    "eos_token_id": qwen.END_OF_TURN,
    "tie_word_embeddings": False,
    "dtype": "float32",
}
_TOKENIZER = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|im_end|>", "pad_token": "<|endoftext|>"}


def _tokenizer(words):
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    split = {"type": "Split", "pattern": {"Regex": qwen.SPLIT_PATTERN}, "behavior": "Isolated", "invert": False}
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": number, "content": text, "special": text in words.specials, **flags}
            for text, number in qwen.ADDED_TOKENS.items()
        ],
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, byte_level]},
        "decoder": byte_level,
        "model": {
            "type": "BPE",
            "vocab": {piece: number for number, piece in enumerate(words.pieces[: len(qwen.ranks())])},
            "merges": words.merges,
        },
    }


def _tensors():
    random = np.random.default_rng(0)
    printable = np.array([is_printable(piece, vocabulary()) for piece in vocabulary().pieces])
    tensors = {
        "model.embed_tokens": random.standard_normal((qwen.SIZE, _WIDTH), np.float32),
        "lm_head": random.standard_normal((qwen.SIZE, _WIDTH), np.float32) * printable[:, None],
        "model.norm": np.ones(_WIDTH, np.float32),
    }
    for norm in ("input_layernorm", "post_attention_layernorm", "self_attn.q_norm", "self_attn.k_norm"):
        tensors[f"model.layers.0.{norm}"] = np.ones(_WIDTH, np.float32)
    for matrix in (*(f"self_attn.{part}" for part in "qkvo"), "mlp.gate", "mlp.up", "mlp.down"):
        tensors[f"model.layers.0.{matrix}_proj"] = random.standard_normal((_WIDTH, _WIDTH), np.float32) * 0.02
    return tensors


def _write_safetensors(path, tensors):
    header, offset = {}, 0
    for name, tensor in tensors.items():
        span = [offset, offset + tensor.nbytes]
        header[f"{name}.weight"] = {"dtype": "F32", "shape": tensor.shape, "data_offsets": span}
        offset += tensor.nbytes
    raw = json.dumps(header).encode()
    raw += b" " * (-len(raw) % 8)
    path.write_bytes(len(raw).to_bytes(8, "little") + raw + b"".join(tensor.tobytes() for tensor in tensors.values()))
