"""A real GGUF whose next token depends on the last one alone, so that real llama-server says a given script."""

from dataclasses import replace

import numpy as np

from club.pull.demo.gguf_file import gguf_file
from club.pull.demo.tiny_mtp import byte_vocabulary

_WIDTH = 320  # room for one dimension a token


def write_scripted_model(path, script):
    """After any prompt it writes the pieces of `script`, which must all differ, and ends its turn."""
    base = byte_vocabulary()
    spelled = ["".join(base.pieces[byte] for byte in piece.encode()) for piece in script]
    vocabulary = replace(base, pieces=list(dict.fromkeys([*base.pieces, *spelled])))
    ids = [vocabulary.pieces.index(piece) for piece in (*spelled, "<|im_end|>")]
    following = np.full(len(vocabulary.pieces), ids[0])
    following[ids[:-1]] = ids[1:]
    embeddings = np.eye(len(vocabulary.pieces), _WIDTH, dtype=np.float32)
    with gguf_file(path, "llama", vocabulary) as writer:
        for add, value in (("block_count", 1), ("context_length", 4096), ("embedding_length", _WIDTH)):
            getattr(writer, f"add_{add}")(value)
        writer.add_feed_forward_length(_WIDTH)
        writer.add_head_count(5)
        writer.add_layer_norm_rms_eps(1e-6)
        writer.add_tensor("token_embd.weight", embeddings)
        writer.add_tensor("output.weight", 3 * embeddings[following, : len(following)].T @ embeddings)
        for norm in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
            writer.add_tensor(f"{norm}.weight", np.ones(_WIDTH, np.float32))
        for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
            writer.add_tensor(f"blk.0.{name}.weight", np.zeros((_WIDTH, _WIDTH), np.float32))
    return path
