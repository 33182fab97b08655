"""A real model that acts as a scripted agent, with Qwen3.6's vocabulary and chat template, for either engine.

Each token depends on the one before it, so it writes a plan and then one tool call. One attention head also looks for
RESULT anywhere in the prompt. Once that is there, the model writes ANSWER instead of the call.
"""

import hashlib
import json
from dataclasses import replace
from itertools import pairwise

import numpy as np

from benchmarks import qwen as real
from club.pull.demo.gguf_file import gguf_file
from club.pull.demo.tiny_mtp import byte_vocabulary

from support import qwen
from support.tools import made_once

PLAN = "PLAN: Use the tool.\nVERDICT: Ready.\n"
RESULT = "Pizza"  # one token
ANSWER = "The tool has answered."
CONTEXT = 65536
_WIDTH = 64
_ALWAYS, _SEEN, _IS_RESULT, _UNSCRIPTED = range(_WIDTH - 4, _WIDTH)  # dimensions with a meaning of their own
_ROPE_BASE = 1e12  # so that the last dimension hardly turns with the position


def _script(tool, arguments):
    """The vocabulary, with the script's pieces in place of its last ordinary tokens; and which token follows which."""
    parameters = "".join(f"<parameter={name}>\n{value}\n</parameter>\n" for name, value in arguments.items())
    plan = ["PLAN: ", "Use the tool.", "\nVERDICT: ", "Ready.\n"]
    call = [f"\n<function={tool}>\n", f"{parameters}</function>\n"]
    base = qwen.vocabulary()
    letters = byte_vocabulary().pieces
    pieces = list(base.pieces)
    ids = {text: real.encode(text)[0] for text in ("</think>", "\n\n", "<tool_call>", "</tool_call>", "<|im_end|>")}
    for number, text in enumerate([*plan, *call, ANSWER], len(real.ranks()) - 10):
        ids[text] = number
        pieces[number] = "".join(letters[byte] for byte in text.encode())
    known = set(pieces)
    merges = [pair for pair in base.merges if known.issuperset((*pair.split(" "), pair.replace(" ", "")))]
    order = [*plan, "</think>", "\n\n", "<tool_call>", *call, "</tool_call>", "<|im_end|>"]
    steps = [*pairwise(order), (ANSWER, "<|im_end|>")]
    return replace(base, pieces=pieces, merges=merges), ids, steps


def _weights(ids, steps):
    embedding = np.zeros((real.SIZE, _WIDTH), np.float32)
    output = np.zeros((real.SIZE, _WIDTH), np.float32)
    embedding[:, [_ALWAYS, _UNSCRIPTED]] = 1
    embedding[real.encode(RESULT)[0], _IS_RESULT] = 1
    output[ids["PLAN: "], _UNSCRIPTED] = 9
    for dimension, (before, after) in enumerate(steps):
        embedding[ids[before], [_UNSCRIPTED, dimension]] = 0, 1
        output[ids[after], dimension] = 9
        if before == "\n\n":
            output[ids[ANSWER], [dimension, _SEEN]] = 6, 6
    query, key, value, out = np.zeros((4, _WIDTH, _WIDTH), np.float32)
    query[-1, _ALWAYS] = key[-1, _IS_RESULT] = 4
    value[0, _IS_RESULT] = (3 / _WIDTH) ** 0.5  # the inverse of what the norm makes of three ones
    out[_SEEN, 0] = 1
    return embedding, output, (query, key, value, out)


def _name(tool, arguments):
    return "agent-2-" + hashlib.sha256(json.dumps([tool, arguments]).encode()).hexdigest()[:8]


def agent_gguf(tool, **arguments):
    def write(path):
        vocabulary, ids, steps = _script(tool, arguments)
        embedding, output, attention = _weights(ids, steps)
        with gguf_file(path, "llama", vocabulary) as writer:
            writer.add_block_count(1)
            writer.add_context_length(CONTEXT)
            writer.add_embedding_length(_WIDTH)
            writer.add_feed_forward_length(_WIDTH)
            writer.add_head_count(1)
            writer.add_rope_freq_base(_ROPE_BASE)
            writer.add_layer_norm_rms_eps(1e-6)
            writer.add_tensor("token_embd.weight", embedding.astype(np.float16))
            writer.add_tensor("output.weight", output.astype(np.float16))
            for norm in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
                writer.add_tensor(f"{norm}.weight", np.ones(_WIDTH, np.float32))
            for name, matrix in zip(("q", "k", "v", "output"), attention, strict=True):
                writer.add_tensor(f"blk.0.attn_{name}.weight", matrix)
            for name in ("gate", "up", "down"):
                writer.add_tensor(f"blk.0.ffn_{name}.weight", np.zeros((_WIDTH, _WIDTH), np.float32))

    return made_once(f"{_name(tool, arguments)}.gguf", write)


def agent_checkpoint(tool, **arguments):
    def write(folder):
        vocabulary, ids, steps = _script(tool, arguments)
        embedding, output, attention = _weights(ids, steps)
        tensors = {"model.embed_tokens": embedding, "lm_head": output}
        for norm in ("norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"):
            tensors[f"model.{norm}"] = np.ones(_WIDTH, np.float32)
        for name, matrix in zip("qkvo", attention, strict=True):
            tensors[f"model.layers.0.self_attn.{name}_proj"] = matrix
        for name in ("gate", "up", "down"):
            tensors[f"model.layers.0.mlp.{name}_proj"] = np.zeros((_WIDTH, _WIDTH), np.float32)
        llama = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "rope_theta": _ROPE_BASE}
        qwen.write_checkpoint(folder, tensors, vocabulary, **llama)

    return made_once(_name(tool, arguments), write)
