"""A model of Qwen3.6's architecture with random weights: one recurrent block, one attention block, one MTP head."""

import re
from pathlib import Path

import numpy as np
from gguf import GGUFWriter, TokenType

from club.pull.demo.gguf_file import TAGS, Vocabulary, gguf_file

_ARCHITECTURE = "qwen35"
_WIDTH = 64
_FEED_FORWARD = 128
_HEAD = 32
_HEADS = 2
_STATE = 32
_VALUE_HEADS = 2
_CONVOLUTION = 4
_TRUNK_BLOCKS = 2
_SMALL = 0.02  # blocks that barely change their input let head and trunk agree, so drafts are accepted


def byte_vocabulary() -> Vocabulary:
    """One token a byte, in byte-level BPE's spelling, so that nothing has to be downloaded."""
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    moved = [byte for byte in range(256) if byte not in visible]
    pieces = [chr(byte if byte in visible else 256 + moved.index(byte)) for byte in range(256)]
    newline = pieces[10]
    specials = ("<|im_start|>", "<|im_end|>")
    return Vocabulary([*pieces, newline * 2, *specials, *TAGS], frozenset(specials), [f"{newline} {newline}"], "qwen35")


def write_tiny_model(path: Path, mtp_head: bool = True, vocabulary: Vocabulary | None = None) -> None:
    vocabulary = vocabulary or byte_vocabulary()
    with gguf_file(path, _ARCHITECTURE, vocabulary) as writer:
        _describe(writer, mtp_head)
        tensors = _Tensors(writer)
        tensors.embeddings(vocabulary)
        tensors.recurrent_block("blk.0")
        tensors.attention_block("blk.1")
        if mtp_head:
            tensors.attention_block("blk.2")
            tensors.mtp_head("blk.2.nextn")


def is_printable(piece: str, vocabulary: Vocabulary) -> bool:
    """Byte-level BPE spells a space as U+0120, and other printable ASCII as itself."""
    return vocabulary.kind(piece) == TokenType.NORMAL and re.fullmatch("[!-~\u0120]+", piece) is not None


def _describe(writer: GGUFWriter, mtp_head: bool) -> None:
    sizes = {
        "block_count": _TRUNK_BLOCKS + mtp_head,
        "context_length": 8192,
        "embedding_length": _WIDTH,
        "feed_forward_length": _FEED_FORWARD,
        "full_attention_interval": 2,
        "attention.head_count": _HEADS,
        "attention.head_count_kv": 1,
        "attention.key_length": _HEAD,
        "attention.value_length": _HEAD,
        "rope.dimension_count": 16,
        "ssm.conv_kernel": _CONVOLUTION,
        "ssm.inner_size": _STATE * _VALUE_HEADS,
        "ssm.state_size": _STATE,
        "ssm.time_step_rank": _VALUE_HEADS,
        "ssm.group_count": 1,
    }
    for key, size in (sizes | ({"nextn_predict_layers": 1} if mtp_head else {})).items():
        writer.add_uint32(f"{_ARCHITECTURE}.{key}", size)
    writer.add_array(f"{_ARCHITECTURE}.rope.dimension_sections", [3, 3, 2, 0])
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_rope_freq_base(1e7)


class _Tensors:
    def __init__(self, writer: GGUFWriter) -> None:
        self._writer = writer
        self._random = np.random.default_rng(0)

    def _noise(self, name: str, *shape: int, scale: float = _SMALL) -> None:
        self._writer.add_tensor(name, self._random.standard_normal(shape, np.float32) * scale)

    def _norm(self, name: str, size: int = _WIDTH) -> None:
        self._writer.add_tensor(f"{name}.weight", np.ones(size, np.float32))

    def embeddings(self, vocabulary: Vocabulary) -> None:
        tokens = len(vocabulary.pieces)
        self._noise("token_embd.weight", tokens, _WIDTH, scale=1)
        # llama-server answers 500 to a reply that is not UTF-8, so only printable ASCII may ever win.
        output = np.zeros((tokens, _WIDTH), np.float32)
        printable = [number for number, piece in enumerate(vocabulary.pieces) if is_printable(piece, vocabulary)]
        output[printable] = self._random.standard_normal((len(printable), _WIDTH), np.float32)
        self._writer.add_tensor("output.weight", output)
        self._norm("output_norm")

    def _feed_forward(self, block: str) -> None:
        self._norm(f"{block}.attn_norm")
        self._norm(f"{block}.post_attention_norm")
        self._noise(f"{block}.ffn_gate.weight", _FEED_FORWARD, _WIDTH)
        self._noise(f"{block}.ffn_up.weight", _FEED_FORWARD, _WIDTH)
        self._noise(f"{block}.ffn_down.weight", _WIDTH, _FEED_FORWARD)

    def recurrent_block(self, block: str) -> None:
        self._feed_forward(block)
        channels = _STATE * (2 + _VALUE_HEADS)
        values = _STATE * _VALUE_HEADS
        self._noise(f"{block}.attn_qkv.weight", channels, _WIDTH)
        self._noise(f"{block}.attn_gate.weight", values, _WIDTH)
        self._noise(f"{block}.ssm_conv1d.weight", channels, _CONVOLUTION)
        self._noise(f"{block}.ssm_dt.bias", _VALUE_HEADS)
        self._noise(f"{block}.ssm_alpha.weight", _VALUE_HEADS, _WIDTH)
        self._noise(f"{block}.ssm_beta.weight", _VALUE_HEADS, _WIDTH)
        self._noise(f"{block}.ssm_out.weight", _WIDTH, values)
        self._writer.add_tensor(f"{block}.ssm_a", np.full(_VALUE_HEADS, -1, np.float32))
        self._norm(f"{block}.ssm_norm", _STATE)

    def attention_block(self, block: str) -> None:
        self._feed_forward(block)
        self._noise(f"{block}.attn_q.weight", 2 * _HEADS * _HEAD, _WIDTH)  # the second half is the output gate
        self._noise(f"{block}.attn_k.weight", _HEAD, _WIDTH)
        self._noise(f"{block}.attn_v.weight", _HEAD, _WIDTH)
        self._noise(f"{block}.attn_output.weight", _WIDTH, _HEADS * _HEAD)
        self._norm(f"{block}.attn_q_norm", _HEAD)
        self._norm(f"{block}.attn_k_norm", _HEAD)

    def mtp_head(self, head: str) -> None:
        # [I | 0] passes the token's embedding through and drops the hidden state.
        self._writer.add_tensor(f"{head}.eh_proj.weight", np.eye(_WIDTH, 2 * _WIDTH, dtype=np.float32))
        for name in ("enorm", "hnorm", "shared_head_norm"):
            self._norm(f"{head}.{name}")
